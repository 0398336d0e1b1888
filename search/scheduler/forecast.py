"""How well each trial, and each untried configuration, is likely to end.

The figures come from the Gaussian process of `gaussian_process.py`, in its units of normal scores.
The portfolio and earlier runs, from `--reuse`, give that process its prior mean.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from search.record.journal import Key, TrialPaused
from search.record.priors import Curve, Priors
from search.record.state import RunState, is_pretrained, max_epochs_of
from search.scheduler.asha import Rungs
from search.scheduler.gaussian_process import (
    KERNEL_VARIANCE,
    Array,
    Coordinates,
    GaussianProcess,
    Kernel,
    subset_of_data,
)
from search.space.parameters import Config, ParameterSpace

# The variance between trainings of one configuration.
_TRIAL_VARIANCE = 0.05
# The mean and the sd of the factor by which earlier runs' predictions carry over to this run.
_TRANSFER_MEAN, _TRANSFER_SD = 0.7, 0.5
_DRAWS_TO_SCALE = 200
# The portfolio's weight fades as results come in, so it costs little where it is wrong.
_TRIALS_TO_HALVE_THE_PORTFOLIO = 10

# A run that hardly tells these configurations apart must not be magnified until it does.
_LEAST_PRIOR_SD = 0.3
# The trials have the cores. Threads that wait on each other there slow a forecast many times.
_on_one_thread = partial(ThreadpoolController().limit, limits=1, user_api="blas")


class Posterior(NamedTuple):
    """The posterior of a configuration's score after its last epoch."""

    mean: float
    sd: float


@dataclass(frozen=True)
class Forecast:
    """The posteriors of a run's trials, and of the untried configurations that were asked about."""

    trials: dict[Key, Posterior]
    """Only trials with a result. In a long search, only the best and a sample of the rest."""
    untried: list[Posterior]


class Forecaster:
    """Forecasts from the trials in `run_state`, which the caller updates, and from `priors`."""

    def __init__(
        self,
        parameters: ParameterSpace,
        rungs: Rungs,
        run_state: RunState,
        priors: Priors,
        portfolio: Sequence[Config] = (),
    ) -> None:
        self._rungs, self._run_state, self._kernel = rungs, run_state, Kernel(parameters)
        phases = {"max_epochs", "self_critical_epochs"}.intersection(parameters.names)
        self._longest = sum(max(map(float, parameters.choices_and_bounds(name))) for name in phases)
        self._encoded: dict[Key, Coordinates] = {}
        self._latest: tuple[object, Forecast] | None = None
        # A kernel must know all of the space's choices, also those that no trial has made yet.
        rng = random.Random(0)
        draws = (parameters.draw(rng).choices for _ in range(_DRAWS_TO_SCALE))
        typical = list(map(self._kernel.encode, draws))
        with _on_one_thread():
            self._priors = [_PriorMean(self._kernel, c, typical) for c in priors.runs.values() if c]
            self._portfolio = _PortfolioMean(self._kernel, portfolio, typical)

    def forecast(self, busy: Mapping[Key, float], untried: Sequence[Config] = ()) -> Forecast:
        """The forecast as of now. `busy` has the epoch that each running trial will reach."""
        # A pause changes no forecast, and the freed worker asks again right after it.
        news = (e for e in reversed(self._run_state.events) if not isinstance(e, TrialPaused))
        question = next(news, None), dict(busy), list(untried)
        if self._latest is None or self._latest[0] != question:
            with _on_one_thread():
                self._latest = question, self._forecast(busy, untried)
        return self._latest[1]

    def _forecast(self, busy: Mapping[Key, float], untried: Sequence[Config]) -> Forecast:
        scored = [(r.key, curve) for r in self._run_state if (curve := self._rungs.curve(r)).merits]
        curves = dict(scored[index] for index in subset_of_data([curve for _, curve in scored]))
        rows = {key: row for row, key in enumerate(curves | dict.fromkeys(busy))}
        configs = [*map(self._encode, rows), *(self._kernel.encode(c.choices) for c in untried)]
        transferred = np.zeros(len(configs))  # [configs]: the trials, and then the untried ones
        for prior in self._priors:
            transferred += prior.predict(configs) / len(self._priors)
        fading = 1 / (1 + len(scored) / _TRIALS_TO_HALVE_THE_PORTFOLIO)
        values = [self._run_state[key].start.parameters for key in rows]
        values += [config.parameters for config in untried]
        # The portfolio says nothing of pretrained models, for or against.
        from_scratch = np.array([not is_pretrained(each) for each in values])
        transferred += fading * self._portfolio.predict(configs) * from_scratch
        transfer_sd = _TRANSFER_SD * transferred
        kernel = self._kernel(configs, configs[: len(rows)])  # [configs, trials]
        from_transfer = np.outer(transfer_sd, transfer_sd[: len(rows)])
        kernel += _TRIAL_VARIANCE * np.eye(*kernel.shape) + from_transfer
        pending = [(rows[key], epoch) for key, epoch in busy.items()]
        prior_mean = _TRANSFER_MEAN * transferred
        process = GaussianProcess(kernel, list(curves.values()), pending, prior_mean, self._longest)
        lengths = list(map(max_epochs_of, values))
        mean, sd = process.predict(lengths, KERNEL_VARIANCE + _TRIAL_VARIANCE + transfer_sd**2)
        posteriors = list(map(Posterior, mean.tolist(), sd.tolist()))
        return Forecast(dict(zip(curves, posteriors, strict=False)), posteriors[len(rows) :])

    def _encode(self, key: Key) -> Coordinates:
        if key not in self._encoded:
            self._encoded[key] = self._kernel.encode(self._run_state[key].start.choices)
        return self._encoded[key]


class _PriorMean:
    """The final scores that one earlier run predicts for this space's configurations.

    They are scaled to a mean of 0 and an sd of 1 over `typical`, a random sample of the space.
    """

    def __init__(self, kernel: Kernel, curves: list[Curve], typical: list[Coordinates]) -> None:
        curves = [curves[index] for index in subset_of_data(curves)]
        self._kernel, self._configs = kernel, [kernel.encode(curve.values) for curve in curves]
        among = kernel(self._configs, self._configs) + _TRIAL_VARIANCE * np.eye(len(curves))
        longest = max(max(curve.merits) for curve in curves)
        process = GaussianProcess(among, curves, [], np.zeros(len(curves)), longest)
        self._weights = process.trial_weights()
        usual = self._unscaled(typical)
        self._mean, self._sd = usual.mean(), max(float(usual.std()), _LEAST_PRIOR_SD)

    def predict(self, configs: list[Coordinates]) -> Array:
        return (self._unscaled(configs) - float(self._mean)) / self._sd

    def _unscaled(self, configs: list[Coordinates]) -> Array:
        return self._kernel(configs, self._configs) @ self._weights


class _PortfolioMean:
    """How like the portfolio's configurations one is, on the same scale as a `_PriorMean`."""

    def __init__(
        self, kernel: Kernel, portfolio: Sequence[Config], typical: list[Coordinates]
    ) -> None:
        self._kernel, self._configs = kernel, [kernel.encode(c.choices) for c in portfolio]
        usual = self._unscaled(typical)
        self._mean, self._sd = usual.mean(), float(usual.std()) or 1

    def predict(self, configs: list[Coordinates]) -> Array:
        return (self._unscaled(configs) - float(self._mean)) / self._sd

    def _unscaled(self, configs: list[Coordinates]) -> Array:
        weights = 1 / np.arange(1, len(self._configs) + 1)  # The first count the most.
        return self._kernel(configs, self._configs) @ weights

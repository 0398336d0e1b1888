"""Optuna's TPE, shown every trial as it stands now.

Optuna counts a running trial as a bad one, and under ASHA the best trials run longest. So each
suggestion comes from a new study, in which every trial has the score that it has reached so far.
"""

import random
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from models.settings import Value
from search.record.ledger import Ledger, TrialRecord
from search.space.dimensions import Choice, Leaf, Range
from search.space.parameter_space import ParameterSpace, Point

# A study holds the best trials and the latest, so that a suggestion's cost stops growing.
_BEST, _LATEST = 20, 130


class Tpe:
    def __init__(self, parameters: ParameterSpace, ledger: Ledger, rng: random.Random) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._parameters, self._ledger, self._rng = parameters, ledger, rng
        self._distributions: dict[str, BaseDistribution] = {}

    def suggest(self) -> Point:
        trial = self.study().ask()

        def choose(label: str, leaf: Leaf) -> Value:
            if isinstance(leaf, Choice):
                return trial.suggest_categorical(label, leaf.values)  # type: ignore[return-value]
            if isinstance(leaf.low, int):
                return trial.suggest_int(label, **_bounds(leaf))
            return leaf.snap(trial.suggest_float(label, **_bounds(leaf)))

        return self._parameters.point(choose)

    def study(self) -> optuna.Study:
        """A trial's value is its rank, which is all that TPE reads of it."""
        ranks = {r.number: n for n, r in enumerate(sorted(self._ledger, key=_standing))}
        shown = [
            record
            for record in self._ledger
            if record.state == "unfinished"
            or record.number > len(ranks) - _LATEST
            or ranks[record.number] >= len(ranks) - _BEST
        ]
        sampler = TPESampler(seed=self._rng.getrandbits(32), n_startup_trials=0)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(self._entry(record, ranks[record.number]) for record in shown)
        return study

    def _entry(self, record: TrialRecord, rank: int) -> FrozenTrial:
        choices, has_result = record.start.choices, record.end or record.reports
        if not choices.keys() <= self._distributions.keys():
            for label, leaf in self._parameters.leaves_behind(choices).items():
                self._distributions[label] = _distribution(leaf)
        return create_trial(
            state=TrialState.COMPLETE if has_result else TrialState.RUNNING,
            value=rank if has_result else None,
            params=dict(choices),
            distributions={label: self._distributions[label] for label in choices},
        )


def _standing(record: TrialRecord) -> tuple[float, ...]:
    """More is better. A failure ranks last, and the loss parts models that have learnt nothing."""
    if record.score is None:
        return ()
    return record.objective.merit(record.score), -record.kept.val_loss


def _distribution(leaf: Leaf) -> BaseDistribution:
    if isinstance(leaf, Choice):
        return CategoricalDistribution(leaf.values)
    return (IntDistribution if isinstance(leaf.low, int) else FloatDistribution)(**_bounds(leaf))


def _bounds(leaf: Range) -> dict[str, Any]:
    return {"low": leaf.low, "high": leaf.snap(leaf.high), "step": leaf.step, "log": leaf.log}

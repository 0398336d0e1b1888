"""The ways to rank what a free worker could do: promote a waiting trial, or start a new one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from search.record.journal import Key
from search.record.priors import Priors
from search.record.state import RunState, TrialRecord
from search.scheduler.asha import Quota, Rungs
from search.scheduler.budget import BudgetPlan
from search.scheduler.forecast import Forecaster, Posterior
from search.scheduler.sampler import Sampler
from search.space import Space
from search.space.parameters import Config

Option = TypeVar("Option")

# Options rank by their upper confidence bound: the mean plus this many sds. With fewer, more
# searches end without their best trial.
_SDS_ABOVE_MEAN = 2.0
# Staying on its worker spares a trial the saving and loading.
_BONUS_FOR_STAYING = 0.1
# At the start of a budget, a training that costs e times as much must promise this much more.
_COST_WEIGHT = 1.0
# Startup trials get at most this share of a budget, or few trials could be trained to the end.
_MOST_FOR_STARTUP = 0.25


@dataclass(frozen=True)
class Situation:
    """The search at the moment when a worker is free.

    Attributes:
        busy: The running trials, and how far each was assigned.
        waiting: The trials that need a promotion to go on.
        held: The one of those that is still on the worker which asks.
        may_start: Whether another new trial is planned.
        plan: What the time budget still allows, if there is one.
    """

    busy: Mapping[Key, float]
    waiting: frozenset[Key]
    held: Key | None
    may_start: bool
    plan: BudgetPlan | None = None


class Promotion(ABC):
    """A rule that ranks waiting trials and new configurations. `asha.promote` chooses it."""

    def __init__(
        self, space: Space, run_state: RunState, rungs: Rungs, sampler: Sampler, priors: Priors
    ) -> None:
        self._space, self._run_state, self._rungs = space, run_state, rungs
        self._sampler, self._priors = sampler, priors
        top = space.finalists.top if space.finalists else 1
        self._wanted_complete = 1 if top == "all" else top

    @abstractmethod
    def options(self, now: Situation) -> Iterator[TrialRecord | Config]:
        """All that is worth doing, the best first."""

    @abstractmethod
    def leaders(self) -> list[TrialRecord]:
        """The trials that are complete or can go on, the most promising first."""

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster(
            self._space.parameters,
            self._rungs,
            self._run_state,
            self._priors,
            self._sampler.portfolio,
        )

    @property
    def _chooses_freely(self) -> bool:
        """Whether the next new trial is ours to choose, and not fixed by the user's order."""
        return self._space.plan.sampler == "tpe" and not self._sampler.has_listed_start()


class ByQuota(Promotion):
    """Plain ASHA: promote what the quota allows, and otherwise start a new trial."""

    def options(self, now: Situation) -> Iterator[TrialRecord | Config]:
        yield from Quota(self._rungs, self._run_state).earned(now.waiting)
        if now.may_start:
            yield from self._new(now)
        else:  # The quota alone may let too few trials reach their end.
            leaders = sorted(self.leaders(), key=lambda record: record.key in now.waiting)
            yield from (r for r in leaders[: self._wanted_complete] if r.key in now.waiting)

    def leaders(self) -> list[TrialRecord]:
        return Quota(self._rungs, self._run_state).leaders()

    def _new(self, now: Situation) -> Iterator[Config]:
        """New configurations: the sampler's, or those that earlier runs make most promising."""
        if any(self._priors.runs.values()) and self._chooses_freely:
            configs = self._sampler.candidates()
            bounds = map(_upper_bound, self._forecaster.forecast(now.busy, configs).untried)
            yield from _best_first(list(zip(bounds, configs, strict=True)))
        elif config := self._sampler.propose():
            yield config


class ByModel(Promotion):
    """Ranks trials and new configurations alike by the upper confidence bound of their forecast.

    So a worker goes to what looks good, or else to what is still little known.
    """

    def options(self, now: Situation) -> Iterator[TrialRecord | Config]:
        is_due = now.may_start and (self._sampler.has_listed_start() or self._is_starting_up(now))
        if is_due and (config := self._sampler.propose()):
            yield config
        configs = self._sampler.candidates() if now.may_start else []
        forecast = self._forecaster.forecast(now.busy, configs)
        # Among pretrained models most trials end with only a guide, which TPE alone can read.
        if configs and not (self._chooses_freely and self._space.has_from_scratch):
            # The candidates say what a new trial is worth, but the sampler's next one starts.
            configs = configs[:1] * len(configs)
        threshold = self._threshold(forecast.trials)
        options: list[tuple[Posterior, TrialRecord | Config]] = [
            (posterior, self._run_state[key])
            for key, posterior in forecast.trials.items()
            if key in now.waiting and _upper_bound(posterior) >= threshold
        ]
        options += zip(forecast.untried, configs, strict=True)
        yield from _best_first(_acquisition(options, now))

    def leaders(self) -> list[TrialRecord]:
        posteriors = self._able_to_complete(self._forecaster.forecast({}).trials)
        return _best_first([(o.mean, self._run_state[key]) for key, o in posteriors.items()])

    def _is_starting_up(self, now: Situation) -> bool:
        """Whether there are still too few results for a forecast to choose the next trial."""
        known = sum(map(len, self._priors.runs.values()))
        has_results = known or any(self._rungs.curve(record).merits for record in self._run_state)
        are_few = len(self._run_state) + known < self._space.plan.startup_trials
        has_time = not now.plan or now.plan.share_trained < _MOST_FOR_STARTUP
        return (are_few and has_time) or not has_results

    def _threshold(self, posteriors: dict[Key, Posterior]) -> float:
        """The forecast mean of the last expected finalist. A trial that cannot reach it waits.

        The expected finalists always reach it themselves, so they are trained to the end.
        """
        means = sorted((o.mean for o in self._able_to_complete(posteriors).values()), reverse=True)
        return min(means[: self._wanted_complete], default=0)

    def _able_to_complete(self, posteriors: dict[Key, Posterior]) -> dict[Key, Posterior]:
        return {key: each for key, each in posteriors.items() if self._run_state[key].can_complete}


def _acquisition(
    options: list[tuple[Posterior, TrialRecord | Config]], now: Situation
) -> list[tuple[float, TrialRecord | Config]]:
    """Each option with its worth: its upper confidence bound, less a price for its cost.

    The price falls to 0 as a time budget is spent ("cost cooling": Lee and others, 2020), so cheap
    trials map the space first, and dear ones still get their turn.
    """
    penalties = [0.0] * len(options)
    if plan := now.plan:
        costs = plan.relative_costs([option for _, option in options])
        penalties = [_COST_WEIGHT * plan.share_left * cost for cost in costs]
    scored = []
    for (posterior, option), penalty in zip(options, penalties, strict=True):
        stays = isinstance(option, TrialRecord) and option.key == now.held
        scored.append((_upper_bound(posterior) + _BONUS_FOR_STAYING * stays - penalty, option))
    return scored


def _upper_bound(posterior: Posterior) -> float:
    return posterior.mean + _SDS_ABOVE_MEAN * posterior.sd


def _best_first(scored: list[tuple[float, Option]]) -> list[Option]:
    return [option for _, option in sorted(scored, key=lambda pair: -pair[0])]

"""The policy: given the run's state, which training goes next, and how far?"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, tee
from operator import attrgetter

from search.constraints.checker import Constraints
from search.record.journal import Key, TrialStarted
from search.record.priors import Priors
from search.record.ranking import best_trials
from search.record.state import RunState, TrialRecord
from search.scheduler.asha import Rungs
from search.scheduler.budget import BudgetPlan
from search.scheduler.confirmation import worth_retraining
from search.scheduler.guided import GuidedTrials
from search.scheduler.promotion import ByModel, ByQuota, Situation
from search.scheduler.sampler import Sampler
from search.scheduler.shortening import shortened
from search.space import Asha, AutoFinalists
from search.space.parameters import Config

_TIMINGS_FOR_CANDIDATES = 3
# A training that is under this share of the longest so far has little chance of winning.
_SHARE_TO_RIVAL = 0.6
# Shortened to this share, the first choice is still better than a lesser training that fits whole.
_SHARE_TO_KEEP = 0.5
# With this share of its schedule, a begun training is better than a new, shortened one.
_NEARLY_WHOLE = 0.75


@dataclass(frozen=True)
class Assignment:
    """Work for one worker: a training, new or begun, and the progress to train it up to.

    There the policy must be asked again, unless the training is over.
    """

    start: TrialStarted
    until: float

    @property
    def key(self) -> Key:
        return self.start.key


class Policy:
    """Chooses a free worker's work: go on with a trial, promote one, start one or retrain one.

    It only reads the run's state; a `Dispatcher` acts on its answers. Beside caches it holds only
    the sampler's random stream, so a new one can take over at any line of a journal.
    """

    def __init__(
        self, constraints: Constraints, seed: int, run_state: RunState, priors: Priors | None = None
    ) -> None:
        space, self._constraints = constraints.space, constraints
        self._space, self._seed, self._run_state = space, seed, run_state
        self._rungs = Rungs(space.asha or Asha(), space.watched)
        # Without ASHA no trial waits for a promotion, and a quota leaves only new ones to start.
        kind = ByModel if space.asha and space.asha.promote == "model" else ByQuota
        self._sampler = Sampler(constraints, seed, run_state, priors.winners if priors else ())
        self._promotion = kind(space, run_state, self._rungs, self._sampler, priors or Priors())
        self._guided = GuidedTrials(space, run_state, self._rungs)
        self._planned: float = 0 if space.trains_whole_grid else constraints.most_trials
        self._was_over = (-1, False)

    @property
    def search_is_over(self) -> bool:
        """Whether every planned trial has started, and none that is left is worth taking on."""
        if self._was_over[0] != (events := len(self._run_state.events)):
            at_rest = not any(self._under_way()) and not self._has_trials_to_start()
            self._was_over = events, at_rest and self.next_in_search({}) is None
        return self._was_over[1]

    def retrainings_are_over(self, most: int | None = None) -> bool:
        """Whether the finalists are retrained, or the `most` of them that there is time for."""
        return next(self._retrainings_to_do(most), None) is None

    def next_in_search(
        self, busy: Mapping[Key, float], held: Key | None = None, plan: BudgetPlan | None = None
    ) -> Assignment | None:
        """Work for a free worker, or None while there is none.

        Args:
            busy: The trials on other workers, and how far each was assigned.
            held: The trial that has just reached a rung on the worker which asks.
            plan: What the time budget still allows, if there is one.
        """
        for record in (each for each in self._under_way() if each.key not in busy):
            if not plan or plan.is_worth_going_on(record):
                return self._assign(record)
            if cut := shortened(record, plan, _SHARE_TO_KEEP):
                return self._assign(cut)
        waiting = frozenset(r.key for r in self._run_state if self.waits(r) and r.key not in busy)
        now = Situation(busy, waiting, held, len(self._run_state) < self._planned, plan)
        if not (waiting or now.may_start or plan):
            return None
        options = self._allowed(self._options(now))
        if plan:
            choice = self._in_time(options, now, plan)
        else:
            choice = next(map(self._as_record, options), None)
        if choice is None and now.may_start and self._sampler.propose() is None:
            # The space is used up, so plan no more trials. That may let waiting ones go on.
            self._planned, self._was_over = len(self._run_state), (-1, False)
            return self.next_in_search(busy, held, plan)
        return self._assign(choice) if choice else None

    def next_retraining(self, busy: Collection[Key], most: int | None = None) -> Assignment | None:
        """A finalist's next seed that no worker has, or None."""
        for key, config in self._retrainings_to_do(most):
            if key not in busy:
                return self._assign(self._run_state.retrainings.get(key) or self._new(key, config))
        return None

    def next_confirmation(
        self, busy: Collection[Key], plan: BudgetPlan | None, has_other_work: bool
    ) -> Assignment | None:
        """Under `finalists: auto` and a time budget: a seed that is worth its time, or None.

        While there is other work a seed waits for its last chance, since the leaders may change.
        """
        run_state, finalists = self._run_state, AutoFinalists()

        def fits(record: TrialRecord) -> bool:
            return record.key not in busy and (not plan or plan.is_worth_going_on(record))

        for record in run_state.retrainings.values():
            if not record.end and fits(record):
                return self._assign(record)
        searched = plan.trainings if plan and has_other_work else math.inf
        for candidate in worth_retraining(run_state, int(finalists.top), searched):
            first, repeats = candidate.records[0], range(1, finalists.seeds + 1)
            begun = [n for n in repeats if Key(candidate.trial, n) in run_state]
            is_running = any(key.trial == candidate.trial for key in busy)
            if len(begun) == finalists.seeds or (is_running and has_other_work):
                continue
            config = Config(first.start.parameters, first.start.choices)
            record = self._new(Key(candidate.trial, min(set(repeats) - set(begun))), config)
            if fits(record) and not (plan and has_other_work and not plan.is_last_chance(first)):
                return self._assign(record)
        return None

    def waits(self, record: TrialRecord) -> bool:
        """Whether the training needs a promotion to go on."""
        return bool(self._space.asha) and not record.start.repeat and self._rungs.holds_back(record)

    def leaders(self) -> list[TrialRecord]:
        return self._guided.among(self._promotion.leaders())

    def stops_of(self, record: TrialRecord) -> list[float]:
        """The rungs at which the training may be paused."""
        can_pause = self._space.asha and not record.start.repeat
        return self._rungs.below(record.max_epochs) if can_pause else []

    def _options(self, now: Situation) -> Iterable[TrialRecord | Config]:
        """All that is worth doing, the best first."""
        options = chain(self._guided.earned(now), self._promotion.options(now))
        if not (now.plan and now.may_start) or self._sampler.has_listed_start():
            return options
        # Once no new training fits the time, one that has begun still may.
        begun = (record for record in self._guided.unscored() if record.key in now.waiting)
        return self._guided.taking_turns(chain(options, begun))

    def _in_time(
        self, options: Iterator[TrialRecord | Config], now: Situation, plan: BudgetPlan
    ) -> TrialRecord | None:
        """The best option that there is time for, unless a leader cannot wait for it."""

        def then_other_candidates() -> Iterator[TrialRecord | Config]:
            yield from options
            yield from self._allowed(self._sampler.candidates() if now.may_start else [])

        records, again = tee(map(self._as_record, then_other_candidates()))
        choice = next(filter(plan.is_worth_going_on, records), None)
        leaders = plan.to_finish(self.leaders()) if now.waiting else []
        if due := [record for record in leaders if record.key in now.waiting]:
            can_wait = choice and plan.can_put_off(due, choice, self._next_stop(choice))
            return choice if can_wait else due[0]
        if choice or plan.keeps_time_for_finalists:
            return choice
        left_behind = (record for record in self._under_way() if record.key not in now.busy)
        return self._last_resort([*left_behind, *again], plan)

    def _last_resort(self, options: list[TrialRecord], plan: BudgetPlan) -> TrialRecord | None:
        """Work for a worker when no whole training fits.

        That is one that gets nearly to its end, or else a shortened one that would be long enough
        to rival the others. Otherwise it is a part of one, for when the run is continued.
        """
        options = sorted(options, key=lambda record: not record.guides)
        for record in (each for each in options if each.progress):
            if record.progress / record.max_epochs + plan.share_that_fits(record) >= _NEARLY_WHOLE:
                return record
        longest = {
            r.is_pretrained: r.progress for r in sorted(self._run_state, key=attrgetter("progress"))
        }
        for record in options:
            least = _SHARE_TO_RIVAL * longest.get(record.is_pretrained, 0)
            if (cut := shortened(record, plan)) and cut.max_epochs >= least:
                return cut if record.key in self._run_state else record  # A new one is timed first.
        return max(options, key=lambda record: record.has_results, default=None)

    def _allowed(self, options: Iterable[TrialRecord | Config]) -> Iterator[TrialRecord | Config]:
        """Those that meet the constraints. It is lazy, since measuring a latency takes time."""
        allows = self._constraints.allows_within(_TIMINGS_FOR_CANDIDATES)
        return (option for option in options if isinstance(option, TrialRecord) or allows(option))

    def _has_trials_to_start(self) -> bool:
        if len(self._run_state) >= self._planned:
            return False
        # Unless configurations were rejected, the space's count proves that one is left.
        return not self._constraints.rejected or self._sampler.propose() is not None

    @cached_property
    def _whole_grid(self) -> dict[int, Config]:
        return self._constraints.whole_grid

    def _under_way(self) -> Iterator[TrialRecord]:
        """The unfinished trials that need no promotion to go on."""
        return (record for record in self._run_state if not (record.end or self.waits(record)))

    def _assign(self, record: TrialRecord) -> Assignment:
        return Assignment(record.start, self._next_stop(record))

    def _next_stop(self, record: TrialRecord) -> float:
        granted = record.promoted_until
        ahead = (n for n in self.stops_of(record) if n > record.progress and n >= granted)
        return next(ahead, record.max_epochs)

    def _as_record(self, option: TrialRecord | Config) -> TrialRecord:
        if isinstance(option, Config):
            return self._new(Key(len(self._run_state) + 1), option)
        return option

    def _new(self, key: Key, config: Config) -> TrialRecord:
        values, choices, seed = config.parameters, config.choices, self._seed + key.repeat
        start = TrialStarted(**key._asdict(), seed=seed, parameters=values, choices=choices)
        return TrialRecord(start, self._run_state.objective)

    def _retrainings_to_do(self, most: int | None) -> Iterator[tuple[Key, Config]]:
        if (finalists := self._space.finalists) is None:
            return
        if finalists.top == "all":
            configs = self._whole_grid
        else:
            best = best_trials(self._run_state, most or finalists.top)
            configs = {r.number: Config(r.start.parameters, r.start.choices) for r in best}
        for trial, config in configs.items():
            for repeat in range(1, finalists.seeds + 1):
                begun = self._run_state.retrainings.get(key := Key(trial, repeat))
                if not (begun and begun.end):
                    yield key, config

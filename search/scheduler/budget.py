"""The time budget: when training must stop, and how the time until then is divided."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median

from search.clock import Clock
from search.record.journal import Key
from search.record.state import TrialRecord
from search.scheduler.cost import (
    CLOSING_SECONDS,
    WORKER_START_SECONDS,
    CostModel,
    side_by_side,
)
from search.space.parameters import Config

# Finalists get at most this share of a run's time, or too few trials would be searched.
MOST_FOR_FINALISTS = 0.6
# Machines slow down, and with another seed early stopping may come a few epochs later.
_MARGIN = 1.25
_MARGIN_UNTIMED = 1.1
# Until some trial is complete, one that runs late may lose this last share of its schedule, in
# which its rate has all but decayed. Starting another would cost more.
_SHARE_TO_SPARE = 0.1
# A shortened schedule is planned for this share of the time, since it is timed on few steps.
_SHARE_TO_PLAN = 0.95
_SHARE_FOR_EXTRAS = 0.05


class Budget:
    """A run's deadlines, counted back from the end of its time. With no budget they are infinite.

        training | closing | extras | scoring the winner and its rivals | the report

    The extras can be cut short: METEOR, and the decoding options of a winner that is not complete.

    Args:
        started: When the budget began. Like the deadlines, it is a time on `clock`.
        scores_on_worker: Whether time must be kept for starting a worker to score the winner.
    """

    def __init__(
        self,
        started: float,
        seconds: float | None,
        costs: CostModel,
        clock: Clock,
        *,
        scores_on_worker: bool = False,
    ) -> None:
        self.seconds, self.costs, self._clock = seconds or math.inf, costs, clock
        self.end = started + self.seconds
        self._closing = CLOSING_SECONDS + WORKER_START_SECONDS * scores_on_worker
        self._searched = sum(
            report.seconds
            for record in costs.run_state
            for reports in (record.guides, record.reports)
            for report in reports
            if not report.reused_from
        )

    def until(self, deadline: float) -> float:
        """The seconds that are left, or a negative number once the deadline has passed."""
        return deadline - self._clock.now()

    @property
    def end_of_scoring(self) -> float:
        return self.end - self.costs.report

    @property
    def end_of_extras(self) -> float:
        return self.end_of_scoring - self.costs.scoring(*self._models_to_score)

    @property
    def end_of_training(self) -> float:
        if self.seconds == math.inf or not (validation := sum(self.costs.validation)):
            return self.end
        has_complete = any(r.state == "complete" for r in self.costs.run_state.trainings)
        options = 0 if has_complete else self.costs.decoding(validation)
        meteor, most = self.costs.meteor(self._models_to_score[1]), _SHARE_FOR_EXTRAS * self.seconds
        extras = min(options + (meteor if meteor <= most else 0), most)  # A part of it is no use.
        return self.end_of_extras - extras - self._closing

    @property
    def _models_to_score(self) -> tuple[int, int]:
        """On validation, each seed of each finalist. On test, those of the one with the most."""
        space, retrainings = self.costs.constraints.space, self.costs.run_state.retrainings
        seeds = Counter(key.trial for key, r in retrainings.items() if r.state == "complete")
        if space.has_auto_finalists:  # The search's own trainings count too.
            seeds.update(seeds.keys())
        on_val = max(1, seeds.total())
        return on_val, on_val if space.trains_whole_grid else max(seeds.values(), default=1)

    def plan(self, slots: int) -> "BudgetPlan | None":
        """The plan for the time that is left now, or None with no budget."""
        if self.seconds == math.inf:
            return None
        left = self.until(self.end_of_training)
        return BudgetPlan(self.costs, self.seconds, left, max(1, slots), self._searched)


class BudgetPlan:
    """Divides what is left of a budget, at one moment, among new trials, leaders and finalists.

    Where the space sets its finalists, it keeps time back for the *expected finalists*: as many of
    the best trials so far as can still be completed and retrained.

    Args:
        seconds: The whole budget.
        left: What is left of it for training.
        slots: How many trainings run at once.
        searched: The seconds that the run's trials had in all, before this budget began.
    """

    def __init__(
        self, costs: CostModel, seconds: float, left: float, slots: int, searched: float
    ) -> None:
        self._costs, self._seconds, self.left, self._slots = costs, seconds, left, slots
        space = costs.constraints.space
        finalists = None if space.has_auto_finalists else space.finalists
        top, self._seeds = (finalists.top, finalists.seeds) if finalists else (0, 0)
        ranked = [record for record in costs.run_state.ranking() if record.can_complete]
        self._has_complete = any(record.end and record.progress for record in ranked)
        self._best = ranked[: 0 if top == "all" else top]
        run_seconds = seconds + searched / slots
        self._expected = self._fitting(self._best, MOST_FOR_FINALISTS * run_seconds)
        self.share_left = max(0, left) / run_seconds
        self._worker_seconds = run_seconds * slots

    @property
    def keeps_time_for_finalists(self) -> bool:
        return bool(self._expected)

    @property
    def share_trained(self) -> float:
        """The share of the workers' time for training that is spent."""
        spent = sum(record.seconds for record in self._costs.run_state)
        return spent / (spent + self.left * self._slots) if self.left > 0 else 1

    @property
    def trainings(self) -> float:
        """The run's whole time, in usual trainings."""
        return self._worker_seconds / self._costs.usual_training

    @property
    def finalists(self) -> int:
        """How many there is time to retrain, if the search ends now."""
        return len(self._fitting([record for record in self._best if record.end], self.left))

    @property
    def finalists_are_due(self) -> bool:
        """Whether the search must end now, so that the finalists can be retrained in time."""
        are_complete = bool(self._expected) and all(record.end for record in self._expected)
        return are_complete and self.left < _MARGIN * self._retraining(self._expected)

    def is_worth_going_on(self, record: TrialRecord) -> bool:
        """Whether a training can complete, and in time to be a finalist if any are expected."""
        if any(record is other for other in self._expected):
            return True
        retraining = self._retraining_with([record])
        if record.key.repeat:  # It adds a model to score, and maybe the search's own too.
            retraining = self._costs.scoring(2, 1) - self._costs.scoring(0, 0)
        needed = self._costs.to_finish(record)
        if not (record.timed or record.has_results):
            needed *= _MARGIN_UNTIMED
        elif record.has_results and not (self._has_complete or self._expected):
            needed -= _SHARE_TO_SPARE * self._costs.of(record).seconds()
        return needed + _MARGIN * retraining <= self.left

    def whole_seconds(self, record: TrialRecord) -> float:
        """The shortest budget in which the training would fit whole."""
        return self._seconds - self.left + self._costs.of(record).seconds()

    def is_last_chance(self, record: TrialRecord) -> bool:
        """Whether there is time to train it once more from the start, but not twice."""
        return 1 <= self.left / (self._costs.of(record).seconds() or math.inf) < 2

    def share_that_fits(self, record: TrialRecord) -> float:
        """The share of its schedule that a training could go through, if it began now."""
        cost = self._costs.of(record)
        seconds = _SHARE_TO_PLAN * (self.left - cost.decoding - cost.validation)
        return max(0, seconds) / (cost.epoch * record.max_epochs or math.inf)

    def relative_costs(self, options: Sequence[TrialRecord | Config]) -> list[float]:
        """The logarithm of each option's whole training time, less that of their median."""
        configs = [option for option in options if isinstance(option, Config)]
        untried = iter(self._costs.of_untried(configs))
        seconds = [
            next(untried) if isinstance(each, Config) else self._costs.of(each).seconds()
            for each in options
        ]
        if not (seconds and all(seconds)):
            return [0] * len(seconds)
        typical = median(seconds)
        return [math.log(each / typical) for each in seconds]

    def to_finish(self, leaders: list[TrialRecord]) -> list[TrialRecord]:
        """Those of the most promising trials that must be complete before the search ends."""
        able = [record for record in leaders if record.end or self.is_worth_going_on(record)]
        return able[: max(1, len(self._expected))]

    def can_put_off(self, leaders: list[TrialRecord], other: TrialRecord, until: float) -> bool:
        """Whether the leaders still finish in time if `other` first trains up to `until`."""
        delay = (until - other.progress) * self._costs.of(other).epoch
        needed = self._finishing(leaders) + self._retraining_with(leaders)
        return delay + _MARGIN * needed <= self.left

    def _fitting(self, best: list[TrialRecord], most_seconds: float) -> list[TrialRecord]:
        """As many of the best as can be completed, and then retrained within `most_seconds`."""
        for chosen in (best[:count] for count in range(len(best), 0, -1)):
            if self._retraining(chosen) <= min(most_seconds, self.left - self._finishing(chosen)):
                return chosen
        return []

    def _finishing(self, records: Sequence[TrialRecord]) -> float:
        return side_by_side([self._costs.to_finish(record) for record in records], self._slots)

    def _retraining_with(self, newcomers: list[TrialRecord]) -> float:
        """Seconds to retrain the finalists, if these trials replace the lowest-ranked ones."""
        finalists = {record.key: record for record in (*newcomers, *self._expected)}
        return self._retraining(list(finalists.values())[: len(self._expected)])

    def _retraining(self, finalists: Sequence[TrialRecord]) -> float:
        """Seconds to retrain and score these, less what is done already."""
        durations = []
        for record in finalists:
            cost = self._costs.of(record)
            for repeat in range(1, self._seeds + 1):
                begun = self._costs.run_state.retrainings.get(Key(record.number, repeat))
                if not (begun and begun.end):
                    durations.append(max(0, cost.seconds(begun.progress if begun else 0)))
        if not durations:
            return 0
        overhead = WORKER_START_SECONDS + self._costs.scoring(len(durations), self._seeds)
        return side_by_side(durations, self._slots) + overhead

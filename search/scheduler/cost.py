"""How long things take: one model for the time budget, the estimate and the progress display.

Before a run it goes by steps that were timed. Once trials have reported, it goes by the journal.
"""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from statistics import fmean, median
from typing import NamedTuple

from models.metrics.java import METEOR_SECONDS, suits_meteor
from models.metrics.scores import References
from search.constraints.checker import Constraints
from search.record.journal import Event
from search.record.state import RunState, TrialRecord, is_pretrained, max_epochs_of
from search.scheduler.asha import Rungs
from search.scheduler.epoch_times import EpochTimes, TimeRegression, measured_times
from search.scheduler.gaussian_process import Kernel
from search.space.parameters import Config

# In seconds, and about the same for any model and data.
WORKER_START_SECONDS = 10.0
_METEOR_SECONDS_PER_IMAGE = 0.003
_EXPORT_SECONDS_PER_IMAGE = 1e-4  # the record of the photos that the model has seen
_METRICS_SECONDS_PER_IMAGE = 0.0015  # the built-in ones, and their intervals
CLOSING_SECONDS = 7.0  # stopping Ray, loading the winner and writing files
OVERHEAD_SECONDS = 30.0  # of a whole run: Ray, the workers' imports, closing and the report
_REPORT_SECONDS, _SECONDS_FOR_A_CHART = 6.0, 0.2

# Greedy decoding's share of the network's time in a validation. The rest goes to the loss.
_SHARE_OF_DECODING = 0.5
_LEADERS = 3
# An untrained model writes longer captions, and so takes about this many times as long.
_ZERO_SHOT_FACTOR = 1.5

# How many trials pass a rung, measured on replays of the curves in benchmarks/. The forecast
# promotes more than a quota does, and in a small search it finishes nearly all.
_TIMES_THE_QUOTA = {"model": 1.4, "quota": 1.2}
_FEWEST_COMPLETE = {"model": 8, "quota": 1}


@dataclass(frozen=True)
class Cost:
    """The seconds that one configuration's training takes on one worker.

    Attributes:
        length: In epochs, of which the last `self_critical_epochs` cost `self_critical_extra` more.
        epoch: With its validation.
        decoding: Trying all decoding options, after the last epoch.
        validation: That part of `epoch`. A training that ends within an epoch pays all of it.
        setup: Building the network, each time that a worker takes the training up.
        scoring: Measuring every metric on one split, for the results.
        guide: What stands in for a validation within the first epoch, for a pretrained model.
    """

    length: float
    epoch: float
    decoding: float
    validation: float = 0
    setup: float = 0
    scoring: float = 0
    self_critical_epochs: float = 0
    self_critical_extra: float = 0
    guide: float | None = None

    def seconds(self, start: float = 0, end: float | None = None) -> float:
        """The time to train from one progress to another, in epochs. By default, all of it."""
        end = self.length if end is None else end
        self_critical = max(0, end - max(start, self.length - self.self_critical_epochs))
        validations = math.ceil(end) - math.floor(start) if end > start else int(not self.length)
        measuring = validations * self.validation
        if self.guide is not None and end < min(1, self.length):
            measuring = self.guide
        training = (end - start) * (self.epoch - self.validation) + measuring
        training += self_critical * self.self_critical_extra
        return self.setup + training + (self.decoding if end >= self.length else 0)


class _Validation(NamedTuple):
    """The seconds of one validation: in the network, and in the objective's metric."""

    network: float
    metric: float


class _Usual(NamedTuple):
    """What the journal says of the trainings of pretrained models, or else of the others."""

    decoding: float
    validations_per_decoding: float
    """How many of its validations a model's decoding options cost, all together."""
    most_epochs: float
    reused_factor: float
    """Turns an earlier run's times into this run's."""


class CostModel:
    """Predicts seconds of training and scoring. It follows `run_state` as that grows.

    Args:
        timed: The costs of a sample of the space's configurations, if steps were timed.
        images: How many each split has. By default the held-out splits are alike and small.
        references: Some of the captions, if they are at hand. METEOR is only for English ones.
    """

    def __init__(
        self,
        constraints: Constraints,
        run_state: RunState,
        timed: Sequence[Cost] = (),
        images: Mapping[str, int] | None = None,
        references: References = (),
    ) -> None:
        self.constraints, self.run_state, self._timed = constraints, run_state, timed
        self._space = space = constraints.space
        self.report = _REPORT_SECONDS + _SECONDS_FOR_A_CHART * len(space.parameters.varying())
        self._widths = [option.beam_width for option in space.decodings]
        self._images = images or {"val": 1, "test": 1}
        self._validation_at: tuple[int, _Validation] | None = None
        self._usual_at: tuple[int, dict[bool, _Usual]] | None = None
        self._references = references
        self._kernel = Kernel(space.parameters)
        self._regression_at: tuple[int, dict[bool, TimeRegression]] | None = None

    def of(self, record: TrialRecord) -> Cost:
        """A training's cost: by its own epochs or steps so far, or else by those most like it."""
        usual = self._usual[record.is_pretrained]
        config = Config(record.start.parameters, record.start.choices)
        times = measured_times(record, usual.reused_factor) or self._predict([config])[0]
        if record.end:
            length = record.progress
            decoding = _scaled(record.end, record.end.seconds, usual.reused_factor)
        else:
            length = min(record.max_epochs, max(usual.most_epochs, record.progress + 1))
            as_measured = times.validation * usual.validations_per_decoding or usual.decoding
            decoding = as_measured or self.decoding(times.validation)
        return Cost(length, times.total, decoding, times.validation)

    def of_untried(self, configs: Sequence[Config]) -> list[float]:
        """The seconds of each one's epochs. They are 0 until some training has been timed."""
        lengths = (
            min(max_epochs_of(c.parameters), self._usual[is_pretrained(c.parameters)].most_epochs)
            for c in configs
        )
        pairs = zip(lengths, self._predict(configs), strict=True)
        return [length * times.total or times.validation for length, times in pairs]

    def to_finish(self, record: TrialRecord) -> float:
        return 0 if record.end else self.of(record).seconds(record.progress)

    def to_next_report(self, record: TrialRecord) -> float:
        """How long a running training should stay silent. It is infinite where nothing is known."""
        if not record.reports:  # It may be as slow as the slowest of its kind so far.
            alike = (r for r in self.run_state.trainings if r.is_pretrained == record.is_pretrained)
            return max((r.reports[-1].result.seconds for r in alike if r.reports), default=math.inf)
        validation = record.reports[-1].result.validation_seconds if record.is_trained else 0
        return median(epoch.seconds for epoch in record.epochs) + self.decoding(validation)

    @property
    def validation(self) -> _Validation:
        """What a validation of the likely winner costs on this run's machines. 0 is unknown."""
        if self._validation_at is None or self._validation_at[0] != len(self.run_state.events):
            self._validation_at = len(self.run_state.events), self._leaders_validation()
        return self._validation_at[1]

    def decoding(self, validation: float) -> float:
        """The seconds to try all decoding options, for a model whose validation takes this long."""
        metric = min(validation, self.validation.metric)
        writing = (validation - metric) * _SHARE_OF_DECODING * sum(self._widths)
        return writing + metric * len(self._widths)

    def scoring(self, on_val: int, on_test: int) -> float:
        """The seconds to measure that many models on each split, and the baselines on both."""
        network, metric = self.validation
        val, test = self._images["val"], self._images["test"]
        zero_shot = _ZERO_SHOT_FACTOR * _SHARE_OF_DECODING * (1 + test / val)  # in validations
        if guided := [cost for cost in self._timed if cost.guide is not None]:
            models = (on_val + on_test * test / val) * fmean(cost.scoring for cost in guided)
            return models + zero_shot * fmean(cost.validation for cost in guided)
        if self._timed and not network:
            return (on_val + on_test) * fmean(cost.scoring for cost in self._timed)
        # Each in validation splits. A custom metric is also checked once, on validation.
        models, baseline = on_val + on_test * test / val, 1 + test / val
        writing = network * (1 + _SHARE_OF_DECODING * (max(self._widths) - 1))
        custom = metric * (models + baseline + 1) * self._space.objective.is_custom
        # The baseline's search for the nearest photos costs about as much again as its metrics.
        built_in = (models + 2 * baseline) * val * _METRICS_SECONDS_PER_IMAGE
        export = sum(self._images.values()) * _EXPORT_SECONDS_PER_IMAGE
        untrained = zero_shot * self._pretrained_validation
        return models * writing + custom + built_in + export + untrained

    def meteor(self, models: int) -> float:
        images = models * (self._images["val"] + self._images["test"])
        return METEOR_SECONDS + _METEOR_SECONDS_PER_IMAGE * images if self._has_meteor else 0

    @property
    def usual_training(self) -> float:
        """The mean seconds of a whole training, or infinity until one is complete or timed."""
        complete = [r.seconds for r in self.run_state.trainings if r.state == "complete"]
        return fmean(complete or [cost.seconds() for cost in self._timed] or [math.inf])

    def search_left(self, slots: int) -> float:
        """The seconds for the trials yet to end or pause, most of which ASHA will cut short."""
        if self._space.trains_whole_grid:
            return 0
        planned = self.constraints.planned if self._timed else self.constraints.most_trials
        if planned == math.inf:
            return math.inf
        at_rest = [record.seconds for record in self.run_state if record.end or record.paused]
        expected = [
            sum(share * cost.seconds(start, end) for start, end, share in self.stages(cost))
            for cost in self._timed
        ]
        left = max(int(planned), len(self.run_state)) - len(at_rest)
        return _side_by_side_alike(left, fmean(at_rest or expected or [math.inf]), slots)

    def retraining_left(self, slots: int) -> float:
        begun = self.run_state.retrainings.values()
        left = max(self.constraints.retrainings, len(begun)) - sum(bool(r.end) for r in begun)
        return _side_by_side_alike(left, self.usual_training, slots)

    def stages(self, cost: Cost) -> list[tuple[float, float, float]]:
        """A trial from rung to rung: each stage's start, end, and share of trials that get it."""
        length = cost.length
        if (asha := self._space.asha) is None:
            return [(0, length, 1)]
        rule = asha.promote if cost.guide is None else "quota"
        top = self._space.finalists.top if self._space.finalists else 1
        complete = max(_FEWEST_COMPLETE[rule], 1 if top == "all" else top)
        going_on = _TIMES_THE_QUOTA[rule] / asha.reduction_factor
        ends = [*Rungs(asha, self._space.watched).below(length), length]
        return [
            (start, end, min(1, max(going_on**passed, complete / self.constraints.planned)))
            for passed, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
        ]

    @cached_property
    def _has_meteor(self) -> bool:
        has_java = shutil.which("java") is not None
        return has_java and (not self._references or suits_meteor(self._references))

    @property
    def _usual(self) -> dict[bool, _Usual]:
        """By `is_pretrained`, since the two kinds of model say nothing of each other."""
        if self._usual_at is None or self._usual_at[0] != len(self.run_state.events):
            learned = {kind: self._learn(kind) for kind in (False, True)}
            self._usual_at = len(self.run_state.events), learned
        return self._usual_at[1]

    def _predict(self, configs: Sequence[Config]) -> list[EpochTimes]:
        """Each one's times. Pretrained models and the others say nothing of each other's."""
        if self._regression_at is None or self._regression_at[0] != len(self.run_state.events):
            self._regression_at = len(self.run_state.events), {}
        regressions, predicted = self._regression_at[1], {}
        kinds = [is_pretrained(config.parameters) for config in configs]
        for kind in set(kinds):
            if kind not in regressions:
                alike = [r for r in self.run_state.trainings if r.is_pretrained == kind]
                trained = [record for record in alike if record.max_epochs]
                factor = self._usual[kind].reused_factor
                regressions[kind] = TimeRegression(self._kernel, trained, factor)
            asked = [c.choices for c, its in zip(configs, kinds, strict=True) if its == kind]
            predicted[kind] = iter(regressions[kind].predict(asked))
        return [next(predicted[kind]) for kind in kinds]

    @property
    def _pretrained_validation(self) -> float:
        """The seconds of a pretrained model's validation in this run, or 0 if none has begun."""
        if not self._space.has_pretrained:
            return 0
        records = [record for record in self.run_state.trainings if record.is_pretrained]
        reports = (report for r in records for report in r.reports if not report.reused_from)
        measured = [report.result.validation_seconds for report in reports]
        return median(measured or [r.timed.validation_seconds for r in records if r.timed] or [0])

    def _leaders_validation(self) -> _Validation:
        """The slowest among the leaders, since any of them may win. Else that of those timed."""
        own = (r for r in self.run_state.ranking() if not r.reports[-1].reused_from)
        retrained = (r for r in self.run_state.retrainings.values() if r.reports)
        epochs = [record.reports[-1].result for record in islice(chain(own, retrained), _LEADERS)]
        metric = median([epoch.metric_seconds for epoch in epochs] or [0])
        networks = [epoch.validation_seconds - epoch.metric_seconds for epoch in epochs]
        timed = (r.timed.validation_seconds for r in self.run_state.trainings if r.timed)
        # A pretrained model may yet win with its first validation.
        network = max(*(networks or timed), self._pretrained_validation - metric, 0)
        return _Validation(network, metric)

    def _learn(self, kind: bool) -> _Usual:
        alike = [record for record in self.run_state.trainings if record.is_pretrained == kind]
        latest = [record.reports[-1] for record in alike if record.reports]
        epoch = median([r.result.seconds for r in latest if not r.reused_from] or [0])
        # An earlier run may have had other machines, so only its times' proportions count.
        factor = epoch / (median([r.result.seconds for r in latest if r.reused_from] or [0]) or 1)
        complete = [
            (r, r.end) for r in alike if r.end and r.state == "complete" and not r.key.repeat
        ]
        decoding = median([_scaled(end, end.seconds, factor) for _, end in complete] or [0])
        pairs = ((end.seconds, r.reports[-1].result.validation_seconds) for r, end in complete)
        ratio = median([whole / one for whole, one in pairs if one] or [0])
        # Where early stopping ends the trainings, `max_epochs` says little of their length.
        stop_early = complete and all(r.progress < r.max_epochs for r, _ in complete)
        most_epochs = max(r.progress for r, _ in complete) if stop_early else math.inf
        return _Usual(decoding, ratio, most_epochs, factor)


def side_by_side(durations: Sequence[float], slots: int) -> float:
    """The time until all have ended, if each takes the first slot that is free."""
    ends = [0.0] * min(slots, len(durations))
    for duration in durations:
        ends[ends.index(min(ends))] += duration
    return max(ends, default=0)


def _side_by_side_alike(count: int, each: float, slots: int) -> float:
    """`side_by_side` for `count` equal durations."""
    return math.ceil(count / slots) * each if count else 0


def _scaled(event: Event, seconds: float, reused_factor: float) -> float:
    """An event's seconds as they would be on this run's machines."""
    return seconds * reused_factor if event.reused_from else seconds

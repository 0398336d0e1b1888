"""How long an epoch takes: measured for a training that has begun, and predicted for others."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from models.settings import Value
from search.record.journal import by_parameter
from search.record.state import TrialRecord
from search.scheduler.gaussian_process import Kernel

# An epoch's time goes roughly with these powers of a model's sizes.
_POWERS_OF_SIZES = {"hidden_size": 1.0, "layers": 0.5, "batch_size": -0.3}
_NOISE_VARIANCE = 0.05
_MOST_TRAININGS = 100


class EpochTimes(NamedTuple):
    """The seconds of an epoch's steps, and of one validation."""

    training: float
    validation: float

    @property
    def total(self) -> float:
        return self.training + self.validation


def measured_times(record: TrialRecord, reused_factor: float) -> EpochTimes | None:
    """What a training itself has shown, if anything. `reused_factor` scales another run's times."""
    if not record.reports or (record.timed and record.reports[-1].reused_from):
        timed, guide = record.timed, record.guides[-1] if record.guides else None
        if timed and guide and not guide.reused_from:  # It has more steps to go by.
            return EpochTimes(guide.training_seconds / guide.epoch, timed.validation_seconds)
        return EpochTimes(timed.training_seconds, timed.validation_seconds) if timed else None
    training, validation, start = [], [], 0.0
    for report in record.reports:
        factor, result = reused_factor if report.reused_from else 1, report.result
        training.append(factor * result.training_seconds / (result.epoch - start or math.inf))
        validation.append(factor * result.validation_seconds)
        start = result.epoch
    return EpochTimes(median(training), median(validation))


class TimeRegression:
    """Kernel ridge regression of an epoch's log seconds on the choices, around a rule of thumb."""

    def __init__(self, kernel: Kernel, trainings: list[TrialRecord], reused_factor: float) -> None:
        latest = trainings[-_MOST_TRAININGS:]
        measured = ((r.start.choices, measured_times(r, reused_factor)) for r in latest)
        known = [(choices, times) for choices, times in measured if times and times.total]
        self._kernel, self._known = kernel, [kernel.encode(choices) for choices, _ in known]
        if known:
            logs = np.array([math.log(times.total / _size(choices)) for choices, times in known])
            among = kernel(self._known, self._known) + _NOISE_VARIANCE * np.eye(len(known))
            self._mean, self._weights = logs.mean(), np.linalg.solve(among, logs - logs.mean())
            self._validation_share = median(times.validation / times.total for _, times in known)

    def predict(self, choices: Sequence[Mapping[str, Value]]) -> list[EpochTimes]:
        """The times of configurations with these choices. They are 0 while nothing is known."""
        if not (self._known and choices):
            return [EpochTimes(0, 0)] * len(choices)
        similar = self._kernel(list(map(self._kernel.encode, choices)), self._known)
        totals = np.exp(self._mean + similar @ self._weights) * list(map(_size, choices))
        share = self._validation_share
        return [EpochTimes((1 - share) * total, share * total) for total in totals.tolist()]


def _size(choices: Mapping[str, Value]) -> float:
    """A number that is roughly in proportion to the time of an epoch."""
    drawn = by_parameter(dict(choices))
    powers = ((drawn.get(name), power) for name, power in _POWERS_OF_SIZES.items())
    return math.prod(size**power for size, power in powers if isinstance(size, int) and size > 0)

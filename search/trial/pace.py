"""When a worker saves its training, and when it stops for its deadline."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Between validations it saves this often, unless that would take over this share of the time.
_SECONDS_BETWEEN_SAVES, _MOST_TIME_INSIDE_EPOCHS = 15.0, 0.03
# After a validation, saving is put off while it would take over this share, but never for long.
_MOST_TIME_FOR_SAVING = 0.1
_MOST_UNSAVED_EPOCHS = 5
# A validation may be slower than the one before it, and its report must reach the driver.
_MARGIN, _SECONDS_TO_REPORT = 1.25, 0.3


class Pace:
    """Keeps time for one training on one worker.

    Attributes:
        deadline: The `time.time()` by which the last validation must be reported.
        validation_seconds: What the next validation is expected to take.
    """

    def __init__(self, deadline: float | None) -> None:
        self.deadline = math.inf if deadline is None else deadline
        self.validation_seconds = self._saving_seconds = 0.0
        self._saved_at = time.perf_counter()
        self._unsaved_epochs: list[float] = []

    @property
    def is_out_of_time(self) -> bool:
        """Whether validating and saving must begin now, to end by the deadline."""
        needed = _MARGIN * (self.validation_seconds + self._saving_seconds) + _SECONDS_TO_REPORT
        return time.time() + needed >= self.deadline

    @property
    def is_save_due(self) -> bool:
        interval = max(_SECONDS_BETWEEN_SAVES, self._saving_seconds / _MOST_TIME_INSIDE_EPOCHS)
        return time.perf_counter() - self._saved_at >= interval

    def should_pause(self) -> bool:
        return self.is_out_of_time or self.is_save_due

    def saves_after(self, epoch_seconds: float) -> bool:
        """Count an epoch as unsaved, and say whether to write a checkpoint now."""
        self._unsaved_epochs.append(epoch_seconds)
        return self.is_save_due or is_time_to_save(self._unsaved_epochs, self._saving_seconds)

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._saved_at = time.perf_counter()
        self._saving_seconds, self._unsaved_epochs = self._saved_at - began, []

    @contextmanager
    def validating(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.validation_seconds = time.perf_counter() - began


def is_time_to_save(unsaved_epochs: list[float], saving_seconds: float) -> bool:
    """Whether to write a checkpoint, given each unsaved epoch's seconds and the last save's."""
    affordable = saving_seconds <= _MOST_TIME_FOR_SAVING * (sum(unsaved_epochs) + saving_seconds)
    return affordable or len(unsaved_epochs) >= _MOST_UNSAVED_EPOCHS

"""ASHA's rungs, as the ledger's epochs fill them."""

import math
from collections import defaultdict

import numpy as np

from models.training.history import Epoch
from search.record.journal import EpochEnded
from search.record.ledger import Ledger, TrialRecord
from search.space import Asha, Space

_TIE_BREAK = 1e-9


class Rungs:
    """Judges each epoch against those before it in the journal, so a restart changes no verdict.

    With `min_epochs: 1` and `reduction_factor: 4`, the rungs are at epochs 1, 4, 16 and so on. A
    trial passes one if it is at least level with the top quarter of those that arrived earlier.
    """

    def __init__(self, space: Space, settings: Asha, ledger: Ledger) -> None:
        self._space, self._settings, self._ledger = space, settings, ledger
        self._merits: dict[int, dict[int, float]] = defaultdict(dict)  # by rung, then by trial
        self._leader, self._best_merit = 0, -math.inf
        self._stopped_at: dict[int, EpochEnded] = {}
        self._events_read = 0

    def next_check(self, record: TrialRecord) -> int:
        """The epoch at which the trial is next judged. Past the first rung, that is every one."""
        return max(self._settings.min_epochs, len(record.reports) + 1)

    def stops(self, record: TrialRecord) -> bool:
        """The verdict on the trial's latest epoch."""
        for event in self._ledger.events[self._events_read :]:
            if isinstance(event, EpochEnded) and not event.repeat:
                self._judge(event)
        self._events_read = len(self._ledger.events)
        return bool(record.reports) and self._stopped_at.get(record.number) is record.reports[-1]

    def _judge(self, report: EpochEnded) -> None:
        trial, epoch, merit = report.trial, report.result.epoch, self._merit(report.result)
        if merit > self._best_merit:
            self._leader, self._best_merit = trial, merit
        falls_short = False
        if self._is_rung(epoch) and trial not in (rivals := self._merits[epoch]):
            falls_short = merit < self._cutoff(rivals)
            rivals[trial] = merit
        # Stopping a trial after its last epoch would save nothing.
        if not report.last and (falls_short or self._was_overtaken(trial, epoch)):
            self._stopped_at[trial] = report

    def _was_overtaken(self, trial: int, epoch: int) -> bool:
        """Whether later arrivals have pushed the trial below the cutoff of a rung that it passed.

        ASHA's first arrivals pass because they have no rivals yet, and would be trained to the end.
        The trial with the best result so far is spared, however slowly it started.
        """
        return trial != self._leader and any(
            merits[trial] < self._cutoff(merits)
            for rung, merits in self._merits.items()
            if rung < epoch and trial in merits
        )

    def _merit(self, epoch: Epoch) -> float:
        watched = self._space.watched
        value = epoch.objective if watched == self._space.objective else epoch.val_loss
        # Barely trained models write the same captions, and all would pass. The loss breaks ties.
        return watched.merit(value) - _TIE_BREAK * epoch.val_loss

    def _is_rung(self, epoch: int) -> bool:
        rung = self._settings.min_epochs
        while rung < epoch:
            rung *= self._settings.reduction_factor
        return rung == epoch

    def _cutoff(self, merits: dict[int, float]) -> float:
        percentile = 100 * (1 - 1 / self._settings.reduction_factor)
        return float(np.percentile(list(merits.values()), percentile)) if merits else -math.inf

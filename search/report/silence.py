"""Noticing a trial that has stopped reporting: a hung worker looks just like a busy one."""

import time
from collections.abc import Collection
from statistics import median

from search.record.journal import Key
from search.record.ledger import Ledger, TrialRecord

_USUAL_EPOCHS = 10
_LEAST_SECONDS = 20  # A new worker may need this long for its imports.


class Silence:
    def __init__(self, ledger: Ledger, beams: int) -> None:
        """`beams` is the sum of the decoding options' widths."""
        self._ledger, self._beams = ledger, beams
        self._heard: dict[Key, tuple[int, float]] = {}

    def overdue(self, running: Collection[Key]) -> dict[Key, float]:
        """The trials that have been silent for too long, and their seconds. Ask it often."""
        now, earlier, self._heard = time.monotonic(), self._heard, {}
        for key in running:
            epochs, since = earlier.get(key, (-1, now))
            reported = len(self._ledger[key].reports)
            self._heard[key] = reported, since if reported == epochs else now
        return {
            key: now - since
            for key, (_, since) in self._heard.items()
            if now - since > _LEAST_SECONDS and now - since > self._allowed(self._ledger[key])
        }

    def _allowed(self, record: TrialRecord) -> float:
        """Before its first epoch, a trial is measured by the slowest of the others."""
        if not record.reports:
            others = (r.reports[-1].result.seconds for r in self._ledger.trainings if r.reports)
            return _USUAL_EPOCHS * max(others, default=float("inf"))
        latest = record.reports[-1]
        decoding = self._beams * latest.result.validation_seconds if latest.last else 0
        return _USUAL_EPOCHS * (median(epoch.seconds for epoch in record.epochs) + decoding)

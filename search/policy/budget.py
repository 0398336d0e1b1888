"""The time budget, and how much of it is kept back for the finalists and for the results."""

import math
import time
from statistics import fmean

from search.record.journal import EpochEnded, Event, Key, TrialEnded
from search.record.ledger import Ledger, TrialRecord
from search.record.standings import best_trials
from search.space import Space

_CLOSING_SECONDS = 7.0  # stopping Ray, loading the winner and writing files
_REPORT_SECONDS = 6.0
_METEOR_SECONDS = 30.0
_SHARE_FOR_EXTRAS = 0.05
_WORKER_START_SECONDS = 10.0
# With another seed, early stopping may come a few epochs later.
_MARGIN = 1.25
# Finalists get at most this share of the budget, or too few trials would be searched.
_MOST_FOR_FINALISTS = 0.6


class Budget:
    """Times are those of `time.monotonic()`. With no budget, nothing ever runs out."""

    def __init__(self, started: float, seconds: float | None, space: Space, ledger: Ledger) -> None:
        self._seconds = seconds or math.inf
        self.end = started + self._seconds
        self._space, self._ledger = space, ledger
        self._widths = [option.beam_width for option in space.decodings]
        self._slowest_validation = self._slowest_epoch = 0.0
        self._has_complete_trial = False
        self._retrainings = 0
        self._finals: list[float] | None = None

    def observe(self, event: Event) -> None:
        if isinstance(event, EpochEnded):
            epoch = event.result
            self._slowest_validation = max(self._slowest_validation, epoch.validation_seconds)
            self._slowest_epoch = max(self._slowest_epoch, epoch.seconds)
        elif isinstance(event, TrialEnded) and event.state == "complete":
            self._has_complete_trial = True
            self._retrainings += event.repeat > 0
            self._finals = None

    @property
    def end_of_scoring(self) -> float:
        return self.end - _REPORT_SECONDS

    @property
    def end_of_extras(self) -> float:
        """When optional work must stop, so that the winner and its rivals can be scored."""
        return self.end_of_scoring - self._scoring_seconds(max(1, self._retrainings))

    @property
    def end_of_training(self) -> float:
        if self._seconds == math.inf or not self._slowest_validation:
            return self.end
        # The extras can be cut short: METEOR, and the decoding options of an incomplete winner.
        options = 0 if self._has_complete_trial else sum(self._widths) * self._slowest_validation
        extras = min(_METEOR_SECONDS + options, _SHARE_FOR_EXTRAS * self._seconds)
        return self.end_of_extras - extras - _CLOSING_SECONDS

    def finalists_are_due(self, slots: int) -> bool:
        """Whether the search must make way now, for finalists that can still fit."""
        finalists = self._space.finalists
        if self._seconds == math.inf or finalists is None or finalists.top == "all":
            return False
        if self._finals is None:
            self._finals = [
                _without_warm_up(record)
                for record in best_trials(self._ledger, finalists.top)
                for repeat in range(finalists.seeds)
                if Key(record.number, repeat + 1) not in self._ledger.retrainings
            ]
        if not self._finals:
            return False

        def needed(count: int) -> float:
            training = math.ceil(count / max(1, slots)) * fmean(self._finals or [0])
            # Running trials finish their epoch first, and Tune may have to start new workers.
            changeover = self._slowest_epoch + _WORKER_START_SECONDS
            return training + changeover + self._scoring_seconds(count)

        # Keep time for all `top` finalists, since running trials may yet complete.
        kept = _MARGIN * needed(finalists.top * finalists.seeds)
        left = self.end_of_training - time.monotonic()
        return needed(len(self._finals)) < left < min(kept, _MOST_FOR_FINALISTS * self._seconds)

    def _scoring_seconds(self, models: int) -> float:
        # For each of two splits: a beam search, at about one greedy validation per beam, and one
        # more for the loss.
        return 2 * models * (max(self._widths) + 1) * self._slowest_validation


def _without_warm_up(record: TrialRecord) -> float:
    """A trial's seconds without its worker's imports, which a retraining does not repeat."""
    epochs = sum(epoch.seconds for epoch in record.epochs)
    return epochs + (record.end.seconds if record.end else 0)

"""The time budget, and how much of it is kept back for the results."""

import math
import time

from search.policy.timetable import Timetable
from search.record.journal import EpochEnded, Event, TrialEnded
from search.record.ledger import Ledger
from search.space import Space

_CLOSING_SECONDS = 7.0  # stopping Ray, loading the winner and writing files
_REPORT_SECONDS = 6.0
_CHART_SECONDS = 0.2  # for each searched parameter
METEOR_SECONDS = 30.0
_SHARE_FOR_EXTRAS = 0.05


class Budget:
    """Times are those of `time.monotonic()`. With no budget, nothing ever runs out."""

    def __init__(self, started: float, seconds: float | None, space: Space, ledger: Ledger) -> None:
        self.scorer_start_seconds = 0.0
        self._seconds = seconds or math.inf
        self.end = started + self._seconds
        self._space, self._ledger = space, ledger
        epochs = (report for record in ledger for report in record.reports)
        self._searched = sum(epoch.seconds for epoch in epochs if not epoch.reused_from)
        self._widths = [option.beam_width for option in space.decodings]
        self._report_seconds = _REPORT_SECONDS + _CHART_SECONDS * len(space.parameters.varying())
        self._slowest_validation = 0.0
        self._has_complete_trial = False
        self._retrainings = 0

    def observe(self, event: Event) -> None:
        if isinstance(event, EpochEnded) and not event.reused_from:
            epoch = event.result
            self._slowest_validation = max(self._slowest_validation, epoch.validation_seconds)
        elif isinstance(event, TrialEnded) and event.state == "complete":
            self._has_complete_trial = True
            self._retrainings += event.repeat > 0

    @property
    def end_of_scoring(self) -> float:
        return self.end - self._report_seconds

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
        extras = min(METEOR_SECONDS + options, _SHARE_FOR_EXTRAS * self._seconds)
        return self.end_of_extras - extras - _CLOSING_SECONDS - self.scorer_start_seconds

    def timetable(self, slots: int) -> Timetable | None:
        """The plan for the time that is left now, or None with no budget."""
        if self._seconds == math.inf:
            return None
        left, scoring = self.end_of_training - time.monotonic(), self._scoring_seconds(1)
        space, ledger = self._space, self._ledger
        return Timetable(space, ledger, self._seconds, left, slots, scoring, self._searched)

    def _scoring_seconds(self, models: int) -> float:
        # For each of two splits: a beam search, at about one greedy validation per beam, and one
        # more for the loss.
        return 2 * models * (max(self._widths) + 1) * self._slowest_validation

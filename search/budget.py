"""The time budget, and how much of it is kept back for exporting the winner."""

import math
import time

from models.settings import Decoding
from search.journal import EpochEnded, Event

_CLOSING_SECONDS = 7.0  # stopping Ray, loading the winner and writing files
_METEOR_SECONDS = 30.0
_SHARE_FOR_EXTRAS = 0.05


class Budget:
    """Times are those of `time.monotonic()`. With no budget, nothing ever runs out."""

    def __init__(self, started: float, seconds: float | None, decodings: list[Decoding]) -> None:
        self.started = started
        self._seconds = seconds or math.inf
        self._widths = [option.beam_width for option in decodings]
        self._slowest_validation = 0.0
        self._has_complete_trial = False

    def observe(self, event: Event) -> None:
        if isinstance(event, EpochEnded):
            seconds = event.result.validation_seconds
            self._slowest_validation = max(self._slowest_validation, seconds)
        self._has_complete_trial |= getattr(event, "state", None) == "complete"

    @property
    def end(self) -> float:
        return self.started + self._seconds

    @property
    def end_of_extras(self) -> float:
        """When the winner's validation and test scoring must begin."""
        # A greedy validation is the unit: a beam costs about its width, on each of two splits.
        return self.end - 2 * (max(self._widths) + 1) * self._slowest_validation - 2

    @property
    def search_is_over(self) -> bool:
        if self._seconds == math.inf:
            return False
        # The extras can be cut short: METEOR, and the decoding options of an incomplete winner.
        options = 0 if self._has_complete_trial else sum(self._widths) * self._slowest_validation
        extras = min(_METEOR_SECONDS + options, _SHARE_FOR_EXTRAS * self._seconds)
        closing = _CLOSING_SECONDS if self._slowest_validation else 0
        return time.monotonic() > self.end_of_extras - extras - closing

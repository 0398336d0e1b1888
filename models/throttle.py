"""Limiting the time that goes to repeated checks of a user's code, which may be very slow."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

FREE_SECONDS, SHARE_OF_TIME = 5.0, 0.05


class Throttle:
    """Allows checks a few seconds, and beyond those a small share of the time since it was made.

    So quick code is checked every time, and code that takes a minute about three times an hour.
    """

    def __init__(self) -> None:
        self._started, self._spent = time.monotonic(), 0.0

    @property
    def allows_more(self) -> bool:
        return self._spent <= FREE_SECONDS + SHARE_OF_TIME * (time.monotonic() - self._started)

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Count the block's time as spent on checks."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._spent += time.monotonic() - began

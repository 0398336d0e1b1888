"""The clock that a time budget runs on, the moment from which it counts, and times as typed."""

import math
import re
import time
from contextvars import ContextVar

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?) *"

asked_at: ContextVar[float] = ContextVar("asked_at")
"""The `time.monotonic()` of the command or call, before the seconds that its imports take."""


class Clock:
    """Tells the time in seconds, from any origin. Tests swap it for one that they set."""

    def now(self) -> float:
        return time.monotonic()


WALL_CLOCK = Clock()


def start_time() -> float:
    """When the user asked for the work, on the wall clock."""
    return asked_at.get(time.monotonic())


def seconds_in(text: str) -> float:
    """Read a duration such as 1h30m."""
    spans = re.findall(_SPAN, text.lower()) if re.fullmatch(f"(?:{_SPAN})+", text.lower()) else []
    seconds = sum(float(amount) * _SECONDS[unit[0]] for amount, unit in spans)
    if seconds <= 0:
        raise ValueError(f"{text!r} is not a time such as 90s, 30m, 2h or 1h30m")
    return seconds


def as_typed(seconds: float) -> str:
    """A duration as `seconds_in` reads it, rounded up to a minute: 3m, or 1h30m."""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes or not hours else "")

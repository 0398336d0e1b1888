"""Moving one end of a list or a range outwards, so that all of its values stay in it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from search.record.bounds import Bounds

End = Literal["low", "high"]

# Each try goes half as far as the last, until the parameter's bounds allow it.
_SHARES = [1 / 2**halvings for halvings in range(8)]
_MOST_TIMES = 10


def next_in_list(numbers: Sequence[float], end: End, bounds: Sequence[Bounds]) -> float | None:
    """The number that would go on with the list: 512 after 128, 256, 384, and 8 after 1, 2, 4."""
    edge, *inner = sorted(numbers, reverse=end == "high")[:3]
    if not inner:
        return _beyond(edge, 2 * edge, bounds, log=False)
    is_even = len(inner) == 2 and math.isclose(edge - inner[0], inner[0] - inner[1])
    if is_even or min(edge, inner[0]) <= 0:
        return _beyond(edge, 2 * edge - inner[0], bounds, log=False)
    ratio = min(max(edge / inner[0], 1 / _MOST_TIMES), _MOST_TIMES)
    return _beyond(edge, edge * ratio, bounds, log=True)


def wider_range(span: dict[str, Any], end: End, bounds: Sequence[Bounds]) -> dict[str, Any] | None:
    """None where the parameter's own bounds leave no room."""
    low, high, sign = span["low"], span["high"], 1 if end == "high" else -1
    if span.get("log"):
        factor = 2 if isinstance(low, int) else _MOST_TIMES if high >= 100 * low else 3
        further = _beyond(span[end], span[end] * factor**sign, bounds, log=True)
    elif "step" not in span:
        further = _beyond(span[end], span[end] + sign * (high - low) / 2, bounds, log=False)
    else:
        return next(_wider_steps(span, end, bounds), None)
    return None if further is None else span | {end: further}


def steps_in(span: dict[str, Any]) -> int:
    return int((span["high"] - span["low"]) / span["step"] + 1e-9)


def _wider_steps(span: dict[str, Any], end: End, bounds: Sequence[Bounds]) -> Iterator[Any]:
    """By whole steps, or else by a part of one, which then becomes the step."""
    low, step, steps = span["low"], span["step"], steps_in(span)
    edge, sign = (low + steps * step, 1) if end == "high" else (low, -1)
    for power in range(int(math.log2(max(1, steps / 2))), -3, -1):
        further, finer = edge + sign * step * 2**power, step * 2 ** min(0, power)
        if isinstance(step, int) and finer % 1:
            return
        further = int(further) if isinstance(step, int) else _rounded(further, 12, step)
        if _allowed(further, bounds):
            yield span | {end: further, "step": type(step)(finer)}


def _beyond(edge: float, goal: float, bounds: Sequence[Bounds], *, log: bool) -> float | None:
    """An allowed number on the way from `edge` to `goal`, as near to the goal as it may be."""
    tries = [edge * (goal / edge) ** s if log else edge + (goal - edge) * s for s in _SHARES]
    if isinstance(edge, int):
        unit = math.lcm(*(int(each.multiple_of or 1) or 1 for each in bounds))
        tries = [unit * round(number / unit) for number in tries]
    else:
        ends = (end for each in bounds for end in (each.minimum, each.maximum) if end is not None)
        tries[1:1] = (end for end in ends if min(edge, goal) <= end <= max(edge, goal))
        tries = [_rounded(number, 3, edge) for number in tries]
    named = (n for each in bounds for n in each.only or () if not isinstance(n, str))
    tries += sorted(map(type(edge), named), key=lambda number: abs(number - edge))
    further = (number for number in tries if (number - edge) * (goal - edge) > 0)
    return next((number for number in further if _allowed(number, bounds)), None)


def _rounded(number: float, digits: int, scale: float) -> float:
    """Without it, 0.3 less three steps of 0.1 would be below 0."""
    return 0.0 if abs(number) < 1e-12 * abs(scale) else float(f"{number:.{digits}g}")


def _allowed(number: float, bounds: Sequence[Bounds]) -> bool:
    return all(each.allow(number) for each in bounds)

"""The forms that a parameter's entry in a space can take."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from models.settings import Value
from search.space.document import BadValueError, Key
from search.space.fields import Fields
from search.space.values import means_none, read_mapping

_RANGE_KEYS = ("low", "high", "log", "step")
_MOST_STEPS = 10**9


@dataclass(frozen=True)
class Choice:
    """One of several values, or a fixed one."""

    values: Sequence[Value]

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def draw(self, rng: random.Random) -> Value:
        return rng.choice(self.values)

    def to_plain(self) -> Any:
        return self.values[0] if len(self.values) == 1 else list(self.values)


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. A range of whole numbers always has a step."""

    low: float
    high: float
    log: bool
    step: float | None

    @property
    def size(self) -> float:
        if self.step is None:
            return math.inf
        return math.floor((self.high - self.low) / self.step + 1e-9) + 1

    def nth(self, index: int) -> float:
        number = self.low + index * (self.step or 0)
        # Without the rounding, 0.1 * 3 would be another configuration than 0.3.
        return number if isinstance(number, int) else float(f"{number:.12g}")

    def snap(self, number: float) -> float:
        if self.step is None:
            return min(max(number, self.low), self.high)
        return self.nth(min(round((number - self.low) / self.step), int(self.size) - 1))

    def position(self, number: float) -> float:
        """How far along the range a number is, from 0 to 1."""
        low, high, at = map(math.log if self.log else float, (self.low, self.high, number))
        return (at - low) / (high - low) if high > low else 0

    def __contains__(self, value: Value) -> bool:
        if isinstance(value, str):
            return False
        return self.low <= value <= self.high and self.snap(value) == value

    def draw(self, rng: random.Random) -> Value:
        if self.log:
            return self.snap(math.exp(rng.uniform(math.log(self.low), math.log(self.high))))
        if self.step is None:
            return rng.uniform(self.low, self.high)
        return self.nth(rng.randrange(int(self.size)))

    def to_plain(self) -> Any:
        plain = {key: getattr(self, key) for key in _RANGE_KEYS}
        return {key: value for key, value in plain.items() if value or key in ("low", "high")}


@dataclass(frozen=True)
class SameAs:
    other: str

    def to_plain(self) -> Any:
        return {"same_as": self.other}


@dataclass(frozen=True)
class By:
    """A separate entry for each value of another parameter."""

    other: str
    branches: dict[Value, "Dimension"]

    def to_plain(self) -> Any:
        return {"by": self.other} | {str(v): d.to_plain() for v, d in self.branches.items()}


@dataclass(frozen=True)
class When:
    """An entry that holds only while other parameters have given values; else the default."""

    conditions: dict[str, Choice]
    then: "Dimension"

    def to_plain(self) -> Any:
        plain = self.then.to_plain()
        when = {name: allowed.to_plain() for name, allowed in self.conditions.items()}
        return (plain if isinstance(plain, dict) else {"values": plain}) | {"when": when}


Leaf = Choice | Range
Dimension = Leaf | SameAs | By | When


def read_dimension(fields: Fields, name: str, raw: Any, key: Key) -> Dimension:
    if not isinstance(raw, dict):
        return read_choice(partial(fields.read, name), raw, key)
    if "when" in raw:
        rest = {form: value for form, value in raw.items() if form != "when"}
        conditions = _read_conditions(fields, raw["when"], (*key, "when"))
        if "architecture" in conditions:
            fields = fields.under(conditions["architecture"].values)
        return When(conditions, read_dimension(fields, name, rest, key))
    if "by" in raw:
        return _read_by(fields, name, raw, key)
    read_mapping(raw, ("values", *_RANGE_KEYS, "same_as", "by", "when"), key)
    if set(raw) == {"values"}:
        return read_choice(partial(fields.read, name), raw["values"], (*key, "values"))
    if set(raw) == {"same_as"}:
        return SameAs(_read_name(fields, raw["same_as"], key))
    if {"low", "high"} <= set(raw) <= set(_RANGE_KEYS):
        return _read_range(fields, name, raw, key)
    raise BadValueError(key, "give just one of `values`, `same_as`, `by`, or `low` with `high`.")


def read_choice(read: Callable[[Any, Key], Value], raw: Any, key: Key) -> Choice:
    if not isinstance(raw, list):
        return Choice([read(raw, key)])
    if not raw:
        raise BadValueError(key, "the list of choices is empty. Give at least one value.")
    return Choice(list(dict.fromkeys(read(item, (*key, index)) for index, item in enumerate(raw))))


def _read_name(fields: Fields, raw: Any, key: Key) -> str:
    fields.read_names({str(raw): None}, key)
    return str(raw)


def _read_conditions(fields: Fields, raw: Any, key: Key) -> dict[str, Choice]:
    return {
        name: read_choice(partial(fields.read_for_any, name), allowed, (*key, name))
        for name, allowed in fields.read_names(raw, key).items()
    }


def _read_by(fields: Fields, name: str, raw: dict[str, Any], key: Key) -> By:
    other = _read_name(fields, raw["by"], key)
    branches: dict[Value, Dimension] = {}
    for label, entry in raw.items():
        if label != "by":
            value = fields.read_for_any(other, None if label == "null" else label, (*key, label))
            if value in branches:
                raise BadValueError((*key, label), f"{value} has two entries. Keep one.")
            within = fields.under([value]) if other == "architecture" else fields
            branches[value] = read_dimension(within, name, entry, (*key, label))
    return By(other, branches)


def _read_range(fields: Fields, name: str, raw: dict[str, Any], key: Key) -> Leaf:
    if not fields.takes_numbers(name):
        raise BadValueError(key, "a range needs a number. List the choices, as in [a, b].")
    low, high = (fields.read(name, raw[end], (*key, end)) for end in ("low", "high"))
    if isinstance(low, str) or isinstance(high, str) or low > high:
        raise BadValueError(key, f"low ({low}) and high ({high}) must be numbers, low first.")
    log = str(raw.get("log")).lower() in ("true", "yes", "on")
    if not log and not means_none(raw.get("log")):
        raise BadValueError((*key, "log"), "must be true or false.")
    step = 1 if isinstance(low, int) else None
    if "step" in raw:
        step = fields.read(name, raw["step"], (*key, "step"))  # type: ignore[assignment]
        if isinstance(step, str) or step == 0 or (log and not (step == 1 and isinstance(low, int))):
            raise BadValueError((*key, "step"), "must be above 0, and cannot go with `log`.")
    if step and high - low > _MOST_STEPS * step:
        raise BadValueError(
            (*key, "step") if "step" in raw else key,
            f"this range has over {_MOST_STEPS:,} steps. Narrow it, or give it a larger `step`.",
        )
    if log and low == 0:
        raise BadValueError(key, "a log range cannot start at 0. Start it at 1e-6, say.")
    span = Range(low, high, log, step)
    return Choice([low]) if low == high or span.size == 1 else span

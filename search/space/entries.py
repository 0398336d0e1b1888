"""Reading a parameter's entry, as it was typed in a space, into a `Distribution`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from models.settings import Value
from search.record.distributions import (
    RANGE_KEYS,
    By,
    Choice,
    Conditions,
    Distribution,
    Leaf,
    Range,
    SameAs,
    When,
)
from search.space.document import BadValueError, Key
from search.space.fields import Fields
from search.space.foreign import in_our_form
from search.space.values import means_none, read_mapping

_MOST_STEPS = 10**9


def read_distribution(fields: Fields, name: str, raw: Any, key: Key) -> Distribution:
    """The distribution of the parameter `name`, with each value checked against its field."""
    if not (isinstance(raw, str) and fields.takes_any_text(name)):
        raw = in_our_form(raw, key)
    if not isinstance(raw, dict):
        return read_choice(partial(fields.read, name), raw, key)
    if "when" in raw:
        rest = {form: value for form, value in raw.items() if form != "when"}
        conditions = _read_conditions(fields, raw["when"], (*key, "when"))
        if architectures := dict(conditions).get("architecture"):
            fields = fields.under(architectures.values)
        return When(conditions, read_distribution(fields, name, rest, key))
    if "by" in raw:
        return _read_by(fields, name, raw, key)
    read_mapping(raw, ("values", *RANGE_KEYS, "same_as", "by", "when"), key)
    if set(raw) == {"values"}:
        return read_choice(partial(fields.read, name), raw["values"], (*key, "values"))
    if set(raw) == {"same_as"}:
        return SameAs(_read_name(fields, raw["same_as"], key))
    if {"low", "high"} <= set(raw) <= set(RANGE_KEYS):
        return _read_range(fields, name, raw, key)
    raise BadValueError(key, "give just one of `values`, `same_as`, `by`, or `low` with `high`.")


def read_choice(read: Callable[[Any, Key], Value], raw: Any, key: Key) -> Choice:
    """One value or a list of them, each converted by `read`. Repeats are dropped."""
    if not isinstance(raw, list):
        return Choice((read(raw, key),))
    if not raw:
        raise BadValueError(key, "the list of choices is empty. Give at least one value.")
    return Choice(tuple(dict.fromkeys(read(item, (*key, index)) for index, item in enumerate(raw))))


def _read_name(fields: Fields, raw: Any, key: Key) -> str:
    fields.read_names({str(raw): None}, key)
    return str(raw)


def _read_conditions(fields: Fields, raw: Any, key: Key) -> Conditions:
    return tuple(
        (name, read_choice(partial(fields.read_for_any, name), allowed, (*key, name)))
        for name, allowed in fields.read_names(raw, key).items()
    )


def _read_by(fields: Fields, name: str, raw: dict[str, Any], key: Key) -> By:
    other = _read_name(fields, raw["by"], key)
    branches: dict[Value, Distribution] = {}
    for label, entry in raw.items():
        if label != "by":
            value = fields.read_for_any(other, None if label == "null" else label, (*key, label))
            if value in branches:
                raise BadValueError((*key, label), f"{value} has two entries. Keep one.")
            within = fields.under([value]) if other == "architecture" else fields
            branches[value] = read_distribution(within, name, entry, (*key, label))
    return By(other, branches)


def _read_range(fields: Fields, name: str, raw: dict[str, Any], key: Key) -> Leaf:
    """A range, or a fixed value if the range holds only one."""
    if not fields.takes_numbers(name):
        raise BadValueError(key, "a range needs a number. List the choices, as in [a, b].")
    low, high = (fields.read(name, raw[end], (*key, end)) for end in ("low", "high"))
    if isinstance(low, str) or isinstance(high, str) or low > high:
        raise BadValueError(key, f"low ({low}) and high ({high}) must be numbers, low first.")
    log = str(raw.get("log")).lower() in ("true", "yes", "on")
    if not log and not means_none(raw.get("log")):
        raise BadValueError((*key, "log"), "must be true or false.")
    is_whole = isinstance(low, int) and isinstance(high, int)
    step = 1 if is_whole else None
    if "step" in raw:
        step = fields.read(name, raw["step"], (*key, "step"))  # type: ignore[assignment]
        if isinstance(step, str) or step == 0 or (log and not (step == 1 and is_whole)):
            raise BadValueError((*key, "step"), "must be above 0, and cannot go with `log`.")
    if any(isinstance(number, float) for number in (low, high, step)):
        low, high = float(low), float(high)  # A length in epochs is an int wherever it is whole.
    if step and high - low > _MOST_STEPS * step:
        raise BadValueError(
            (*key, "step") if "step" in raw else key,
            f"this range has over {_MOST_STEPS:,} steps. Narrow it, or give it a larger `step`.",
        )
    if log and low == 0:
        raise BadValueError(key, "a log range cannot start at 0. Start it at 1e-6, say.")
    span = Range(low, high, log, step)
    return Choice((fields.read(name, low, key),)) if low == high or span.size == 1 else span

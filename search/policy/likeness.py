"""How alike two configurations are: the Gaussian process's kernel over a space."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.settings import Value
from search.space.dimensions import Choice, Leaf
from search.space.parameter_space import ParameterSpace, value_for

Array = NDArray[Any]
Place = dict[str, float]
"""By label: a number's position from 0 to 1, or a category's index. Only choices in effect."""

_UNLISTED, _NO_EFFECT = -1, -2  # as categories
_LENGTH_SCALE = 0.25
_INTERACTIONS = 0.3
WITH_ITSELF = 1 + _INTERACTIONS


class Likeness:
    def __init__(self, parameters: ParameterSpace) -> None:
        self._parameters = parameters
        self._is_ordered: dict[str, bool] = {}

    def place(self, values: Mapping[str, Value]) -> Place:
        """`values` may be those of another space, and lie outside this one."""
        place = {}
        for label, leaf in self._parameters.leaves_behind(values).items():
            if label not in self._is_ordered:
                self._is_ordered[label] = _is_ordered(leaf)
            if (position := _position(value_for(label, values), leaf)) is not None:
                place[label] = position
        return place

    def between(self, these: Sequence[Place], those: Sequence[Place]) -> Array:
        """Mostly the sum of each parameter's own effect, which few trials can already tell."""
        labels = sorted(self._is_ordered)
        # Single precision halves the time, and its errors are far below the process's noise.
        alike, apart = np.zeros((2, len(these), len(those)), dtype=np.float32)
        for label in labels:
            left, right = (
                np.array([place.get(label, math.nan) for place in places], dtype=np.float32)
                for places in (these, those)
            )
            distance = _distance(left, right, self._is_ordered[label])
            alike += np.exp(-distance)
            apart += distance
        if not labels:
            return np.full((len(these), len(those)), WITH_ITSELF)
        likeness = alike / len(labels) + _INTERACTIONS * np.exp(-apart / len(labels))
        return np.asarray(likeness, dtype=np.float64)


def _distance(left: Array, right: Array, is_ordered: bool) -> Array:
    """Having no effect is one more category. For a number it also lies mid-range."""
    if not is_ordered:
        left, right = (np.where(np.isnan(side), _NO_EFFECT, side) for side in (left, right))
        return np.asarray(np.not_equal.outer(left, right), dtype=np.float32)
    only_one = np.not_equal.outer(np.isnan(left), np.isnan(right))
    left, right = (np.where(np.isnan(side), 0.5, side) / _LENGTH_SCALE for side in (left, right))
    return np.asarray(np.subtract.outer(left, right) ** 2 + only_one)


def _is_ordered(leaf: Leaf) -> bool:
    if not isinstance(leaf, Choice):
        return True
    return len(leaf.values) > 2 and all(map(_is_number, leaf.values))


def _position(value: Value | None, leaf: Leaf) -> float | None:
    if value is None:
        return None
    if not isinstance(leaf, Choice):
        if not _is_number(value):
            return None
        return 0 if leaf.log and float(value) <= 0 else leaf.position(float(value))
    if not (_is_number(value) and all(map(_is_number, leaf.values))):
        return leaf.values.index(value) if value in leaf else _UNLISTED
    numbers = sorted(map(float, leaf.values))
    if value in leaf:
        return numbers.index(float(value)) / (len(numbers) - 1)
    position = float(np.interp(float(value), numbers, np.linspace(0, 1, len(numbers))))
    return position if _is_ordered(leaf) else round(position)


def _is_number(value: Value) -> bool:
    return type(value) in (int, float)

"""A table of curves as a search space, whose configurations are its rows."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.curve_table import Curve, CurveTable
from models.settings import Value
from search.record.distributions import Choice, Leaf
from search.space import Space
from search.space.loading import load_space
from search.space.parameters import Chooser, Config, Narrower, ParameterSpace

# What the portfolio reads of a configuration, whether or not the space varies it.
_READ = ("hidden_size", "optimizer", "lr_scheduler")


class Rows(ParameterSpace):
    """A space whose only configurations are a table's rows.

    A proposal that is no row becomes the nearest untried row. Unlike the product's spaces, this
    one remembers what was tried, so each search needs a new one.
    """

    def __init__(self, table: CurveTable) -> None:
        self._table, self._leaves = table, table.leaves
        self._configs = [self._config(row, curve) for row, curve in enumerate(table.curves)]
        self._positions = np.array([self._position(config.choices) for config in self._configs])
        self._tried = np.zeros(len(self._configs), dtype=bool)

    def __repr__(self) -> str:
        return f"Rows({len(self._configs)})"

    @property
    def names(self) -> list[str]:
        return ["architecture", "max_epochs"]

    def take(self, parameters: Mapping[str, Value]) -> Curve:
        """The curve of a configuration, which from now on counts as tried."""
        self._tried[row := int(parameters["row"])] = True
        return self._table.curves[row]

    def config(self, choose: Chooser) -> Config:
        wanted = self._position({name: choose(name, leaf) for name, leaf in self._leaves.items()})
        # Categories are whole numbers, at least 1 apart. A parameter that a row lacks adds no gap.
        gaps = np.minimum(np.abs(self._positions - wanted), 1)  # [rows, parameters]
        distance = np.square(np.fmax(gaps, 0)).sum(axis=1)
        is_tried = self._tried.astype(float)
        if (exact := distance == 0).any():
            return self._configs[int(np.where(exact, is_tried, math.inf).argmin())]
        return self._configs[int((distance + is_tried * (len(self._leaves) + 1)).argmin())]

    def refusal(self, config: Config) -> None:
        """Every row has been trained."""

    def leaves_behind(self, values: Mapping[str, Value]) -> dict[str, Leaf]:
        return {name: leaf for name, leaf in self._leaves.items() if name in values}

    def grid(self, narrow: Narrower = lambda _, leaf: leaf) -> Iterator[Config]:
        return iter(self._configs)

    def count(self) -> float:
        return len(self._configs)

    def varying(self) -> list[str]:
        return list(self._leaves)

    def choices_and_bounds(self, name: str) -> list[Value]:
        values = ((config.choices | config.parameters).get(name, "") for config in self._configs)
        return list(dict.fromkeys(values))

    def _config(self, row: int, curve: Curve) -> Config:
        """A table's parameters may be anything, so most are kept as choices only."""
        given, length = curve.parameters, self._table.length_of(curve)
        read = {name: given[name] for name in _READ if name in given}
        choices = {name: value for name, value in given.items() if name in self._leaves}
        return Config({"architecture": "merge", "max_epochs": length, "row": row, **read}, choices)

    def _position(self, choices: Mapping[str, Value]) -> list[float]:
        return [
            _position(choices[name], leaf) if name in choices else math.nan
            for name, leaf in self._leaves.items()
        ]


def settings(table: CurveTable, overrides: Sequence[str] = ()) -> Space:
    """The product's defaults, for a search that may try every row. `Rows` are its parameters."""
    with tempfile.TemporaryDirectory() as scratch:
        text = f"trials: {len(table.curves)}\nparameters: {{}}"
        (path := Path(scratch, "space.yaml")).write_text(text)
        return replace(load_space(path, overrides), parameters=Rows(table))


def _position(value: Value, leaf: Leaf) -> float:
    if not isinstance(leaf, Choice):
        return leaf.position(float(value))
    if all(type(other) in (int, float) for other in leaf.values):
        return sorted(leaf.values).index(value) / (len(leaf.values) - 1)
    return leaf.values.index(value)

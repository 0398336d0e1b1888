"""Recorded learning curves, and the space that they fill. record_curves.py shows the format."""

import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from models.settings import Value
from search.space import Space
from search.space.document import to_yaml
from search.space.identity import identity
from search.space.loading import load_space

_TOP_SHARE = 0.02


@dataclass(frozen=True)
class Curve:
    parameters: dict[str, Value]
    epochs: list[dict[str, float]]
    """Each has `seconds`, `loss`, and the greedy `score`."""
    decodings: list[dict[str, float]]
    """Each option's `seconds` and `score`, on the kept epoch."""

    @property
    def score(self) -> float:
        return max(option["score"] for option in self.decodings)

    @property
    def decoding_seconds(self) -> float:
        return sum(option["seconds"] for option in self.decodings)

    @property
    def seconds(self) -> float:
        return sum(epoch["seconds"] for epoch in self.epochs) + self.decoding_seconds


@dataclass(frozen=True)
class CurveTable:
    curves: list[Curve]

    @classmethod
    def read(cls, path: Path) -> "CurveTable":
        return cls([Curve(**json.loads(line)) for line in path.read_text().splitlines()])

    @cached_property
    def target(self) -> float:
        """The lowest score among the top 2%."""
        scores = sorted((curve.score for curve in self.curves), reverse=True)
        return scores[math.ceil(_TOP_SHARE * len(scores)) - 1]

    @cached_property
    def choices(self) -> dict[str, list[Value]]:
        """Each parameter's values, without the sizes that just follow `hidden_size`."""
        rows = [curve.parameters for curve in self.curves]
        found = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            given = [row for row in rows if name in row]
            if not (
                name.endswith("embedding_size") and all(r[name] == r["hidden_size"] for r in given)
            ):
                found[name] = list(dict.fromkeys(row[name] for row in given))
        return found

    @cached_property
    def _by_identity(self) -> dict[str, Curve]:
        return {identity(curve.parameters): curve for curve in self.curves}

    def __getitem__(self, parameters: Mapping[str, Any]) -> Curve:
        return self._by_identity[identity(parameters)]

    def halves(self) -> tuple["CurveTable", "CurveTable"]:
        """Split by the first parameter that has two values, so that each half is still a grid."""
        name, values = next((n, v) for n, v in self.choices.items() if len(v) == 2)
        one, other = ([c for c in self.curves if c.parameters[name] == value] for value in values)
        return CurveTable(one), CurveTable(other)

    def space(self, overrides: Sequence[str] = ()) -> Space:
        content = {"trials": len(self.curves), "finalists": "none", "parameters": self.choices}
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "space.yaml")).write_text(to_yaml(content))
            space = load_space(path, overrides)
        if space.parameters.count() != len(self.curves):
            raise SystemExit("The table must hold every combination of its parameters' values.")
        return space

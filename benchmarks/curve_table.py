"""Recorded learning curves. docs/performance.md has the two formats."""

import gzip
import json
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from statistics import fmean, median
from typing import Any

from models.settings import Value
from search.record.distributions import Choice, Leaf, Range

_TOP_SHARE = 0.02
_MOST_REGRET = 2


@dataclass(frozen=True)
class Curve:
    """A higher score is better."""

    parameters: dict[str, Value]
    epochs: list[dict[str, float]]
    """Each has `seconds`, the greedy `score`, and perhaps `loss`."""
    decodings: list[dict[str, float]]
    """Each option's `seconds` and `score`, on the kept epoch."""
    seconds_to_diverge: float | None = None
    """The cost of one more epoch, in which the training failed."""

    @classmethod
    def of(
        cls,
        parameters: dict[str, Any],
        epochs: list[dict[str, Any]],
        decodings: list[dict[str, Any]],
        sign: int = 1,
    ) -> "Curve":
        scored = list(takewhile(lambda epoch: epoch["score"] is not None, epochs))
        return cls(
            {name: _as_value(value) for name, value in parameters.items()},
            [epoch | {"score": sign * epoch["score"]} for epoch in scored],
            [option | {"score": sign * option["score"]} for option in decodings],
            epochs[len(scored)]["seconds"] if len(scored) < len(epochs) else None,
        )

    @cached_property
    def score(self) -> float:
        return max((entry["score"] for entry in self.decodings or self.epochs), default=-math.inf)

    def cut_to(self, length: float) -> "Curve":
        """What a shortened schedule is known to reach: no gain from its decay or its decodings."""
        if (epochs := max(1, int(length))) >= len(self.epochs):
            return self
        best = {"score": max(epoch["score"] for epoch in self.epochs[:epochs])}
        return Curve(
            self.parameters, self.epochs[:epochs], [each | best for each in self.decodings]
        )

    def slowed(self, factor: float) -> "Curve":
        epochs, decodings = (
            [entry | {"seconds": factor * entry["seconds"]} for entry in entries]
            for entries in (self.epochs, self.decodings)
        )
        diverging = self.seconds_to_diverge and factor * self.seconds_to_diverge
        return Curve(self.parameters, epochs, decodings, diverging)

    @property
    def closing_seconds(self) -> float:
        """Spent after the last of `epochs`."""
        return self.seconds_to_diverge or sum(option["seconds"] for option in self.decodings)

    @cached_property
    def seconds(self) -> float:
        return sum(epoch["seconds"] for epoch in self.epochs) + self.closing_seconds


@dataclass(frozen=True)
class CurveTable:
    curves: list[Curve]
    stated_space: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Without one, each parameter is a choice among the values that the curves have."""

    @classmethod
    def read(cls, path: Path) -> "CurveTable":
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            if ".jsonl" in path.suffixes:
                return cls([Curve.of(**json.loads(line)) for line in file])
            content = json.load(file)
        sign = {"max": 1, "min": -1}[content["direction"]]
        curves = [
            Curve.of(row["parameters"], _epochs_of(row), row.get("decodings") or [], sign)
            for row in content["curves"]
        ]
        return cls(curves, content["space"])

    @cached_property
    def target(self) -> float:
        """The lowest score among the top 2%."""
        scores = sorted((curve.score for curve in self.curves), reverse=True)
        return scores[math.ceil(_TOP_SHARE * len(scores)) - 1]

    @cached_property
    def leaves(self) -> dict[str, Leaf]:
        """The parameters that vary, without the sizes that just follow `hidden_size`."""
        rows, found = [curve.parameters for curve in self.curves], {}
        for name in self.stated_space or dict.fromkeys(name for row in rows for name in row):
            given = [row for row in rows if name in row]
            values = list(dict.fromkeys(row[name] for row in given))
            follows = all(row[name] == row.get("hidden_size") for row in given)
            if len(values) > 1 and not (name.endswith("embedding_size") and follows):
                found[name] = _leaf(self.stated_space.get(name, {}), values)
        return found

    def regret(self, score: float) -> float:
        """0 for the best complete score and 1 for the median, up to 2."""
        scores = [curve.score for curve in self.curves]
        best, typical = max(scores), median(scores)
        return min(_MOST_REGRET, max(0, best - score) / (best - typical or math.ulp(0)))

    def lasting(self, seconds: float) -> "CurveTable":
        """The table with all times scaled, so that a mean training takes this long."""
        factor = seconds / fmean(curve.seconds for curve in self.curves)
        return replace(self, curves=[curve.slowed(factor) for curve in self.curves])

    def length_of(self, curve: Curve) -> int:
        """The epochs that were planned. Early stopping cannot be known beforehand."""
        planned = curve.parameters.get("max_epochs", self._longest)
        return max(len(curve.epochs), planned if isinstance(planned, int) else self._longest)

    def halves(self) -> tuple["CurveTable", "CurveTable"]:
        """Split by the first parameter that has two values, so that each half is still a grid."""
        for name, leaf in self.leaves.items():
            if isinstance(leaf, Choice) and len(leaf.values) == 2:
                one = [c for c in self.curves if c.parameters.get(name) == leaf.values[0]]
                other = [c for c in self.curves if c.parameters.get(name) != leaf.values[0]]
                return CurveTable(one, self.stated_space), CurveTable(other, self.stated_space)
        raise SystemExit("This table has no halves, since no parameter has just two values.")

    @cached_property
    def _longest(self) -> int:
        return max(len(curve.epochs) for curve in self.curves)


def _epochs_of(row: dict[str, Any]) -> list[dict[str, Any]]:
    names = [name for name in ("seconds", "score", "loss") if row.get(name)]
    columns = zip(*(row[name] for name in names), strict=False)
    return [dict(zip(names, values, strict=True)) for values in columns]


def _as_value(value: Any) -> Value:
    return value if isinstance(value, str | int | float) else json.dumps(value)


def _leaf(stated: dict[str, Any], values: list[Any]) -> Leaf:
    if "low" not in stated:
        return Choice(values)
    low, high = min(stated["low"], *values), max(stated["high"], *values)
    if all(isinstance(number, int) for number in (low, high, *values)):
        return Range(low, high, stated.get("log", False), step=1)
    return Range(float(low), float(high), stated.get("log", False), step=None)

"""Choosing configurations with Optuna's TPE, never the same one twice."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from models.settings import Value
from search.policy.tpe import Tpe
from search.record.ledger import Ledger
from search.space import Space
from search.space.dimensions import Choice, Leaf
from search.space.parameter_space import Point

_DRAWS = 50
_CANDIDATES_FOR_A_START = 30
_PARTS_OF_A_RANGE = 3

_Region = frozenset[tuple[str, Value]]


class Sampler:
    """Proposes points in the light of `ledger`, which the caller keeps up to date."""

    def __init__(self, space: Space, seed: int, ledger: Ledger) -> None:
        self._parameters, self._plan, self._ledger = space.parameters, space.plan, ledger
        # A continued run needs new random numbers, or it would draw its first trials again.
        self._rng = random.Random(f"{seed}/{len(ledger)}")
        self._tpe = Tpe(space.parameters, ledger, self._rng)
        self._starts = (
            space.parameters.draw_matching(wanted, random.Random(f"{seed}/start {index}"))
            for index, wanted in enumerate(space.start_with)
        )
        self._grid = space.parameters.grid()
        tried = (Point(record.start.parameters, record.start.choices) for record in ledger)
        self._seen = {point.identity: point for point in tried}

    def propose(self) -> Point | None:
        """A configuration that was never tried, or None if none is left."""
        # Drawing without repeats until none is left walks a grid in shuffled order. Optuna's own
        # GridSampler knows no conditional parameters, and none of its samplers avoids repeats.
        offers = chain(self._starts, self._promising(), self._draws(), self._grid)
        for point in offers:
            if point and point.identity not in self._seen:
                self._seen[point.identity] = point
                return point
        return None

    def _promising(self) -> Iterator[Point]:
        if self._plan.sampler != "tpe":
            return
        if sum(bool(record.reports) for record in self._ledger) < self._plan.startup_trials:
            yield from self._far_from_the_rest()
            return
        yield (favourite := self._tpe.suggest())
        # TPE often suggests a point that was tried. Its neighbours differ from it in one choice.
        for _ in range(_DRAWS if favourite.choices else 0):
            kept = dict(favourite.choices)
            del kept[self._rng.choice(list(kept))]
            yield self._parameters.point(partial(self._kept_or_drawn, kept))

    def _kept_or_drawn(self, kept: dict[str, Value], label: str, leaf: Leaf) -> Value:
        return kept[label] if label in kept else leaf.draw(self._rng)

    def _far_from_the_rest(self) -> list[Point]:
        """Random points, most novel first, so that a few trials cover every value."""
        taken = list(map(self._region, self._seen.values()))

        def likeness(point: Point) -> float:
            region = self._region(point)
            # Divide by the number of active choices, or small configurations would always look
            # novel.
            return sum((len(region & other) / (len(region) or 1)) ** 2 for other in taken)

        return sorted(islice(self._draws(), _CANDIDATES_FOR_A_START), key=likeness)

    def _region(self, point: Point) -> _Region:
        """The point's choices, with a range's value replaced by the part that it lies in."""
        return frozenset(
            (label, _coarse(point.choices[label], leaf))
            for label, leaf in self._parameters.leaves_behind(point.choices).items()
        )

    def _draws(self) -> Iterator[Point]:
        return (self._parameters.draw(self._rng) for _ in range(_DRAWS))


def _coarse(value: Value, leaf: Leaf) -> Value:
    if isinstance(leaf, Choice):
        return value
    return min(int(_PARTS_OF_A_RANGE * leaf.position(float(value))), _PARTS_OF_A_RANGE - 1)

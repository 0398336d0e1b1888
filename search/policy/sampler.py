"""Choosing configurations with Optuna's TPE, never the same one twice."""

import random
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from models.settings import Value
from search.policy.tpe import Tpe
from search.record.ledger import Ledger
from search.space import Space
from search.space.dimensions import Choice, Leaf
from search.space.parameter_space import Point

_DRAWS = 50
_NEIGHBOURS = 10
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
        self._starts = [
            space.parameters.draw_matching(wanted, random.Random(f"{seed}/start {index}"))
            for index, wanted in enumerate(space.start_with)
        ]
        # Numbers of their own, so that the order of `propose` does not depend on them.
        self._candidates_rng = random.Random(f"{seed}/{len(ledger)} candidates")
        self._grid = space.parameters.grid()
        self._seen: dict[str, Point] = {}
        self._trials_seen = 0
        self._proposal: Point | None = None
        self._candidates: list[Point] = []

    def has_listed_start(self) -> bool:
        """Whether one of `start_with` is still to be tried."""
        self._catch_up()
        return any(point and point.identity not in self._seen for point in self._starts)

    def propose(self) -> Point | None:
        """An untried configuration, or None if none is left. It holds until a trial starts."""
        self._catch_up()
        if self._proposal is None:
            # Drawing without repeats until none is left walks a grid in shuffled order. Optuna's
            # GridSampler knows no conditional parameters, and none of its samplers avoids repeats.
            offers = chain(self._starts, self._promising(), self._draws(self._rng))
            self._proposal = next(self._untried(offers), None) or self._next_of_grid()
        return self._proposal

    def candidates(self) -> list[Point]:
        """The proposal, and then other untried configurations to weigh against it."""
        if (proposal := self.propose()) and not self._candidates:
            rng = self._candidates_rng
            near = islice(self._neighbours(proposal, rng), _NEIGHBOURS)
            offers = self._untried(chain([proposal], near, self._draws(rng)))
            self._candidates = list({point.identity: point for point in offers}.values())
        return self._candidates

    def _catch_up(self) -> None:
        for record in islice(self._ledger, self._trials_seen, None):
            point = Point(record.start.parameters, record.start.choices)
            self._seen[point.identity] = point
            self._proposal, self._candidates = None, []
        self._trials_seen = len(self._ledger)

    def _untried(self, points: Iterable[Point | None]) -> Iterator[Point]:
        return (point for point in points if point and point.identity not in self._seen)

    def _next_of_grid(self) -> Point | None:
        if point := next(self._untried(self._grid), None):
            self._grid = chain([point], self._grid)  # Another candidate may be taken in its place.
        return point

    def _promising(self) -> Iterator[Point]:
        if self._plan.sampler != "tpe":
            return
        if sum(bool(record.reports) for record in self._ledger) < self._plan.startup_trials:
            yield from self._far_from_the_rest()
            return
        yield (favourite := self._tpe.suggest())
        yield from self._neighbours(favourite, self._rng)  # TPE often suggests a tried point.

    def _neighbours(self, point: Point, rng: random.Random) -> Iterator[Point]:
        """Points that differ from it in one choice."""
        for _ in range(_DRAWS if point.choices else 0):
            kept = dict(point.choices)
            del kept[rng.choice(list(kept))]
            yield self._parameters.point(partial(_kept_or_drawn, kept, rng))

    def _far_from_the_rest(self) -> list[Point]:
        """Random points, most novel first, so that a few trials cover every value."""
        taken = list(map(self._region, self._seen.values()))

        def likeness(point: Point) -> float:
            region = self._region(point)
            # Divide by the number of active choices, or small configurations would always look
            # novel.
            return sum((len(region & other) / (len(region) or 1)) ** 2 for other in taken)

        return sorted(islice(self._draws(self._rng), _CANDIDATES_FOR_A_START), key=likeness)

    def _region(self, point: Point) -> _Region:
        """The point's choices, with a range's value replaced by the part that it lies in."""
        return frozenset(
            (label, _coarse(point.choices[label], leaf))
            for label, leaf in self._parameters.leaves_behind(point.choices).items()
        )

    def _draws(self, rng: random.Random) -> Iterator[Point]:
        return (self._parameters.draw(rng) for _ in range(_DRAWS))


def _kept_or_drawn(kept: dict[str, Value], rng: random.Random, label: str, leaf: Leaf) -> Value:
    return kept[label] if label in kept else leaf.draw(rng)


def _coarse(value: Value, leaf: Leaf) -> Value:
    if isinstance(leaf, Choice):
        return value
    return min(int(_PARTS_OF_A_RANGE * leaf.position(float(value))), _PARTS_OF_A_RANGE - 1)

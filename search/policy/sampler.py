"""Choosing configurations with Optuna's TPE, only allowed ones, and none twice."""

import logging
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

log = logging.getLogger(__name__)

_DRAWS = 50
_NEIGHBOURS = 10
_CANDIDATES_FOR_A_START = 30
_PARTS_OF_A_RANGE = 3
# How hard an allowed configuration is looked for. The workers may be waiting meanwhile.
_TIMINGS, _SWEEPS = 12, 10
_TIMINGS_BEFORE_GIVING_UP, _MOST_KEPT_OUT_IN_A_ROW = 200, 20_000

_Region = frozenset[tuple[str, Value]]


class Sampler:
    """Proposes points in the light of `ledger`, which the caller keeps up to date."""

    def __init__(self, space: Space, seed: int, ledger: Ledger) -> None:
        self._parameters, self._plan, self._ledger = space.parameters, space.plan, ledger
        # A continued run needs new random numbers, or it would draw its first trials again.
        self._rng = random.Random(f"{seed}/{len(ledger)}")
        self._tpe = Tpe(space.parameters, ledger, self._rng)
        self._gate = space.gate
        self._starts = [
            self._start(wanted, random.Random(f"{seed}/start {index}"))
            for index, wanted in enumerate([] if space.trains_whole_grid else space.start_with)
        ]
        # Numbers of their own, so that the order of `propose` does not depend on them.
        self._candidates_rng = random.Random(f"{seed}/{len(ledger)} candidates")
        self._grid = space.parameters.grid()
        self._seen: dict[str, Point] = {}
        self._trials_seen = 0
        self._proposal: Point | None = None
        self._is_used_up = False
        self._candidates: list[Point] = []

    def has_listed_start(self) -> bool:
        """Whether one of `start_with` is still to be tried."""
        self._catch_up()
        return any(point and point.identity not in self._seen for point in self._starts)

    def propose(self) -> Point | None:
        """An allowed, untried configuration, or None. It holds until a trial starts."""
        self._catch_up()
        if self._proposal is None and not self._is_used_up:
            # Drawing without repeats until none is left walks a grid in shuffled order. Optuna's
            # GridSampler knows no conditional parameters, and none of its samplers avoids repeats.
            offers = chain(self._starts, self._promising(), self._draws(self._rng))
            self._proposal = (
                self._first_allowed(offers)
                or self._first_allowed(self._wandering())
                or self._next_of_grid()
            )
            self._is_used_up = self._proposal is None
        return self._proposal

    def candidates(self) -> list[Point]:
        """The proposal, and then other untried configurations to weigh against it.

        Those are not yet timed, so the gate has the last word on whichever is chosen.
        """
        if (proposal := self.propose()) and not self._candidates:
            rng = self._candidates_rng
            near = islice(self._neighbours(proposal, rng), _NEIGHBOURS)
            offers = self._untried(chain([proposal], near, self._draws(rng)))
            distinct = {point.identity: point for point in offers}.values()
            self._candidates = list(filter(self._gate.may_admit, distinct))
        return self._candidates

    def _catch_up(self) -> None:
        for record in islice(self._ledger, self._trials_seen, None):
            point = Point(record.start.parameters, record.start.choices)
            self._seen[point.identity] = point
            self._proposal, self._candidates = None, []
        self._trials_seen = len(self._ledger)

    def _untried(self, points: Iterable[Point | None]) -> Iterator[Point]:
        return (point for point in points if point and point.identity not in self._seen)

    def _first_allowed(self, points: Iterable[Point | None]) -> Point | None:
        return next(filter(self._gate.sparing(_TIMINGS), self._untried(points)), None)

    def _start(self, wanted: dict[str, Value], rng: random.Random) -> Point | None:
        """What it leaves open is drawn again, until the whole is allowed."""
        gate, draw = self._gate, partial(self._parameters.draw_matching, wanted, rng)
        if (first := draw()) is None or gate.admits(first):
            return first
        others = filter(gate.may_admit, filter(None, (draw() for _ in range(_DRAWS))))
        if (point := next(filter(gate.sparing(_TIMINGS), others), None)) is None:
            shown = " ".join(f"{name}={value}" for name, value in wanted.items())
            reason = gate.kept_out[first.identity].reason
            log.warning("The starting point %s is kept out: %s.", shown, reason)
        return point

    def _wandering(self) -> Iterator[Point]:
        """Where random points are rarely allowed: from one that is, redraw choice after choice."""
        gate = self._gate
        if not gate.kept_out:
            return
        known = list(filter(gate.may_admit, self._seen.values()))
        point, admits = self._rng.choice(known) if known else gate.example, gate.sparing(_TIMINGS)
        for _ in range(_SWEEPS):
            if point is None:
                return
            for label in self._rng.sample(list(point.choices), len(point.choices)):
                step = self._redrawn(point, label, self._rng)
                point = step if admits(step) else point
            yield point

    def _next_of_grid(self) -> Point | None:
        untried = islice(self._untried(self._grid), _MOST_KEPT_OUT_IN_A_ROW)
        point = next(filter(self._gate.sparing(_TIMINGS_BEFORE_GIVING_UP), untried), None)
        if point:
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
            yield self._redrawn(point, rng.choice(list(point.choices)), rng)

    def _redrawn(self, point: Point, label: str, rng: random.Random) -> Point:
        kept = {other: value for other, value in point.choices.items() if other != label}
        return self._parameters.point(partial(_kept_or_drawn, kept, rng))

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

"""Putting a space's `limits` into force on its data, and refusing a space that nothing fits."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from data.errors import InputError
from data.stores import Stores
from search.record.folder import RunFolder
from search.record.journal import by_parameter, whole_lines
from search.record.kept_out import KeptOut, describe_causes
from search.record.ledger import Ledger
from search.space import Space
from search.space.gauge import Gauge, shapes_network
from search.space.parameter_space import Point
from search.space.sizing import specs_on

log = logging.getLogger(__name__)

# How much is done before a search begins. A timing takes about as long as 50 sizings.
_MOST_POINTS, _MOST_SIZINGS, _MOST_TIMINGS = 10_000, 2_000, 40
_DRAWS = 200
# Another timing may come out this much slower.
_MARGIN = 1.25


def within_limits(
    space: Space,
    data: Stores | tuple[int, int],
    run: Path | None = None,
    *,
    is_in_place: bool = True,
) -> Space:
    """The space with a gauge for `data`. Unless its `run` has begun, something must fit."""
    space = replace(space, gauge=Gauge(specs_on(data), space.decodings, is_in_place=is_in_place))
    if not (run and whole_lines(RunFolder(run).journal)):
        require_a_fit(space)
    return space


def require_a_fit(space: Space) -> None:
    gate, gauge = space.gate, space.gauge
    untimed: dict[Hashable, Point] = {}
    objections = []
    for point in _likely_to_fit(space):
        if objection := gate.objection(point, timing=False):
            objections.append(objection)
        elif gauge and gauge.is_in_place and gate.needs_timing(point):
            untimed.setdefault(gauge.network(point.parameters), point)
            if len(untimed) >= _DRAWS:
                break
        else:
            gate.example = point
            return
    for point in _smallest_first(gauge, untimed.values())[:_MOST_TIMINGS] if gauge else []:
        if not (objection := gate.objection(point, timing=True)):
            gate.example = point
            return
        objections.append(objection)
    raise InputError(_nothing_fits(space, objections))


def take_up_record(space: Space, folder: RunFolder, ledger: Ledger) -> None:
    """Have the run's own figures stand, and what is kept out go to its folder."""
    if space.gauge:
        for record in ledger.trainings:
            space.gauge.recall(record.start.parameters, record.footprint)
    space.gate.keep_record_in(folder.kept_out)


def settle_the_field(space: Space) -> None:
    """Judge what can be judged before the search, so that it knows how many trials it has."""
    gate, known = space.gate, len(space.gate.kept_out)
    if not judge_all(space, _MOST_POINTS) and space.trains_whole_grid:
        list(islice(filter(gate.admits, space.parameters.distinct_points()), space.planned))
    if len(gate.kept_out) > known:
        causes = describe_causes(gate.kept_out.values())
        log.info("Of the %s configurations, these are kept out: %s.", f"{space.count:,.0f}", causes)


def judge_all(space: Space, most_points: int) -> bool:
    """Put every configuration to the gate, and say so, unless that would take too long."""
    gate, gauge = space.gate, space.gauge
    if space.count > most_points:
        return False
    points = list(space.parameters.distinct_points())
    if gauge and space.limits.any:
        valid = [point for point in points if not space.parameters.refusal(point)]
        networks = {gauge.network(point.parameters): point for point in valid}.values()
        if len(networks) > _MOST_SIZINGS or sum(map(gate.needs_timing, networks)) > _MOST_TIMINGS:
            return False
    for point in points:
        gate.admits(point)
    return True


def _likely_to_fit(space: Space) -> Iterator[Point]:
    rng, parameters = random.Random(0), space.parameters
    draws = (parameters.draw(rng) for _ in range(_DRAWS))
    few = parameters.distinct_points() if space.count <= _MOST_POINTS else iter(())
    return chain(islice(parameters.corners(smallest=True), _MOST_SIZINGS), draws, few)


def _smallest_first(gauge: Gauge, points: Iterable[Point]) -> list[Point]:
    """Each architecture's smallest first, since one may be slow at any size. Then by size."""
    by_size = sorted(points, key=lambda p: gauge.footprint(p.parameters).parameter_count or 0)
    smallest = {point.parameters["architecture"]: point for point in reversed(by_size)}
    return sorted(by_size, key=lambda point: point not in smallest.values())


def _nothing_fits(space: Space, objections: list[KeptOut]) -> str:
    """It tells of those that came closest: the too slow are at least small enough."""
    is_one = space.count == 1
    opening = f"{space.path} is not" if is_one else f"No configuration of {space.path} is"
    by_cause = defaultdict(list)
    for entry in objections:
        by_cause[entry.cause].append(entry)
    if slow := by_cause.get("latency_ms"):
        best = min(slow, key=lambda entry: entry.footprint.latency_ms or 0)
        enough = math.ceil(_MARGIN * (best.footprint.latency_ms or 0))
        assert space.gauge
        return (
            f"{opening} within its limits. {'It' if is_one else 'The fastest that was found'}"
            f"{_named(best)} takes {best.reason}. That is for one photo on one core "
            f"({space.gauge.decoding}). Raise the limit, as in --set limits.latency_ms={enough}, "
            "or allow smaller sizes or a cheaper decoding."
        )
    if large := by_cause.get("parameter_count"):
        best = min(large, key=lambda entry: entry.footprint.parameter_count or 0)
        return (
            f"{opening} within its limits. {'It' if is_one else 'The smallest that was found'}"
            f"{_named(best)} has {best.reason}. Raise the limit, as in --set "
            f"limits.parameter_count={best.footprint.parameter_count}, or allow smaller sizes."
        )
    if faulty := by_cause.get("unmeasured"):
        return (
            f"{opening} known to be within its limits, since the network cannot be measured on "
            f"this CPU ({faulty[0].reason}). Mend that, or go without them: --set limits=none."
        )
    return (
        f"{opening} allowed by its architecture: {objections[0].reason}. "
        "Change those values, or add others."
    )


def _named(entry: KeptOut) -> str:
    """The choices that shape its network."""
    chosen = by_parameter(entry.choices)
    shown = [f"{name}={value}" for name, value in chosen.items() if shapes_network(name)]
    return f" ({' '.join(shown)})" if shown else ""

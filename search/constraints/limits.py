"""Putting a space's `limits` into force on its data, and refusing a space that nothing fits."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from data.errors import InputError
from data.store.stores import Stores
from models.network import ModelSpec
from search.constraints.checker import Constraints
from search.constraints.profiler import ModelProfiler, shapes_network, training_bytes
from search.record.folder import RunFolder
from search.record.journal import by_parameter, whole_lines
from search.record.rejected import RejectedConfig, describe_causes
from search.space import Space
from search.space.parameters import Config

log = logging.getLogger(__name__)

# How much is done before a search begins. A timing takes about as long as 50 sizings.
_MOST_CONFIGS, _MOST_SIZINGS, _MOST_TIMINGS = 10_000, 2_000, 40
_DRAWS = 200
# Another timing may come out this much slower.
_MARGIN = 1.25


def constraints_on(
    space: Space,
    data: Stores | tuple[int, int],
    run: Path | None = None,
    *,
    is_on_driver: bool = True,
) -> Constraints:
    """The space's constraints on `data`. Unless its `run` has begun, something must meet them.

    Their `space` is the one to search, since it knows which configurations act alike on `data`.
    """
    space = space.on(data if isinstance(data, Stores) else None)
    profiler = ModelProfiler(data, space.decodings, is_on_driver=is_on_driver)
    constraints = Constraints(space, profiler)
    if not (run and whole_lines(RunFolder(run).journal)):
        require_a_fit(constraints)
    return constraints


def require_a_fit(constraints: Constraints) -> None:
    """Find one allowed configuration, smallest first, or raise an error that names the closest."""
    profiler = constraints.profiler
    untimed: dict[Hashable, Config] = {}
    violations = []
    for config in _likely_to_fit(constraints.space):
        if violation := constraints.violation(config, timed=False):
            violations.append(violation)
        elif profiler and profiler.is_on_driver and constraints.needs_timing(config):
            untimed.setdefault(profiler.network(config.parameters), config)
            if len(untimed) >= _DRAWS:
                break
        else:
            constraints.example = config
            return
    for config in _smallest_first(profiler, untimed.values())[:_MOST_TIMINGS] if profiler else []:
        if not (violation := constraints.violation(config, timed=True)):
            constraints.example = config
            return
        violations.append(violation)
    raise InputError(_nothing_fits(constraints, violations))


def check_in_advance(constraints: Constraints) -> None:
    """Check what is quick to check before a search, so that it knows how many trials it has."""
    space, known = constraints.space, len(constraints.rejected)
    if not check_all(constraints, _MOST_CONFIGS) and space.trains_whole_grid:
        allowed = filter(constraints.allows, space.parameters.distinct_configs())
        list(islice(allowed, constraints.planned))
    if len(constraints.rejected) > known:
        causes = describe_causes(constraints.rejected.values())
        log.info("Of the %s configurations, these are kept out: %s.", f"{space.count:,.0f}", causes)


def check_all(constraints: Constraints, most_configs: int) -> bool:
    """Check every configuration. Returns False, having checked none, if that would take long."""
    space, profiler = constraints.space, constraints.profiler
    if space.count > most_configs:
        return False
    configs = list(space.parameters.distinct_configs())
    if profiler and space.limits.any:
        valid = [config for config in configs if not space.parameters.refusal(config)]
        networks = {profiler.network(config.parameters): config for config in valid}.values()
        is_many = len(networks) > _MOST_SIZINGS
        if is_many or sum(map(constraints.needs_timing, networks)) > _MOST_TIMINGS:
            return False
    for config in configs:
        constraints.allows(config)
    return True


def largest_model(constraints: Constraints) -> ModelSpec | None:
    """The allowed model that needs the most memory, or None if no network can be built.

    It is looked for among the space's corners. Where one is not allowed, random draws stand in.
    """
    parameters, profiler, rng = constraints.space.parameters, constraints.profiler, random.Random(0)
    assert profiler
    corners = list(parameters.corners())
    if len(configs := list(filter(constraints.may_allow, corners))) < len(corners):
        configs += filter(constraints.may_allow, (parameters.draw(rng) for _ in range(_DRAWS)))
    configs += [constraints.example] if constraints.example else []
    built = (c for c in configs if profiler.profile(c.parameters).parameter_count is not None)
    return max((profiler.spec(c.parameters) for c in built), key=training_bytes, default=None)


def _likely_to_fit(space: Space) -> Iterator[Config]:
    rng, parameters = random.Random(0), space.parameters
    draws = (parameters.draw(rng) for _ in range(_DRAWS))
    few = parameters.distinct_configs() if space.count <= _MOST_CONFIGS else iter(())
    return chain(islice(parameters.corners(smallest=True), _MOST_SIZINGS), draws, few)


def _smallest_first(profiler: ModelProfiler, configs: Iterable[Config]) -> list[Config]:
    """Each architecture's smallest first, since one may be slow at any size. Then by size."""
    by_size = sorted(configs, key=lambda c: profiler.profile(c.parameters).parameter_count or 0)
    smallest = {config.parameters["architecture"]: config for config in reversed(by_size)}
    return sorted(by_size, key=lambda config: config not in smallest.values())


def _nothing_fits(constraints: Constraints, violations: list[RejectedConfig]) -> str:
    """The error's text. A configuration that is only too slow is closer than one too large."""
    space, profiler = constraints.space, constraints.profiler
    is_one = space.count == 1
    opening = f"{space.path} is not" if is_one else f"No configuration of {space.path} is"
    by_cause = defaultdict(list)
    for entry in violations:
        by_cause[entry.cause].append(entry)
    if slow := by_cause.get("latency_ms"):
        best = min(slow, key=lambda entry: entry.footprint.latency_ms or 0)
        enough = math.ceil(_MARGIN * (best.footprint.latency_ms or 0))
        assert profiler
        return (
            f"{opening} within its limits. {'It' if is_one else 'The fastest that was found'}"
            f"{_named(best)} takes {best.reason}. That is for one photo on one core "
            f"({profiler.decoding}). Raise the limit, as in --set limits.latency_ms={enough}, "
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
        f"{opening} allowed by its architecture: {violations[0].reason}. "
        "Change those values, or add others."
    )


def _named(entry: RejectedConfig) -> str:
    """The choices that shape its network, in brackets."""
    chosen = by_parameter(entry.choices)
    shown = [f"{name}={value}" for name, value in chosen.items() if shapes_network(name)]
    return f" ({' '.join(shown)})" if shown else ""

"""`--dry-run`: the resolved space, and how much work and memory it holds."""

import math
import random
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from data.catalog import FEATURE_SIZE, PUBLIC_SETS, PublicSet, is_unprepared, open_data
from data.errors import counted
from data.stores import Stores
from search.api.named_stores import check_absent_sets
from search.cluster.resources import Limits
from search.record.kept_out import describe_causes
from search.report.console import note, pairs, say
from search.space import Space
from search.space.document import to_yaml
from search.space.fit import check_fit
from search.space.limits import judge_all, within_limits
from search.space.loading import as_run_began, with_room_for
from search.space.sizing import largest_model, parameter_count, training_bytes

_MOST_TO_JUDGE = 50_000
_DRAWS, _DRAWS_IF_TIMED = 400, 40
_SHAPE = ("architecture", "cell", "layers", "hidden_size", "embedding_size")


def dry_run(space: Space, out: Path | None = None, limits: Limits | None = None) -> dict[str, Any]:
    """With the `limits` of a search, its time is estimated too."""
    check_absent_sets(space)
    sources, flag = space.sources, space.data_flag
    absent = next(filter(is_unprepared, sources.values()), "")
    public = PUBLIC_SETS.get(absent, PUBLIC_SETS["coco2014"])
    assumed = FEATURE_SIZE, public.vocabulary_size
    stores = None if absent else Stores({label: open_data(s) for label, s in sources.items()})
    space = with_room_for(space, stores) if stores else space
    space = as_run_began(space, out) if out else space
    if stores:
        check_fit(space, stores)
    space = within_limits(space, stores or assumed)
    allowed = _how_many_are_allowed(space)
    largest = largest_model(space, stores or assumed)
    plain = replace(space, data=flag if isinstance(flag, str) else space.data).to_plain()
    say(to_yaml(plain).rstrip())
    note(allowed)
    in_use = space.parameters.fields.in_use[largest.parameters.architecture]
    shape = pairs(largest.parameters.model_dump(include=in_use.keys() & _SHAPE))
    note(
        f"Largest model: {parameter_count(largest):,} parameters ({shape}), "
        f"about {training_bytes(largest) / 1e6:,.0f} MB of memory in training."
    )
    basis = f"{largest.feature_size:,} features and {largest.vocabulary_size:,} tokens"
    origin = f"assumed for {absent}" if absent else f"as in {sources[largest.parameters.features]}"
    note(f"That is with {basis}, {origin}.")
    if limits:
        _estimate(space, stores or public, limits)
    return plain


def _estimate(space: Space, data: Stores | PublicSet, limits: Limits) -> None:
    from search.estimate.material import Material, standing_in_for
    from search.estimate.total import describe, estimate

    note("Timing a few steps.")
    opened = nullcontext(Material.of(data)) if isinstance(data, Stores) else standing_in_for(data)
    with opened as material:
        note("\n".join(describe(estimate(space, material, limits), limits.seconds)))
    if material.stands_in:
        note("- the data is downloaded and prepared; random words and features stood in for it")
        if space.objective.is_own:
            note("- your metric takes no time, since it is only timed on real data")


def _how_many_are_allowed(space: Space) -> str:
    gate, is_exact = space.gate, judge_all(space, _MOST_TO_JUDGE)
    count = space.count - len(gate.kept_out)
    trainings = counted(int(count), "distinct training") if count < math.inf else None
    options = counted(len(space.decodings), "decoding option")
    lines = [f"{trainings or 'Too many distinct trainings to count'}, each scored under {options}."]
    if is_exact and gate.kept_out:
        causes = describe_causes(gate.kept_out.values())
        lines.append(f"Kept out, and not counted: {len(gate.kept_out):,}. Of those, {causes}.")
    elif not is_exact:
        rng, draws = random.Random(0), _DRAWS_IF_TIMED if space.limits.latency_ms else _DRAWS
        points = (space.parameters.draw(rng) for _ in range(draws))
        if refused := [gate.kept_out[p.identity] for p in points if not gate.admits(p)]:
            lines.append(
                f"About {len(refused) / draws:.0%} of them will be kept out: of {draws} random "
                f"ones, {describe_causes(refused)}."
            )
    return "\n".join(lines)

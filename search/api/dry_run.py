"""`--dry-run`: the resolved space, and how much work and memory it holds."""

import math
import random
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from data.errors import counted
from data.prepare.catalog import FEATURE_SIZE, PUBLIC_SETS, PublicSet, is_unprepared
from data.store.stores import Stores
from search.api.stores import check_absent_sets, open_for
from search.cluster.resources import RunOptions
from search.console.output import note, pairs, say
from search.constraints.checker import Constraints
from search.constraints.data_checks import check_fit
from search.constraints.limits import check_all, constraints_on, largest_model
from search.constraints.profiler import parameter_count, training_bytes
from search.record.rejected import describe_causes
from search.space import Space
from search.space.auto import auto_entries
from search.space.document import to_yaml
from search.space.fitting import Compute
from search.space.loading import fit_space
from search.space.sections import AUTO

_MOST_TO_CHECK = 50_000
_DRAWS, _DRAWS_IF_TIMED = 400, 40
_SHAPE = ("architecture", "cell", "layers", "hidden_size", "embedding_size", "lora_rank")


def dry_run(
    space: Space,
    out: Path | None = None,
    compute: Compute | None = None,
    options: RunOptions | None = None,
) -> dict[str, Any]:
    """Print and return the resolved space. With a search's `options`, estimate its time too."""
    check_absent_sets(space)
    sources, flag = space.sources, space.data_flag
    absent = next(filter(is_unprepared, sources.values()), "")
    public = PUBLIC_SETS.get(absent, PUBLIC_SETS["coco2014"])
    assumed = FEATURE_SIZE, public.vocabulary_size
    stores = None if absent else Stores({n: open_for(out, n, s) for n, s in sources.items()})
    space = fit_space(space, stores, out, compute or Compute())
    if stores:
        check_fit(space, stores, out)
    constraints = constraints_on(space, stores or assumed)
    allowed = _how_many_are_allowed(constraints)
    plain = replace(space, data=flag if isinstance(flag, str) else space.data).to_plain()
    if absent:  # Only the captions can say what each `auto` stands for.
        typed = space.document.content
        for section, name in (entries := auto_entries(typed)):
            plain[section][name] = AUTO
        plain["start_with"] = typed.get("start_with", []) if entries else plain["start_with"]
        plain["decoding"]["max_length"] = space.decoding["max_length"].to_plain()
    say(to_yaml(plain).rstrip())
    note(allowed)
    note(_how_large(constraints, absent))
    if options:
        _estimate(constraints, stores or public, options)
    return plain


def _how_large(constraints: Constraints, absent_set: str) -> str:
    """A sentence on the largest allowed model, and one on the data that its size assumes."""
    space, profiler, example = constraints.space, constraints.profiler, constraints.example
    if (largest := largest_model(constraints)) is None:
        fault = profiler and example and profiler.fault(example.parameters)
        return f"The models' size is unknown, since none could be built ({fault})."
    chosen = largest.parameters
    in_use = space.parameters.fields.in_use[chosen.architecture]
    shape = pairs(chosen.model_dump(include=in_use.keys() & _SHAPE))
    source = space.sources[chosen.features]
    origin = f"assumed for {absent_set}" if absent_set else f"as in {source}"
    return (
        f"Largest model: {parameter_count(largest):,} parameters ({shape}), "
        f"about {training_bytes(largest) / 1e6:,.0f} MB of memory in training.\n"
        f"That is with {largest.feature_size:,} features and {largest.vocabulary_size:,} tokens, "
        f"{origin}."
    )


def _estimate(constraints: Constraints, data: Stores | PublicSet, options: RunOptions) -> None:
    from search.estimate.timing import TimingData, standing_in_for
    from search.estimate.total import describe, estimate

    note("Timing a few steps.")
    opened = nullcontext(TimingData.of(data)) if isinstance(data, Stores) else standing_in_for(data)
    with opened as timing_data:
        note("\n".join(describe(estimate(constraints, timing_data, options), options.seconds)))
    if timing_data.stands_in:
        note("- the data is downloaded and prepared; random words and features stood in for it")
        if constraints.space.objective.is_custom:
            note("- your metric takes no time, since it is only timed on real data")


def _how_many_are_allowed(constraints: Constraints) -> str:
    """The number of trainings, and of rejected ones: exact if that is quick, and else sampled."""
    space, is_exact = constraints.space, check_all(constraints, _MOST_TO_CHECK)
    count, rejected = constraints.remaining, constraints.rejected
    too_many = "Too many distinct trainings to count"
    trainings = counted(int(count), "distinct training") if count < math.inf else too_many
    lines = [f"{trainings}, each scored under {counted(len(space.decodings), 'decoding option')}."]
    if is_exact and rejected:
        causes = describe_causes(rejected.values())
        lines.append(f"Kept out, and not counted: {len(rejected):,}. Of those, {causes}.")
    elif not is_exact:
        rng, draws = random.Random(0), _DRAWS_IF_TIMED if space.limits.latency_ms else _DRAWS
        configs = (space.parameters.draw(rng) for _ in range(draws))
        if refused := [rejected[c.identity] for c in configs if not constraints.allows(c)]:
            lines.append(
                f"About {len(refused) / draws:.0%} of them will be kept out: of {draws} random "
                f"ones, {describe_causes(refused)}."
            )
    return "\n".join(lines)

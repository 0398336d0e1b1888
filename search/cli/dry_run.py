"""`--dry-run`: the resolved space, and how much work and memory it holds."""

import math
from dataclasses import replace
from pathlib import Path

from data.catalog import PUBLIC_SETS, is_unprepared, open_data
from data.errors import counted
from search.report.console import note, pairs, say
from search.space import Space
from search.space.data import named_data
from search.space.document import to_yaml
from search.space.loading import as_run_began, with_room_for
from search.space.sizing import largest_model, parameter_count, training_bytes

_DEFAULT_FEATURE_SIZE = 2048
_SHAPE = ("architecture", "cell", "layers", "hidden_size", "embedding_size")


def dry_run(space: Space, flag: str | None, out: Path | None = None) -> None:
    data = named_data(flag, space.data, space.path.parent)
    assumed = _DEFAULT_FEATURE_SIZE, PUBLIC_SETS.get(data, PUBLIC_SETS["coco2014"]).vocabulary_size
    store = None if is_unprepared(data) else open_data(data)
    space = with_room_for(space, store) if store else space
    space = as_run_began(space, out) if out else space
    largest = largest_model(space, store or assumed)
    say(to_yaml(replace(space, data=flag or space.data).to_plain()).rstrip())
    count = space.parameters.count()
    trainings = counted(int(count), "distinct training") if count < math.inf else None
    options = counted(len(space.decodings), "decoding option")
    note(f"{trainings or 'Too many distinct trainings to count'}, each scored under {options}.")
    shape = pairs(largest.parameters.model_dump(include=set(_SHAPE)))
    note(
        f"Largest model: {parameter_count(largest):,} parameters ({shape}), "
        f"about {training_bytes(largest) / 1e6:,.0f} MB of memory in training."
    )
    basis = f"{largest.feature_size:,} features and {largest.vocabulary_size:,} tokens"
    note(f"That is with {basis}, {'assumed for' if is_unprepared(data) else 'as in'} {data}.")

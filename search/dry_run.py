"""`--dry-run`: the resolved space, and how much work and memory it holds."""

import math
from dataclasses import replace
from functools import cache

import torch

from data.catalog import PUBLIC_SETS, is_unprepared, open_data
from data.errors import counted
from data.vocabulary import Vocabulary
from models.architectures import find_architecture
from models.captioner import ModelSpec
from models.settings import Parameters
from search.console import note, pairs, say
from search.data_choice import named_data
from search.space import Space
from search.space.document import to_yaml

_DEFAULT_FEATURE_SIZE = 2048
_WORDS_PER_CAPTION = 16
_SHAPE = ("architecture", "cell", "layers", "hidden_size", "embedding_size")


def dry_run(space: Space, flag: str | None) -> None:
    data = named_data(flag, space.data, space.path.parent)
    largest = _largest_model(space, data)
    say(to_yaml(replace(space, data=flag or space.data).to_plain()).rstrip())
    count = space.parameters.count()
    trainings = counted(int(count), "distinct training") if count < math.inf else None
    options = counted(len(space.decodings), "decoding option")
    note(f"{trainings or 'Distinct trainings without number'}, each scored under {options}.")
    shape = pairs(largest.parameters.model_dump(include=set(_SHAPE)))
    note(
        f"Largest model: {_parameter_count(largest):,} parameters ({shape}), "
        f"about {training_bytes(largest) / 1e6:,.0f} MB of memory in training."
    )
    basis = f"{largest.feature_size:,} features and {largest.vocabulary_size:,} tokens"
    note(f"That is with {basis}, {'assumed for' if is_unprepared(data) else 'as in'} {data}.")


def training_bytes(spec: ModelSpec) -> int:
    """An estimate, without the memory that Python and torch themselves take."""
    chosen = spec.parameters
    # Weights, gradients, the kept epoch's weights, and the optimizer's one or two averages.
    copies = 4 if chosen.optimizer == "sgd" else 5
    # Gates, states and their gradients in every layer; logits and theirs.
    per_word = 20 * chosen.hidden_size * chosen.layers + 2 * spec.vocabulary_size
    return 4 * (copies * _parameter_count(spec) + chosen.batch_size * _WORDS_PER_CAPTION * per_word)


def _largest_model(space: Space, data: str) -> ModelSpec:
    store = None if is_unprepared(data) else open_data(data)

    @cache
    def sizes(min_token_count: int) -> tuple[int, int]:
        if store is None:
            public = PUBLIC_SETS.get(data, PUBLIC_SETS["coco2014"])
            return _DEFAULT_FEATURE_SIZE, public.vocabulary_size
        return store.manifest.encoder.feature_size, Vocabulary.size_at(store, min_token_count)

    corners = (Parameters.model_validate(p.parameters) for p in space.parameters.corners())
    return max((ModelSpec(c, *sizes(c.min_token_count)) for c in corners), key=training_bytes)


@cache
def _parameter_count(spec: ModelSpec) -> int:
    with torch.device("meta"):  # Shapes only: nothing is allocated.
        return find_architecture(spec.parameters.architecture)(spec).parameter_count

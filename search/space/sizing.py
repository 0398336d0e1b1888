"""How large a space's models get, found without building them."""

from functools import cache

import torch

from data.store import Store
from data.vocabulary import Vocabulary
from models.architectures import find_architecture
from models.architectures.captioner import ModelSpec
from models.settings import Parameters
from search.space import Space

_WORDS_PER_CAPTION = 16


def largest_model(space: Space, data: Store | tuple[int, int]) -> ModelSpec:
    """`data` is the store, or else the numbers of features and of tokens to assume."""

    @cache
    def sizes(min_token_count: int) -> tuple[int, int]:
        if isinstance(data, tuple):
            return data
        return data.manifest.encoder.feature_size, Vocabulary.size_at(data, min_token_count)

    corners = (Parameters.model_validate(p.parameters) for p in space.parameters.corners())
    return max((ModelSpec(c, *sizes(c.min_token_count)) for c in corners), key=training_bytes)


def training_bytes(spec: ModelSpec) -> int:
    """An estimate, without the store, and without what Python and torch themselves take."""
    chosen = spec.parameters
    # Weights, gradients, the kept epoch's weights, and the optimizer's one or two averages.
    copies = 4 if chosen.optimizer == "sgd" else 5
    # Gates, states and their gradients in every layer; logits and theirs.
    per_word = 20 * chosen.hidden_size * chosen.layers + 2 * spec.vocabulary_size
    return 4 * (copies * parameter_count(spec) + chosen.batch_size * _WORDS_PER_CAPTION * per_word)


@cache
def parameter_count(spec: ModelSpec) -> int:
    try:
        with torch.device("meta"):  # Shapes only: nothing is allocated.
            return find_architecture(spec.parameters.architecture)(spec).parameter_count
    except Exception:  # A user's own architecture may fail here. Its trials will say why.
        return 0

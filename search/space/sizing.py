"""How large a space's models get, found without building them."""

import random
from collections.abc import Iterable
from functools import cache

import torch

from data.errors import InputError
from data.store import Store
from data.vocabulary import Vocabulary
from models.architectures import build_network, configure
from models.network import ModelSpec
from models.settings import Parameters
from search.space import Space
from search.space.parameter_space import ParameterSpace, Point

_WORDS_PER_CAPTION = 16
_DRAWS = 200


def largest_model(space: Space, data: Store | tuple[int, int]) -> ModelSpec:
    """`data` is the store, or else the numbers of features and of tokens to assume."""

    @cache
    def sizes(min_token_count: int) -> tuple[int, int]:
        if isinstance(data, tuple):
            return data
        return data.manifest.encoder.feature_size, Vocabulary.size_at(data, min_token_count)

    corners = _valid(space.parameters.corners(), space.parameters)
    return max((ModelSpec(c, *sizes(c.min_token_count)) for c in corners), key=training_bytes)


def _valid(points: Iterable[Point], parameters: ParameterSpace) -> list[Parameters]:
    """Those of `points` that their architecture's own validators allow, or else random ones."""
    rng, refusals = random.Random(0), []
    for candidates in (points, (parameters.draw(rng) for _ in range(_DRAWS))):
        valid = []
        for point in candidates:
            try:
                valid.append(configure(point.parameters))
            except InputError as refusal:
                refusals.append(refusal)
        if valid:
            return valid
    raise refusals[0]


def training_bytes(spec: ModelSpec) -> int:
    """An estimate, without the store, and without what Python and torch themselves take."""
    chosen, (weights, per_word) = spec.parameters, _sizes(spec)
    # Weights, gradients, the kept epoch's weights, and the optimizer's one or two averages.
    copies = 4 if chosen.optimizer == "sgd" else 5
    return 4 * (copies * weights + chosen.batch_size * _WORDS_PER_CAPTION * per_word)


def parameter_count(spec: ModelSpec) -> int:
    return _sizes(spec)[0]


@cache
def _sizes(spec: ModelSpec) -> tuple[int, int]:
    try:
        with torch.device("meta"):  # Shapes only: nothing is allocated.
            network = build_network(spec)
            return network.parameter_count, network.activations_per_word
    except Exception:  # A user's own architecture may fail here. Its trials will say why.
        return 0, 0

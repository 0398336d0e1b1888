"""How large a space's models get, found without building them."""

import random
from functools import cache

import torch

from data.store import Encoder
from data.stores import Stores
from data.vocabulary import Vocabulary
from models.architectures import build_network, configure, spec_for
from models.network import ModelSpec
from models.settings import Parameters
from models.training.self_critical import BATCH_FACTOR
from search.space import Space
from search.space.gauge import Specs

_WORDS_PER_CAPTION = 16
_DRAWS = 200


def specs_on(data: Stores | tuple[int, int]) -> Specs:
    """`data` is the stores, or else the numbers of features and of tokens to assume."""

    @cache
    def sizes(features: str, min_token_count: int) -> tuple[Encoder, int]:
        if isinstance(data, tuple):
            return Encoder(name=None, feature_size=data[0]), data[1]
        return data[features].manifest.encoder, Vocabulary.size_at(data[features], min_token_count)

    return lambda chosen: spec_for(chosen, *sizes(chosen.features, chosen.min_token_count))


def largest_model(space: Space, data: Stores | tuple[int, int]) -> ModelSpec:
    return max(map(specs_on(data), corners(space)), key=training_bytes)


def corners(space: Space) -> list[Parameters]:
    """Configurations among which is every variant of every architecture, at its largest.

    Where one of those is not allowed, random ones stand in.
    """
    every, gate, rng = list(space.parameters.corners()), space.gate, random.Random(0)
    if len(points := list(filter(gate.may_admit, every))) < len(every):
        points += filter(gate.may_admit, (space.parameters.draw(rng) for _ in range(_DRAWS)))
    if gate.example:
        points.append(gate.example)
    return [configure(point.parameters) for point in points]


def training_bytes(spec: ModelSpec) -> int:
    """An estimate, without the store, and without what Python and torch themselves take."""
    chosen, (weights, per_word) = spec.parameters, _sizes(spec)
    # Weights, gradients, the kept epoch's weights, and the optimizer's one or two averages.
    copies = 4 if chosen.optimizer == "sgd" else 5
    # A self-critical batch is larger, and keeps its logits.
    captions = chosen.batch_size * (2 * BATCH_FACTOR if chosen.self_critical_epochs else 1)
    return 4 * (copies * weights + captions * _WORDS_PER_CAPTION * per_word)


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

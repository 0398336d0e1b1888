"""Telling whether a network still computes what it did, by its answer to a fixed probe.

Hashes of its files cannot tell: they change with a comment, and miss data files and late imports.
The probe is four made-up images with a made-up caption each, read word by word as in decoding, and
then whole as in training. Stored answers depend on these inputs, so they must never change.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data.errors import is_cuda_error, is_out_of_memory
from data.store.grid import Grid
from data.store.vocabulary import BOS_ID, EOS_ID
from models.global_state import FULL_PRECISION, contained, running_network
from models.network import Images, Network, Words, send
from models.probe_answer import ProbeAnswer, root_mean_square

# Encoders' features differ in size and sign, and at the wrong ones a network's units saturate.
_SCALES, _ARE_POSITIVE = (1.0, 0.3, 0.03, 5.0), (True, True, False, False)
_MOST_STEPS = 32
_LOWEST_LOG_PROBABILITY = -30.0
_ROUNDING = 1e-4  # About a hundred times what two devices differ by in float32.
_TIMES_THE_NOISE = 4


def take_answer(network: Network, max_length: int) -> ProbeAnswer | None:
    """The network's answer, or None for one that fails on made-up inputs.

    It is asked again with other seeds and with features that differ by rounding, so that a network
    which is random or magnifies errors gets the tolerance that it needs.
    """
    steps = min(max_length, _MOST_STEPS)
    try:
        first, *others = (_ask(network, steps, repeat) for repeat in range(3))
    except Exception as error:  # The user's code can raise anything.
        if is_out_of_memory(error) or is_cuda_error(error):
            raise
        return None
    noise = max(root_mean_square(other - first) for other in others)
    tolerance = _ROUNDING * (1 + root_mean_square(first)) + _TIMES_THE_NOISE * noise
    return ProbeAnswer.of(steps, first, tolerance)


def gives_answer(network: Network, answer: ProbeAnswer) -> bool:
    """Whether the network answers as recorded. Whatever it raises is passed on."""
    return answer.is_met_by(_ask(network, answer.steps))


def _ask(network: Network, steps: int, repeat: int = 0) -> NDArray[np.float32]:
    """The log-probabilities at each position: of the end, the likeliest word and a mix of all."""
    rng = np.random.RandomState(0)  # Unlike a Generator's, its numbers are the same in any numpy.
    size, architecture = network.spec.vocabulary_size, network.spec.parameters.architecture
    ids = (size ** rng.uniform(size=(len(_SCALES), steps))).astype(np.int64)  # Mostly common words.
    ids[:, 0] = BOS_ID
    mixture = (rng.normal(size=size) / size**0.5).astype(np.float32)
    with running_network(architecture, seed=repeat), contained(FULL_PRECISION), torch.no_grad():
        images = _made_up_images(network, rng, repeat)
        logits = torch.cat([*_read(network.eval(), images, ids)]).cpu()
        scores = logits.log_softmax(1).nan_to_num().clamp(min=_LOWEST_LOG_PROBABILITY).numpy()
    centred = scores - scores.mean(axis=1, keepdims=True)
    return np.concatenate([scores[:, EOS_ID], scores.max(axis=1), centred @ mixture])


def _made_up_images(network: Network, rng: np.random.RandomState, repeat: int) -> Images:
    errors = np.random.RandomState(repeat)

    def features(*shape: int) -> NDArray[np.float32]:
        rows = zip(rng.normal(size=(len(_SCALES), *shape)), _SCALES, _ARE_POSITIVE, strict=True)
        exact = np.stack([scale * (abs(row) if positive else row) for row, scale, positive in rows])
        rounded = exact * errors.normal(1, _ROUNDING, exact.shape) if repeat else exact
        return rounded.astype(np.float32)

    vectors, grid = features(network.spec.feature_size), None
    if shape := network.spec.grid:
        counts = np.maximum(1, shape.patches - np.arange(len(vectors)))
        patches = features(shape.patches, shape.width).astype(np.float16)
        grid = Grid(patches, counts if shape.varies else None)
    return Images.of(vectors, grid, network.device)


def _read(network: Network, images: Images, ids: NDArray[np.int64]) -> Iterator[Tensor]:
    """The logits after `ids`, [captions, steps], of which later captions end sooner."""
    device, (captions, steps) = network.device, ids.shape
    sizes = [captions - step * captions // steps for step in range(steps)]
    state = network.look(network.as_features(images))
    for step, size in enumerate(sizes):
        if step:  # As in a beam search, the rows change places and some are dropped.
            rows = np.arange(sizes[step - 1])[::-1][:size]
            state = network.reorder_state(state, send(rows, device))
        logits, state = network.logits(Words.one_each(send(ids[:size, step], device)), state)
        yield logits.to(torch.float32, copy=True)
    rows = np.concatenate([np.arange(size) for size in sizes])
    packed = ids[rows, np.repeat(np.arange(steps), sizes)]
    words = Words(send(rows, device), sizes, send(packed, device))
    yield network.logits(words, network.look(network.as_features(images)))[0].float()

"""How long a network takes to caption one photo, found without training it."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data.grid import Grid
from data.vocabulary import EDGE
from models.architectures import build_network
from models.decoding import decode
from models.hardware import threads_restored
from models.network import ModelSpec, Network
from models.packing import State, Words
from models.settings import Decoding

_FEWEST_PASSES, _MOST_PASSES, _ENOUGH_SECONDS = 4, 20, 0.15
_LARGEST_WEIGHT = 0.02
_SCHEDULING = Path("/proc/thread-self/schedstat")


def latency_ms(spec: ModelSpec, how: Decoding) -> float:
    """From one photo's features to a caption of `max_length` words, on one core of this CPU.

    Each word counts with its fastest time in several passes, since on a busy machine no whole pass
    goes undisturbed.
    """
    with torch.random.fork_rng(devices=[]), threads_restored():
        torch.set_num_threads(1)
        network = build_network(spec)
        for weights in network.parameters():  # `fill_weights` may be slow, and read large files.
            if weights.is_floating_point():
                weights.detach().uniform_(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
        moments: list[float] = []
        write_full_captions(network, at_each_word=lambda: moments.append(own_seconds()))
        vector = np.ones((1, spec.feature_size), np.float32)
        shape = spec.grid
        grid = Grid(np.ones((1, shape.patches, shape.width), np.float16)) if shape else None
        passes: list[NDArray[np.float64]] = []
        while len(passes) < (_MOST_PASSES if np.sum(passes) < _ENOUGH_SECONDS else _FEWEST_PASSES):
            moments[:] = [own_seconds()]
            decode(network, vector, how, grid=grid)
            passes.append(np.diff([*moments, own_seconds()]))
    return round(1000 * float(np.min(passes, axis=0).sum()), 2)


def write_full_captions(network: Network, at_each_word: Callable[[], None] = lambda: None) -> None:
    """Spoil a network so that it never ends a caption, which an untrained one may do at once."""
    logits = network.logits

    def without_the_end(words: Words, state: State) -> tuple[Tensor, State]:
        at_each_word()
        scores, state = logits(words, state)
        scores[:, EDGE] = -math.inf
        return scores, state

    network.logits = without_the_end  # type: ignore[method-assign]


def own_seconds() -> float:
    """A clock that stands still while this thread waits for a core, where Linux tells of that."""
    with suppress(OSError), _SCHEDULING.open("rb", buffering=0) as file:
        while True:
            before, now, after = _queued(file), time.perf_counter(), _queued(file)
            if before == after:  # Else it has lost the core between the readings.
                return now - after / 1e9
    return time.perf_counter()


def _queued(scheduling: BinaryIO) -> int:
    """In nanoseconds."""
    return int(os.pread(scheduling.fileno(), 100, 0).split()[1])

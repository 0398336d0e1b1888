"""How fast a configuration trains and validates here, from a few timed steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np
import torch

from data.store import Store
from models.decoding import decode
from models.evaluation import mean_loss
from models.latency import own_seconds, write_full_captions
from models.settings import Decoding, Parameters
from models.training.batches import CaptionBatches
from models.training.loop import Training

_ENOUGH_SECONDS, _MOST_TIMES = 0.3, 9
_VALIDATION_CAPTIONS, _PHOTOS = 128, 64


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    setting_up: float
    learning: float
    """For each training caption."""
    loss: float
    """For each validation caption."""
    decoding: dict[int, float]
    """For each photo, by beam width."""


def time_pace(store: Store, parameters: Parameters, widths: Iterable[int], words: int) -> Pace:
    """`words` is the length of the captions that it would write once it is trained."""
    training, rng = Training(store, parameters), np.random.default_rng(0)
    network, size = training.network.train(), min(parameters.batch_size, len(training.captions))

    def step() -> None:
        batch = next(training.captions.batches(size, rng))
        (training.loss(batch) / len(batch.targets)).backward()
        training.optimizer.step()
        training.optimizer.zero_grad()

    step()  # The first one allocates the optimizer's averages, and finds its kernels.
    learning = usual_seconds(step) / size
    held_out = CaptionBatches(store, "val", training.vocabulary, network)
    held_out.keep_first(_VALIDATION_CAPTIONS)
    loss = usual_seconds(partial(mean_loss, network, held_out)) / len(held_out)
    write_full_captions(network)
    decoding = {}
    for width in widths:
        rows = store.rows("val")[: max(1, _PHOTOS // width)]
        grid, how = store.grid and store.grid[rows], Decoding(beam_width=width, max_length=words)
        writing = partial(decode, network, store.features[rows], how, grid=grid)
        decoding[width] = usual_seconds(writing) / len(rows)
    return Pace(usual_seconds(partial(Training, store, parameters), 1), learning, loss, decoding)


def usual_seconds(work: Callable[[], object], most_times: int = _MOST_TIMES) -> float:
    """The median of as many runs as fit into a moment."""
    times: list[float] = []
    while sum(times) < _ENOUGH_SECONDS and len(times) < most_times:
        started = own_seconds()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(own_seconds() - started)
    return median(times)

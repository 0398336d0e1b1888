"""Timing a configuration from a little of its work: its steps, its validation and its latency."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data.store.grid import Grid
from data.store.reader import Store
from data.store.vocabulary import EOS_ID
from models.architectures import build_network
from models.batches import CaptionBatches
from models.decoding import decode
from models.device.hardware import threads_restored
from models.evaluation import mean_loss
from models.metrics import score_captions
from models.metrics.cider import ArrayCider
from models.metrics.registry import CIDER
from models.network import ModelSpec, Network, State, Words
from models.settings import Decoding, Parameters
from models.training.epochs import backpropagate
from models.training.trainer import Trainer

_FEWEST_PASSES, _MOST_PASSES, _ENOUGH_LATENCY_SECONDS = 4, 20, 0.15
_LARGEST_WEIGHT = 0.02
_SCHEDULING = Path("/proc/thread-self/schedstat")
_ENOUGH_SECONDS, _MOST_TIMES = 0.3, 9
_VALIDATION_CAPTIONS, _PHOTOS = 128, 64
_TIMES_FEWER_WITH_A_BASE = 4
_WARM_UP_SECONDS, _TIMED_SECONDS = 0.3, 1.2
_FIRST_SAMPLE, _GROWTH, _ENOUGH_FOR_A_SAMPLE, _ENOUGH_FOR_THE_FIRST = 16, 4, 0.08, 0.5


@dataclass(frozen=True)
class StepTimes:
    """How many seconds each part of a training takes on this machine."""

    setting_up: float
    learning: float
    """For each training caption."""
    loss: float
    """For each validation caption."""
    decoding: dict[int, float]
    """For each photo, by beam width."""


def time_steps(
    store: Store, parameters: Parameters, widths: Iterable[int], words: int
) -> StepTimes:
    """Time a few training steps, the validation loss, and decoding at each beam width.

    `words` is the length of the captions that the network would write once it is trained.
    """
    trainer, rng = Trainer(store, parameters), np.random.default_rng(0)
    network, size = trainer.network.train(), min(parameters.batch_size, len(trainer.captions))

    def step() -> None:
        backpropagate(network, *next(trainer.captions.in_parts(size, rng)))
        trainer.optimizer.step()
        trainer.optimizer.zero_grad()

    step()  # The first one allocates the optimizer's averages, and finds its kernels.
    learning = usual_seconds(step) / size
    held_out = CaptionBatches(store, "val", trainer.vocabulary, network)
    fewer = _TIMES_FEWER_WITH_A_BASE if network.has_base else 1
    held_out.keep_first(_VALIDATION_CAPTIONS // fewer)
    loss = usual_seconds(partial(mean_loss, network, held_out)) / len(held_out)
    decoding = {}
    for width in widths:
        rows = store.rows("val")[: max(1, _PHOTOS // fewer // width)]
        grid, how = store.grid and store.grid[rows], Decoding(beam_width=width, max_length=words)
        writing = partial(decode, network, store.features[rows], how, grid=grid)
        with _writing_full_captions(network):
            decoding[width] = usual_seconds(writing) / len(rows)
    setting_up = usual_seconds(partial(Trainer, store, parameters), 1)
    return StepTimes(setting_up, learning, loss, decoding)


def time_first_steps(trainer: Trainer, last_step: int) -> float:
    """Train for a second or two, but not past `last_step`. Returns the seconds of an epoch's steps.

    The first steps allocate memory and find their kernels, so they count only if there are no more.
    """
    a_third = trainer.step + math.ceil((last_step - trainer.step) / 3)
    seconds = _seconds_per_step(trainer, a_third, _WARM_UP_SECONDS)
    if trainer.step < last_step:
        seconds = _seconds_per_step(trainer, last_step, _TIMED_SECONDS)
    return seconds * trainer.captions.batch_count(trainer.parameters.batch_size)


def time_validation(trainer: Trainer) -> float:
    """The seconds of one validation, from samples of the split. It changes no weight.

    A custom objective is left out, since it is only ever given a whole split.
    """
    network, store, objective = trainer.network, trainer.store, trainer.objective
    rows, held_out = store.rows("val"), CaptionBatches(store, "val", trainer.vocabulary, network)
    words = round(store.caption_lengths("val").mean()) + 1
    how = Decoding(max_length=min(words, trainer.greedy.max_length))

    def measure_loss(count: int) -> None:
        sample = copy(held_out)
        sample.keep_first(count)
        mean_loss(network, sample)

    def write(count: int) -> None:
        grid = store.grid[rows[:count]] if store.grid and network.spec.grid else None
        decode(network, store.features[rows[:count]], how, grid=grid)

    def score(count: int) -> None:
        references = [store.tokens.captions_of(row) for row in rows[:count].tolist()]
        captions = [each[0] for each in references]
        if objective == CIDER:
            ArrayCider(store.tokens, rows[:count]).mean(captions)
        else:
            score_captions(captions, references, [objective])

    with trainer.contained():
        seconds = _seconds_for_all(measure_loss, len(held_out))
        with _writing_full_captions(network):
            seconds += _seconds_for_all(write, len(rows))
    if objective.judges_captions and not objective.is_custom:
        seconds += _seconds_for_all(score, len(rows))
    return seconds


def latency_ms(spec: ModelSpec, how: Decoding) -> float:
    """Milliseconds from one photo's features to a caption of `max_length` words, on one core.

    Each word counts with its fastest time in several passes, since on a busy machine no whole pass
    goes undisturbed.
    """
    with torch.random.fork_rng(devices=[]), threads_restored():
        torch.set_num_threads(1)
        network = build_network(spec)
        for weights in network.parameters():  # `fill_weights` may be slow, and read large files.
            if weights.is_floating_point():
                weights.detach().uniform_(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
        network.load_base()
        moments: list[float] = []
        vector = np.ones((1, spec.feature_size), np.float32)
        shape = spec.grid
        grid = Grid(np.ones((1, shape.patches, shape.width), np.float16)) if shape else None
        passes: list[NDArray[np.float64]] = []
        while len(passes) < _MOST_PASSES:
            moments[:] = [_running_seconds()]
            with _writing_full_captions(network, lambda: moments.append(_running_seconds())):
                decode(network, vector, how, grid=grid)
            passes.append(np.diff([*moments, _running_seconds()]))
            if len(passes) >= _FEWEST_PASSES and np.sum(passes) >= _ENOUGH_LATENCY_SECONDS:
                break
    return round(1000 * float(np.min(passes, axis=0).sum()), 2)


def usual_seconds(work: Callable[[], object], most_times: int = _MOST_TIMES) -> float:
    """The median time of `work`, run until it has taken a fraction of a second or `most_times`."""
    times: list[float] = []
    while sum(times) < _ENOUGH_SECONDS and len(times) < most_times:
        started = _running_seconds()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(_running_seconds() - started)
    return median(times)


def _seconds_per_step(trainer: Trainer, last_step: int, most_seconds: float) -> float:
    """Train for about that long, but not past `last_step`. It takes one step at least."""
    first_step, started = trainer.step, _finished_at()
    trainer.train_until(last_step, lambda: time.perf_counter() - started >= most_seconds)
    return (_finished_at() - started) / (trainer.step - first_step)


def _seconds_for_all(work: Callable[[int], object], total: int) -> float:
    """The time of `work(total)`, from samples that grow until one is large enough to tell.

    Small batches are inefficient, most of all on a GPU, so a fixed sample would not do.
    """
    count = _FIRST_SAMPLE
    while True:
        count, started = min(count, total), _finished_at()
        work(count)
        seconds = _finished_at() - started
        enough = _ENOUGH_FOR_A_SAMPLE if count > _FIRST_SAMPLE else _ENOUGH_FOR_THE_FIRST
        if count == total or seconds >= enough:
            return seconds * total / count
        count *= _GROWTH


def _finished_at() -> float:
    """The `time.perf_counter()` once the GPU has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


@contextmanager
def _writing_full_captions(
    network: Network, at_each_word: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Within the block the network never ends a caption, which an untrained one may do at once."""
    logits = network.logits

    def without_the_end(words: Words, state: State) -> tuple[Tensor, State]:
        at_each_word()
        scores, state = logits(words, state)
        scores[:, EOS_ID] = -math.inf
        return scores, state

    network.logits = without_the_end  # type: ignore[method-assign]
    try:
        yield
    finally:
        network.logits = logits  # type: ignore[method-assign]


def _running_seconds() -> float:
    """A clock that stands still while this thread waits for a core, if Linux reports that."""
    with suppress(OSError), _SCHEDULING.open("rb", buffering=0) as file:
        while True:
            queued, now = _queued_nanoseconds(file), time.perf_counter()
            if queued == _queued_nanoseconds(file):  # Else it lost the core between the readings.
                return now - queued / 1e9
    return time.perf_counter()


def _queued_nanoseconds(scheduling: BinaryIO) -> int:
    return int(os.pread(scheduling.fileno(), 100, 0).split()[1])

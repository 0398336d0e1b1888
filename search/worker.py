"""One trial's work, from its order to its events. It runs in a Ray worker, but knows no Ray."""

import os
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch

from data.errors import CaptuneError
from data.store import Store
from models.architectures import look_for_architectures_in
from models.checkpoint import CheckpointError, restore_checkpoint, save_checkpoint
from models.hardware import use_threads
from models.scoring import Objective
from models.settings import Decoding, Parameters
from models.training import Training, is_finished
from search.journal import EpochEnded, TrialEnded


@dataclass(frozen=True)
class Order:
    """All that a worker needs for a trial. Paths are absolute, since workers run elsewhere."""

    trial: int
    parameters: Parameters
    seed: int
    objective: Objective
    decodings: list[Decoding]
    store: Path
    checkpoint: Path
    reported_epochs: int
    threads: int
    import_folders: list[Path]


def run_trial(order: Order) -> Iterator[EpochEnded | TrialEnded]:
    """An event for each epoch, then one for the end. Each is computed only when asked for.

    Raises:
        CheckpointError: The disk is at fault, so the trial must stay open.
    """
    try:
        yield from _train(order)
    except CheckpointError:
        raise
    except Exception as error:  # Whatever sinks one configuration, the search goes on.
        yield TrialEnded(trial=order.trial, state="failed", reason=_reason(error))


def new_training(order: Order) -> Training:
    for folder in order.import_folders:
        look_for_architectures_in(folder)
    return Training(
        _open_store(order.store),
        order.parameters,
        seed=order.seed,
        objective=order.objective,
        max_length=max(option.max_length for option in order.decodings),
    )


def _train(order: Order) -> Iterator[EpochEnded | TrialEnded]:
    started = time.perf_counter()
    use_threads(order.threads)
    training = new_training(order)
    with suppress(CheckpointError):  # With none, or a damaged one, the trial starts over.
        restore_checkpoint(training, order.checkpoint)
    # The checkpoint is written first, so a crash can leave it ahead of the journal.
    for epoch in training.history[order.reported_epochs :]:
        seconds = epoch.training_seconds + epoch.validation_seconds
        yield _report(order, training, epoch.epoch, seconds)
    while not training.finished:
        epoch = training.run_epoch()
        save_checkpoint(training, order.checkpoint)
        yield _report(order, training, epoch.epoch, time.perf_counter() - started)
        started = time.perf_counter()
    training.return_to_kept_epoch()
    decodings = training.validation.rank_decodings(order.decodings, order.objective)
    seconds = time.perf_counter() - started
    yield TrialEnded(trial=order.trial, state="complete", seconds=seconds, decodings=decodings)


def _report(order: Order, training: Training, epoch: int, seconds: float) -> EpochEnded:
    return EpochEnded(
        trial=order.trial,
        result=training.history[epoch - 1],
        last=is_finished(training.history[:epoch], order.parameters),
        seconds=seconds,
        node=socket.gethostname(),
        worker=os.getpid(),
        threads=torch.get_num_threads(),
    )


@lru_cache(maxsize=1)
def _open_store(path: Path) -> Store:
    """A reused worker keeps its mapping and its word counts from one trial to the next."""
    return Store(path)


def _reason(error: Exception) -> str:
    if isinstance(error, CaptuneError):
        return str(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return "Out of memory. Try smaller sizes, a smaller batch_size or fewer trials at once."
    # Frames inside torch say less than the last one in captune or in the user's own module.
    frames = traceback.extract_tb(error.__traceback__)
    frame = next(f for f in reversed(frames) if not f.filename.startswith(torch.__path__[0]))
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"

"""One trial's work, from its order to its events. It runs in a Ray worker, but knows no Ray."""

import os
import socket
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from data.errors import CaptuneError, MachineError, is_out_of_memory
from data.store import Store
from models.architectures import configure
from models.gpu.faults import raise_if_gpu_fault
from models.hardware import device_name, use_threads
from models.scoring.metrics import Metric
from models.settings import Decoding, Value
from models.training.checkpoint import LostCheckpointError, restore_checkpoint, save_checkpoint
from models.training.history import is_finished
from models.training.loop import Training
from search.record.journal import EpochEnded, Key, TrialEnded, TrialStarted
from search.space.identity import identity
from search.trial.surroundings import import_same_code, on_unchanged, open_same_store

# Saving is put off while it would take over this share of the time, but never for long.
_MOST_TIME_FOR_SAVING = 0.1
_MOST_UNSAVED_EPOCHS = 5


@dataclass(frozen=True)
class Order:
    """All that a worker needs for a trial. Paths are absolute, on the driver's machine."""

    key: Key
    parameters: dict[str, Value]
    seed: int
    objective: Metric
    decodings: list[Decoding]
    store: Path
    store_hash: str
    code: dict[str, str]
    """The hashes of the user's own files, as the driver imported them."""
    checkpoint: Path
    owner: str
    """What the checkpoint must say."""
    reported_epochs: int
    threads: int
    import_folders: list[Path]
    stops: list[int]
    """The epochs after which the trial may be paused, so that its checkpoint must be there."""


class Storage:
    """The store and the checkpoints, for a worker that sees the driver's disk."""

    def store(self, order: Order) -> Store:
        return open_same_store(order.store, order.store_hash)

    def restore(self, training: Training, checkpoint: Path, owner: str) -> None:
        restore_checkpoint(training, checkpoint, owner)

    def save(self, training: Training, checkpoint: Path, owner: str) -> None:
        save_checkpoint(training, checkpoint, owner)


def checkpoint_owner(start: TrialStarted, store_hash: str, objective: Metric) -> str:
    # The hash stands for the store, which another run may know by another label.
    parameters = identity({n: value for n, value in start.parameters.items() if n != "features"})
    return f"seed {start.seed}, data {store_hash}, objective {objective.name}, {parameters}"


def run_trial(
    order: Order, storage: Storage, gpu_share: float = 1
) -> Iterator[EpochEnded | TrialEnded]:
    """An event for each epoch, then one for the end. Each is computed only when asked for.

    Raises:
        MachineError: The configuration is not at fault, so the trial must stay open.
        KernelError: It may be, but this process can train no other.
    """
    try:
        yield from _train(order, storage)
    except MachineError:
        raise
    except Exception as error:  # One configuration's failure must not end the search.
        raise_if_gpu_fault(error, gpu_share)
        if isinstance(error, OSError | ImportError):  # of what the user's own code needs, say
            raise MachineError(f"{order.key} could not go on: {_reason(error)}.") from error
        yield TrialEnded(**order.key._asdict(), state="failed", reason=_reason(error))


def new_training(order: Order, store: Store) -> Training:
    use_threads(order.threads)
    architecture = str(order.parameters["architecture"])
    import_same_code(architecture, order.objective, order.code, order.import_folders)
    return Training(
        store,
        configure(order.parameters),
        seed=order.seed,
        objective=order.objective,
        max_length=max(option.max_length for option in order.decodings),
    )


def _train(order: Order, storage: Storage) -> Iterator[EpochEnded | TrialEnded]:
    store = storage.store(order)
    started = time.perf_counter()
    with on_unchanged(store):
        training = new_training(order, store)
    try:
        storage.restore(training, order.checkpoint, order.owner)
    except LostCheckpointError:
        if training.history:  # It was half restored.
            training = new_training(order, store)
    # The checkpoint is written first, so a crash can leave it ahead of the journal.
    for epoch in training.history[order.reported_epochs :]:
        yield _report(order, training, epoch.epoch, epoch.seconds)
    saving_seconds = 0.0
    unsaved: list[float] = []
    while not training.finished:
        with on_unchanged(store):
            epoch = training.run_epoch()
        unsaved.append(epoch.seconds)
        may_stop = training.finished or epoch.epoch in order.stops
        if may_stop or is_time_to_save(unsaved, saving_seconds):
            saving_began = time.perf_counter()
            storage.save(training, order.checkpoint, order.owner)
            saving_seconds, unsaved = time.perf_counter() - saving_began, []
        yield _report(order, training, epoch.epoch, time.perf_counter() - started)
        started = time.perf_counter()
    training.return_to_kept_epoch()
    with on_unchanged(store):
        decodings = training.validation.rank_decodings(order.decodings, order.objective)
    seconds = time.perf_counter() - started
    yield TrialEnded(**order.key._asdict(), state="complete", seconds=seconds, decodings=decodings)


def is_time_to_save(unsaved_epochs: list[float], saving_seconds: float) -> bool:
    """`unsaved_epochs` has the seconds of each, and `saving_seconds` is what the last save took."""
    affordable = saving_seconds <= _MOST_TIME_FOR_SAVING * (sum(unsaved_epochs) + saving_seconds)
    return affordable or len(unsaved_epochs) >= _MOST_UNSAVED_EPOCHS


def _report(order: Order, training: Training, epoch: int, seconds: float) -> EpochEnded:
    return EpochEnded(
        **order.key._asdict(),
        result=training.history[epoch - 1],
        last=is_finished(training.history[:epoch], training.parameters),
        seconds=seconds,
        node=socket.gethostname(),
        device=device_name(),
        worker=os.getpid(),
        threads=torch.get_num_threads(),
    )


def _reason(error: Exception) -> str:
    if isinstance(error, CaptuneError):
        return str(error)
    if is_out_of_memory(error):
        return "Out of memory. Try smaller sizes, a smaller batch_size or fewer trials at once."
    # Name the last frame outside torch, which is captune's or the user's own.
    frames = traceback.extract_tb(error.__traceback__)
    frame = next(f for f in reversed(frames) if not f.filename.startswith(torch.__path__[0]))
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"

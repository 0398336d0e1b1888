"""One training, from its `TrialSpec` to its events. It runs in a worker, but knows no Ray."""

import math
import os
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import torch

from data.errors import CaptuneError, InputError, MachineError, is_out_of_memory
from data.store.reader import Store
from models.architectures import configure
from models.device.faults import raise_if_gpu_fault
from models.device.hardware import device_name, use_threads
from models.history import DecodingScore, Epoch, best_epoch, is_finished
from models.metrics.registry import Metric
from models.probe_answer import ProbeAnswer
from models.settings import Decoding, Value
from models.training.checkpoint import (
    LostCheckpointError,
    restore_checkpoint,
    save_checkpoint,
)
from models.training.epochs import DivergedError
from models.training.timing import time_first_steps, time_validation
from models.training.trainer import Trainer
from search.record.journal import (
    EpochEnded,
    FailureCause,
    GuideMeasured,
    Key,
    Report,
    TrialEnded,
    TrialStarted,
    TrialTimed,
    pack_captions,
)
from search.record.state import is_pretrained
from search.space.identity import completed, identity
from search.trial.fingerprints import Fingerprints, first_answer
from search.trial.guide import Guiding, guide_loss, guide_share
from search.trial.pace import Pace
from search.trial.unchanged import import_same_code, on_unchanged, open_same_store

Result = TypeVar("Result")
Job = Callable[[Trainer], Result]
"""Work on a trained network, such as scoring it."""


@dataclass(frozen=True)
class TrialSpec:
    """All that a worker needs for a training. Paths are absolute, on the driver's machine.

    Attributes:
        code: The hashes of the user's files, as the driver imported them.
        owner: The text by which the checkpoint is known to be this training's.
        progress: How far the journal has it validated, in epochs. Later epochs are to be reported.
        stops: The rungs at which it may be paused, so that it must be validated and saved.
        fingerprints: What the user's metric and architecture must compute.
        deadline: The `time.time()` by which its last validation must be reported.
        timed: What its first steps have shown, if they have been timed.
        metric_seconds: What a custom objective takes for the validation split, if that is known.
            A sample cannot tell, since such a metric is only ever given a whole split.
        guiding: Set if a guide stands in for the validations within its first epoch.
        is_baseline: Whether it is only to be scored as it starts, and so has no checkpoint.
    """

    key: Key
    parameters: dict[str, Value]
    seed: int
    objective: Metric
    decodings: list[Decoding]
    store: Path
    store_hash: str
    code: dict[str, str]
    checkpoint: Path
    owner: str
    progress: float
    threads: int
    import_folders: list[Path]
    stops: list[float]
    fingerprints: Fingerprints = field(default_factory=Fingerprints)
    deadline: float | None = None
    timed: TrialTimed | None = None
    metric_seconds: float = 0
    guiding: Guiding | None = None
    is_baseline: bool = False


class Storage:
    """The store and the checkpoints, for a worker that sees the driver's disk."""

    def store(self, spec: TrialSpec) -> Store:
        return open_same_store(spec.store, spec.store_hash)

    def restore(self, trainer: Trainer, checkpoint: Path, owner: str) -> None:
        restore_checkpoint(trainer, checkpoint, owner)

    def save(self, trainer: Trainer, checkpoint: Path, owner: str) -> None:
        save_checkpoint(trainer, checkpoint, owner)


def checkpoint_owner(start: TrialStarted, store_hash: str, objective: Metric) -> str:
    """The text that a checkpoint carries to tell its training from all others."""
    # The hash stands for the store, which another run may know by another label.
    parameters = identity({n: value for n, value in start.parameters.items() if n != "features"})
    return f"seed {start.seed}, data {store_hash}, objective {objective.name}, {parameters}"


def run_trial(spec: TrialSpec, storage: Storage, gpu_share: float = 1) -> Iterator[Report]:
    """Train, yielding an event for each validation or guide, and for the end. It pauses at each.

    With a deadline, a training that nothing is known of first yields a `TrialTimed`. Its last
    report in time is marked `at_deadline`. Asked for more after that, it goes on with no deadline.

    Raises:
        MachineError: The configuration is not at fault, so the trial must stay open.
        KernelError: A CUDA error has spoilt this process. The configuration may be at fault.
    """
    try:
        yield from _Training(spec, storage).reports()
    except MachineError:
        raise
    except Exception as error:  # One configuration's failure must not end the search.
        raise_if_gpu_fault(error, gpu_share)
        if isinstance(error, OSError | ImportError):  # such as a file that only this node lacks
            raise MachineError(f"{spec.key} could not go on: {_reason(error)}.") from error
        cause: FailureCause = "diverged" if isinstance(error, DivergedError) else "error"
        yield TrialEnded(**spec.key._asdict(), state="failed", cause=cause, reason=_reason(error))


def new_trainer(spec: TrialSpec, store: Store) -> Trainer:
    use_threads(spec.threads)
    architecture = str(spec.parameters["architecture"])
    import_same_code(architecture, spec.objective, spec.code, spec.import_folders)
    chosen = configure(completed(spec.parameters))
    longest = max(option.max_length for option in spec.decodings)
    spec.fingerprints.require_same_network(store)
    try:
        return Trainer(
            store,
            chosen,
            seed=spec.seed,
            objective=spec.objective,
            max_length=longest,
            keeps_preset_weights=spec.fingerprints.keeps_preset_weights,
        )
    except InputError as error:
        if is_pretrained(spec.parameters):  # The base model's files or libraries are at fault.
            raise MachineError(str(error)) from error
        raise


def load_trainer(spec: TrialSpec, store: Store, storage: Storage) -> Trainer:
    """The training as its checkpoint has it, with the weights of its best epoch."""
    store.require_unchanged()
    trainer = new_trainer(spec, store)
    if spec.is_baseline:
        return trainer
    storage.restore(trainer, spec.checkpoint, spec.owner)
    if not trainer.history:
        raise LostCheckpointError(f"{spec.checkpoint} is missing, or has no validation yet.")
    trainer.load_best_weights()
    spec.fingerprints.require_same_metric(spec.objective, store)
    return trainer


class _Training:
    """A worker's turn at a training: from its checkpoint, if there is one, until it is left."""

    def __init__(self, spec: TrialSpec, storage: Storage) -> None:
        self._spec, self._storage, self._store = spec, storage, storage.store(spec)
        self._started = time.perf_counter()
        self._trainer = trainer = self._restored()
        self._guide = spec.guiding.latest if spec.guiding else None
        if trainer.running:  # Its steps' seconds count, unless a guide has reported them.
            reported = self._guide.training_seconds if self._guide and not trainer.history else 0
            self._started -= max(0, trainer.running.seconds - reported)
        self._probe = None if trainer.history and spec.progress else self._first_answer()
        self._pace = Pace(spec.deadline)

    def reports(self) -> Iterator[Report]:
        spec, trainer, pace = self._spec, self._trainer, self._pace
        # The checkpoint is written first, so a crash can leave it ahead of the journal.
        for epoch in trainer.history:
            if epoch.epoch > spec.progress or not spec.progress:
                yield self._report(epoch, epoch.seconds)
        if spec.deadline is not None and trainer.parameters.max_epochs and not trainer.finished:
            yield from self._time_itself()
        while not trainer.finished:
            is_cut_off = self._train_until(goal := self._next_validation())
            progress = trainer.progress if is_cut_off else goal
            if self._guide_will_do(progress):
                yield self._measure_guide(progress, is_cut_off)
                continue
            epoch = self._validate(progress)
            at_deadline = not trainer.finished and (is_cut_off or pace.is_out_of_time)
            may_stop = trainer.finished or at_deadline or epoch.epoch in spec.stops
            if may_stop or pace.saves_after(epoch.seconds):
                self._save()
            yield self._report(epoch, time.perf_counter() - self._started, at_deadline)
            self._started = time.perf_counter()
            if at_deadline:
                pace.deadline = math.inf
        yield self._end()

    def _restored(self) -> Trainer:
        spec, store = self._spec, self._store
        with on_unchanged(store):
            trainer = new_trainer(spec, store)
        try:
            self._storage.restore(trainer, spec.checkpoint, spec.owner)
        except LostCheckpointError:
            if trainer.history or trainer.running:  # It was half restored.
                return new_trainer(spec, store)
        return trainer

    def _first_answer(self) -> ProbeAnswer | None:
        spec, longest = self._spec, self._trainer.greedy.max_length
        keeps = spec.fingerprints.keeps_preset_weights
        return first_answer(spec.parameters, spec.seed, self._store, keeps, longest)

    def _time_itself(self) -> Iterator[TrialTimed]:
        """Find out how long a validation takes, and report the times if the journal has none."""
        spec, trainer = self._spec, self._trainer
        metric_seconds = spec.metric_seconds if spec.objective.is_custom else 0
        of_its_like = spec.guiding and spec.guiding.validation_seconds
        # After `--reuse` its times are another run's, and the budget must allow for its scoring.
        is_first = spec.guiding and not of_its_like
        if not is_first and (known := trainer.history[-1] if trainer.history else spec.timed):
            validation = known.validation_seconds
        else:
            last_step = trainer.step_at(self._next_validation())
            is_news = (is_first or not spec.progress) and trainer.step < last_step
            with on_unchanged(self._store):
                training = time_first_steps(trainer, last_step) if is_news else 0
                began = time.perf_counter()
                validation = of_its_like or time_validation(trainer) + metric_seconds
            if is_news:
                yield TrialTimed(
                    **spec.key._asdict(),
                    training_seconds=training,
                    validation_seconds=validation,
                    seconds=time.perf_counter() - began,
                )
        # A custom metric is called once more, to check that it has not changed.
        self._pace.validation_seconds = validation + metric_seconds
        if self._may_end_with_a_guide:
            self._pace.validation_seconds = validation * guide_share(len(trainer.validation.images))

    def _next_validation(self) -> float:
        """The progress of the next rung, or of the epoch's end if that comes first."""
        trainer, stops = self._trainer, self._spec.stops
        trainer.begin_epoch()
        validated = trainer.history[-1].epoch if trainer.history else 0
        passed = max(validated, self._guide.epoch if self._guide else 0)
        rungs = (r for r in stops if passed < r and trainer.step <= trainer.step_at(r))
        return min([trainer.epoch_end, *rungs])

    def _train_until(self, goal: float) -> bool:
        """Train up to that progress. Returns whether the deadline stopped it before."""
        trainer, store = self._trainer, self._store
        last_step = trainer.step_at(goal)
        while trainer.step < last_step:
            with on_unchanged(store):
                trainer.train_until(last_step, self._pace.should_pause)
            if trainer.step == last_step or self._pace.is_out_of_time:
                break
            self._save()
        return trainer.step < last_step

    def _validate(self, progress: float) -> Epoch:
        with on_unchanged(self._store), self._pace.validating():
            epoch = self._trainer.validate(progress)
            self._spec.fingerprints.require_same_metric(self._spec.objective, self._store)
        return epoch

    @property
    def _is_guided(self) -> bool:
        return bool(self._spec.guiding) and not (self._trainer.history or self._spec.progress)

    @property
    def _may_end_with_a_guide(self) -> bool:
        """Whether a guide will do at the deadline too."""
        guiding = self._spec.guiding
        return self._is_guided and guiding is not None and not guiding.needs_a_score

    def _guide_will_do(self, progress: float) -> bool:
        if not self._is_guided or progress >= self._trainer.epoch_end:
            return False
        return self._may_end_with_a_guide or not self._pace.is_out_of_time

    def _measure_guide(self, progress: float, is_cut_off: bool) -> GuideMeasured:
        """Measure the guide, and save the training, which may be paused here."""
        running, pace = self._trainer.begin_epoch(), self._pace
        with on_unchanged(self._store):
            train_loss, loss = running.train_loss(), guide_loss(self._trainer)
        self._save()
        at_deadline = self._may_end_with_a_guide and (is_cut_off or pace.is_out_of_time)
        self._guide = GuideMeasured(
            **self._spec.key._asdict(),
            epoch=progress,
            loss=loss,
            train_loss=train_loss,
            training_seconds=running.seconds,
            seconds=time.perf_counter() - self._started,
            threads=torch.get_num_threads(),
            at_deadline=at_deadline,
        )
        self._started = time.perf_counter()
        if at_deadline:
            pace.deadline = math.inf
        return self._guide

    def _save(self) -> None:
        spec, trainer = self._spec, self._trainer
        with self._pace.saving():
            # The driver takes a scored trial's checkpoint to hold weights that can be exported.
            if trainer.history or not spec.progress:
                self._storage.save(trainer, spec.checkpoint, spec.owner)

    def _report(self, epoch: Epoch, seconds: float, at_deadline: bool = False) -> EpochEnded:
        spec, trainer = self._spec, self._trainer
        has_captions = spec.objective.is_custom and trainer.scored_captions
        so_far = [earlier for earlier in trainer.history if earlier.epoch <= epoch.epoch]
        return EpochEnded(
            **spec.key._asdict(),
            result=epoch,
            last=is_finished(so_far, trainer.parameters),
            seconds=seconds,
            node=socket.gethostname(),
            device=device_name(),
            worker=os.getpid(),
            threads=torch.get_num_threads(),
            captions=pack_captions(trainer.scored_captions) if has_captions else "",
            probe=self._probe if len(so_far) == 1 else None,
            at_deadline=at_deadline,
        )

    def _end(self) -> TrialEnded:
        """Rank the decoding options on the best weights."""
        spec, trainer = self._spec, self._trainer
        trainer.load_best_weights()
        with on_unchanged(self._store), trainer.contained():
            decodings = self._ranked_decodings()
            spec.fingerprints.require_same_metric(spec.objective, self._store)
        captions = trainer.validation.best_captions
        return TrialEnded(
            **spec.key._asdict(),
            state="complete",
            seconds=time.perf_counter() - self._started,
            decodings=decodings,
            captions=pack_captions(captions) if spec.objective.is_custom else "",
        )

    def _ranked_decodings(self) -> list[DecodingScore]:
        """A pretrained model writes slowly, so it keeps the greedy score of its validation."""
        spec, trainer, objective = self._spec, self._trainer, self._spec.objective
        is_known = is_pretrained(spec.parameters) and trainer.greedy in spec.decodings
        if not (is_known and objective.judges_captions and not objective.is_custom):
            return trainer.validation.rank_decodings(spec.decodings, objective)
        greedy = DecodingScore(decoding=trainer.greedy, score=best_epoch(trainer.history).objective)
        others = [option for option in spec.decodings if option != trainer.greedy]
        scores = [greedy, *trainer.validation.rank_decodings(others, objective)]
        return sorted(scores, key=lambda entry: (-entry.score, entry.decoding.sort_key))


def _reason(error: Exception) -> str:
    """Why a trial failed, in one line for the user."""
    if isinstance(error, CaptuneError):
        return str(error)
    if is_out_of_memory(error):
        return "Out of memory. Try smaller sizes, a smaller batch_size or fewer trials at once."
    # Name the last frame outside torch, which is captune's or the user's.
    frames = traceback.extract_tb(error.__traceback__)
    frame = next(f for f in reversed(frames) if not f.filename.startswith(torch.__path__[0]))
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"

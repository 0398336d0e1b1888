"""Where trainings run. The driver knows only this interface, so Ray can be swapped out."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from data.errors import MachineError
from search.record.journal import Report
from search.scheduler.coordinator import Coordinator
from search.signals import handling
from search.trial.worker import Job, Result, Storage, TrialSpec, load_trainer, run_trial

KeepGoing = Callable[[], bool]
"""Tells an executor whether to go on, and is asked often.

Once it is false, the executor returns as soon as it can.
"""


class Executor(ABC):
    """Runs a coordinator's trainings, and then the jobs that score them.

    Users get `RayExecutor`. With one slot, it writes the same events as `InProcessExecutor`.

    Attributes:
        scores_on_worker: Whether `score` works only within `started`.
    """

    scores_on_worker = False

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many trainings can run at once now."""

    @abstractmethod
    def run(self, keep_going: KeepGoing) -> None:
        """Train what the coordinator assigns, and give it the events, until it is done.

        Raises:
            MachineError: A machine is at fault. The trainings stay open, to be continued.
        """

    def started(self, on_signal: Callable[[int], object]) -> AbstractContextManager[None]:
        """Within the block, the workers are up, and each signal calls `on_signal`."""
        return handling(on_signal)

    def wait_to_train(self, keep_going: KeepGoing) -> None:  # noqa: B027
        """Wait for the workers that a trial needs."""

    def wait_to_score(self, keep_going: KeepGoing) -> None:  # noqa: B027
        """Wait for a worker that may score, if one is about to be ready."""

    def score(self, job: Job[Result], spec: TrialSpec) -> Result:
        """Run `job` on a training's best weights."""
        store = self.coordinator.stores.used_by(spec.parameters)
        # No hashes to check: this process has imported the code that the run began with.
        trainer = load_trainer(replace(spec, code={}), store, Storage())
        with trainer.contained():
            return job(trainer)


class InProcessExecutor(Executor):
    """Trains one trial at a time, in the driver's process. Tests that are not about Ray use it."""

    def __init__(self, coordinator: Coordinator, threads: int = 1) -> None:
        super().__init__(coordinator)
        self._threads = threads

    @property
    def slots(self) -> int:
        return 1

    def run(self, keep_going: KeepGoing) -> None:
        coordinator = self.coordinator
        with writing_the_run(coordinator):
            while keep_going() and not coordinator.is_done and (work := coordinator.assign()):
                for event in self.train(coordinator.spec(work.key, self._threads)):
                    if not (coordinator.take(event) and keep_going()):
                        break

    def train(self, spec: TrialSpec) -> Iterator[Report]:
        try:
            yield from run_trial(spec, Storage())
        except MachineError as error:
            raise machine_fault(f"On {socket.gethostname()}, {error}") from error


def machine_fault(problem: str) -> MachineError:
    return MachineError(f"{problem} No trial is to blame; the same command then continues the run.")


@contextmanager
def writing_the_run(coordinator: Coordinator) -> Iterator[None]:
    """Turn a failure to write the journal, as on a full disk, into an error that says so."""
    try:
        yield
    except OSError as error:
        problem = f"{coordinator.folder.path} cannot be written ({error})."
        raise machine_fault(f"{problem} Check that disk's free space.") from error

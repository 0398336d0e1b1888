"""Running a coordinator's trials on Ray Tune, through a thin searcher, scheduler and callback."""

import logging
import os
import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import OutOfMemoryError
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup

from data.errors import CaptuneError
from models.device.faults import KernelError
from search.cluster.resources import Resources
from search.cluster.trainable import CaptionTrial, GpuFailedError, Place
from search.record.journal import Key
from search.scheduler.coordinator import Coordinator
from search.scheduler.executor import machine_fault, writing_the_run
from search.trial.worker import Storage

log = logging.getLogger(__name__)

_NODE_WENT = re.compile(r"NODE_DIED|node (has died|was terminated|was preempted)")
# A GPU that fails this many new workers in a row is taken to be broken.
_MOST_FAILED_STARTS = 3
_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Tables and TensorBoard come from the journal,
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # and so does a continued run.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    # Our searcher sets the real limit, as nodes come and go.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _LeaveTune(BaseException):
    """Ends `fit` at once. On an ordinary exception Tune would wait for running epochs to end."""


class Tuning:
    """One call of Tune's `fit`, in which each assignment of the coordinator is a Tune trial.

    To Tune, a paused training has ended, and its promotion is a new trial that starts from our
    checkpoint. Ray must be up.

    Args:
        resources: What a trial gets now, and how many fit at once.
        keep_going: Asked ten times a second.
        leave_out: Told the id of a node whose GPU has broken, and how.
    """

    def __init__(
        self,
        coordinator: Coordinator,
        storage: Storage,
        resources: Callable[[], Resources],
        keep_going: Callable[[], bool],
        leave_out: Callable[[str, str], None] = lambda node, why: None,
    ) -> None:
        self._coordinator, self._storage = coordinator, storage
        self._resources, self._keep_going = resources, keep_going
        self._leave_out = leave_out
        self._failed_starts: Counter[Place] = Counter()
        self._error: CaptuneError | None = None

    def run(self, scratch: Path, trainable: type[CaptionTrial] = CaptionTrial) -> None:
        """Return once the coordinator is done, or `keep_going` is false."""
        os.environ.update(_TUNE_ENVIRONMENT)
        tuner = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(self),
                scheduler=_Scheduler(self),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(scratch),
                callbacks=[_Callback(self)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        with suppress(_LeaveTune):
            tuner.fit()
        _end_workers()
        if self._error:
            raise self._error

    def next_config(self) -> dict[str, Any] | None:
        """The next Tune trial's config, or None while there is no free slot or no work."""
        coordinator = self._coordinator
        with self._leaving_on_errors():
            resources = self._resources()
            # Choose a trial only when a slot is free, so that TPE has seen the latest results.
            if len(coordinator.running) >= max(1, resources.slots + resources.coming):
                return None
            if assignment := coordinator.assign():
                spec = coordinator.spec(assignment.key, resources.cpus)
                return {"spec": spec, "storage": self._storage, "resources": resources}
        self.leave_if_done()
        return None

    def take_result(self, result: dict[str, Any]) -> bool:
        """Record what a trial reports, and say whether it goes on."""
        with self._leaving_on_errors():
            if "fault" in result:
                raise machine_fault(result["fault"])
            del self._failed_starts[result["place"]]
            return self._coordinator.take(result["event"])

    def take_error(self, trial: Any) -> None:
        """Put a worker's death down to its GPU, its node or its training."""
        key = trial.config["spec"].key
        with self._leaving_on_errors():
            if key in self._coordinator.running and self._keep_going():
                error = _error_of(trial)
                if isinstance(failure := getattr(error, "cause", None), GpuFailedError):
                    self._take_gpu_failure(key, failure)
                    return
                why = f" {failure}." if isinstance(failure, KernelError) else ""
                log.warning("%s lost its worker, and goes back to its last checkpoint.%s", key, why)
                if _NODE_WENT.search(str(error)):
                    self._coordinator.node_lost(key)
                else:
                    self._coordinator.worker_lost(key, _cause_of_death(error))

    def leave_if_done(self) -> None:
        with self._leaving_on_errors():
            if not self._keep_going() or self._coordinator.is_done:
                raise _LeaveTune

    def _take_gpu_failure(self, key: Key, failure: GpuFailedError) -> None:
        log.warning("%s goes back to its last checkpoint. %s", key, failure)
        self._coordinator.put_back(key)
        self._failed_starts[failure.place] += failure.is_at_start
        if self._failed_starts[failure.place] >= _MOST_FAILED_STARTS:
            self._leave_out(failure.place.node, failure.complaint)

    @contextmanager
    def _leaving_on_errors(self) -> Iterator[None]:
        """Keep an error for `run` to raise, and leave Tune, which would bury it in its own."""
        try:
            with writing_the_run(self._coordinator):
                yield
        except CaptuneError as error:
            self._error = error
            raise _LeaveTune from error


def _end_workers() -> None:
    """End the trials that were cut short, which would keep their cores from the scoring."""
    job = ray.get_runtime_context().get_job_id()
    for group, about in ray.util.placement_group_table().items():
        if group.endswith(job) and about["state"] != "REMOVED":  # An id ends in its job's.
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group)))


def _error_of(trial: Any) -> Exception | None:
    """Read the file that Tune has just written. `get_pickled_error` wants a later copy of it."""
    file = trial.pickled_error_file
    return pickle.loads(Path(file).read_bytes()) if file else None


def _cause_of_death(error: Exception | None) -> str:
    """In words for the user. Ray can explain only a kill by its own memory monitor."""
    if isinstance(error, OutOfMemoryError):
        return "it ran out of memory"
    if isinstance(cause := getattr(error, "cause", None), KernelError):
        return str(cause)
    return "it crashed, as on a segmentation fault, or was killed. `captune train` shows which"


class _Plugin:
    """What our searcher, scheduler and callback share: each passes Tune's calls on."""

    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self._tuning = tuning

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its plug-ins. Ours hold nothing that the journal lacks."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        """The journal is the saved state."""


class _Searcher(_Plugin, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self._tuning.next_config()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The sampler reads each trial's result from the run's state."""


class _Scheduler(_Plugin, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return TrialScheduler.CONTINUE if self._tuning.take_result(result) else TrialScheduler.STOP


class _Callback(_Plugin, tune.Callback):
    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._tuning.take_error(trial)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._tuning.leave_if_done()

"""The final scoring, on a worker that gets what a trial gets. The driver uses no GPU."""

import logging
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from data.errors import CaptuneError, MachineError
from models.device.gpu import GpuError
from models.training.gpu_test import require_working_gpu
from search.cluster.capacity import Capacity
from search.cluster.placement import healthy_nodes, on_node
from search.trial.worker import Job, Result, Storage, TrialSpec, load_trainer

log = logging.getLogger(__name__)

_SECONDS_TO_FIND_ROOM = 60


class _Worker:
    def prepare(self, gpus: float) -> None:
        if gpus:
            require_working_gpu()

    def run(self, job: Job[Result], spec: TrialSpec, storage: Storage) -> Result:
        trainer = load_trainer(spec, storage.store(spec), storage)
        with trainer.contained():
            return job(trainer)


class RemoteScorer:
    """Runs scoring jobs on one Ray actor.

    If no node has room for it, or it fails, an actor on the driver's CPUs takes over.
    """

    def __init__(self, capacity: Capacity, storage: Storage) -> None:
        self._capacity, self._storage = capacity, storage
        self._worker: Any = None
        self._is_last_resort = False

    def score(self, job: Job[Result], spec: TrialSpec) -> Result:
        try:
            self._worker = self._worker or self._start()
            result: Result = ray.get(self._worker.run.remote(job, spec, self._storage))
            return result
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, CaptuneError) and not isinstance(cause, GpuError):
                raise cause from None
            why = f"{type(cause).__name__}: {cause}".partition("\n")[0]
            if self._is_last_resort:
                raise MachineError(
                    f"{spec.key} could not be scored ({why}). The same command tries again."
                ) from error
        self._worker = self._last_resort(f"its worker failed ({why})")
        return self.score(job, spec)

    def _start(self) -> Any:
        with suppress(CaptuneError):
            if (room := self._capacity.resources()).slots:
                share = {"num_cpus": room.cpus, "num_gpus": room.gpus}
                worker = _new_worker(label_selector=healthy_nodes(room), **share)
                ray.get(worker.prepare.remote(room.gpus), timeout=_SECONDS_TO_FIND_ROOM)
                return worker
        return self._last_resort("no node can take a trial now")

    def _last_resort(self, why: str) -> Any:
        log.warning("The scoring goes to the driver's CPUs, since %s.", why)
        self._is_last_resort = True
        return _new_worker(**on_node(ray.get_runtime_context().get_node_id()))


def _new_worker(**options: Any) -> Any:
    """Start an actor. Ray ends it once nothing refers to it."""
    actor: Any = ray.remote(_Worker)
    return actor.options(**options).remote()

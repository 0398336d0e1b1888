"""The executor that users get: trainings run on Ray Tune, here or over a cluster.

Ray may be imported only once `session` has set its environment, so the imports come late.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import torch

from data.store.stores import Stores
from search.cluster.resources import Demand, RunOptions
from search.cluster.session import session
from search.cluster.target import Joined, Private
from search.constraints.checker import Constraints
from search.constraints.limits import largest_model
from search.constraints.profiler import training_bytes, worker_bytes
from search.scheduler.coordinator import Coordinator
from search.scheduler.executor import Executor, KeepGoing
from search.signals import handling
from search.trial.worker import Job, Result, Storage, TrialSpec

if TYPE_CHECKING:
    from search.cluster.scoring import RemoteScorer


class RayExecutor(Executor):
    """Starts a Ray of its own or joins a cluster, and fills every slot that its nodes have."""

    def __init__(
        self, coordinator: Coordinator, target: Private | Joined, options: RunOptions
    ) -> None:
        super().__init__(coordinator)
        self._target, self._options, self._storage = target, options, Storage()
        # With one machine and no GPU, a worker would score as this process does, only later.
        # But a base model is never loaded here.
        is_plain = isinstance(target, Private) and torch.cuda.device_count() == 0
        self.scores_on_worker = not is_plain or coordinator.space.has_pretrained

    @property
    def slots(self) -> int:
        return self._capacity.resources().slots

    @contextmanager
    def started(self, on_signal: Callable[[int], object]) -> Iterator[None]:
        run = self.coordinator
        demand = demand_of(run.constraints, run.stores, self._options)
        with handling(on_signal), ExitStack() as stack:
            ray_is_up = session(self._target, demand, run.space)
            self._scratch, self._capacity = stack.enter_context(ray_is_up)
            stack.enter_context(handling(on_signal))  # Again, as Ray's start takes over SIGTERM.
            if isinstance(self._target, Joined):
                from search.cluster.transport import serving

                with_bases = run.space.has_pretrained
                self._storage = stack.enter_context(serving(run.stores, run.folder, with_bases))
            yield

    def wait_to_train(self, keep_going: KeepGoing) -> None:
        self._capacity.await_nodes(keep_going)
        if keep_going():
            self._capacity.resources()  # It says what trials get, or raises if none can run.

    def wait_to_score(self, keep_going: KeepGoing) -> None:
        if not self._capacity.pool.healthy:
            self._capacity.await_inspections(keep_going)

    def run(self, keep_going: KeepGoing) -> None:
        from search.cluster.tune import Tuning

        resources, leave_out = self._capacity.resources, self._capacity.leave_out
        Tuning(self.coordinator, self._storage, resources, keep_going, leave_out).run(self._scratch)

    def score(self, job: Job[Result], spec: TrialSpec) -> Result:
        return self._scorer.score(job, spec) if self.scores_on_worker else super().score(job, spec)

    @cached_property
    def _scorer(self) -> "RemoteScorer":
        from search.cluster.scoring import RemoteScorer

        return RemoteScorer(self._capacity, self._storage)


def demand_of(constraints: Constraints, stores: Stores, options: RunOptions) -> Demand:
    """What the run will ask of the nodes."""
    features = max(store.features.nbytes for store in stores.values())  # One at a time is held.
    space, largest = constraints.space, largest_model(constraints)
    model_bytes = features + (training_bytes(largest) if largest else 0)
    trials = max(int(min(constraints.most_trials, sys.maxsize)), constraints.retrainings)
    learns = space.plan.sampler == "tpe" and not space.trains_whole_grid
    at_start = max(space.plan.startup_trials, constraints.planned // 2) if learns else None
    on_node = worker_bytes(largest) if largest else 0
    return Demand(trials, model_bytes, options.cpus, options.gpus, at_start, on_node)

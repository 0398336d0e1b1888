"""Sharing the nodes' cores and GPUs among trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from data.errors import InputError, counted
from models.device.gpu import CONTEXT_BYTES
from models.device.memory import PASS_SHARE_OF_A_GPU
from search.clock import WALL_CLOCK, Clock

# More trials than this on a GPU just take turns.
_MOST_ON_A_GPU = 4
# torch's allocator holds more than is in use.
_ALLOCATOR_SLACK = 1.5


@dataclass(frozen=True)
class Node:
    """A machine's cores and GPUs."""

    name: str
    cores: int
    gpu_count: int
    gpu_bytes: int | None = None
    """The free memory of its fullest GPU. It is unknown for a node that has yet to start."""
    has_exclusive_gpu: bool = False
    """Whether one of its GPUs takes only one process at a time."""
    free_bytes: int | None = None
    """Its free memory before any trial, if that is known."""

    @classmethod
    def declared(cls, name: str, resources: Mapping[str, float]) -> "Node":
        """From the resources that Ray lists for it."""
        return cls(name, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))

    def slots(self, cpus: int, gpus: float) -> int:
        by_cores = self.cores // cpus
        return min(by_cores, self.gpu_count * int(1 / gpus + 1e-9)) if gpus else by_cores

    def room_for(self, worker_bytes: int) -> int:
        """How many such workers its memory holds. One is always tried, as the size is a guess."""
        if not (worker_bytes and self.free_bytes):
            return self.cores
        return max(1, self.free_bytes // worker_bytes)

    def __str__(self) -> str:
        return f"{self.name} ({counted(self.cores, 'core')}, {counted(self.gpu_count, 'GPU')})"


@dataclass(frozen=True)
class RunOptions:
    """The user's time and hardware: `seconds` for the run, and `cpus` and `gpus` for each trial.

    None leaves it open. The seconds count from `started`, on `clock`. `track` names the services
    that are shown the run.
    """

    started: float = 0
    seconds: float | None = None
    cpus: int | None = None
    gpus: float | None = None
    clock: Clock = WALL_CLOCK
    track: Sequence[str] = ()

    @property
    def seconds_left(self) -> float:
        return self.started + (self.seconds or math.inf) - self.clock.now()


@dataclass(frozen=True)
class Demand:
    """What a run needs. `cpus` and `gpus` are what the user asked for a trial, if anything."""

    trials: int
    model_bytes: int = 0
    cpus: int | None = None
    gpus: float | None = None
    most_at_start: int | None = None
    """How many trials may start before any result. GPUs are shared no further than that."""
    worker_bytes: int = 0
    """The memory that a worker needs on its node, if a base model makes that count."""


@dataclass(frozen=True)
class Resources:
    """What one trial gets, and how many trials run at once."""

    cpus: int
    gpus: float
    slots: int
    coming: int = 0
    """Extra trials to leave pending, so that an autoscaler starts a node."""
    left_out: tuple[str, ...] = ()
    """Ray's ids of the nodes that must get no trial."""

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        cores = counted(self.cpus, "core")
        return f"{counted(self.slots, 'trial')} at a time, each on {cores}{gpus}"


def share_out(demand: Demand, nodes: Sequence[Node], startable: Sequence[Node] = ()) -> Resources:
    """Decide what each trial gets: what the user asked, or else so that no core or GPU is idle.

    `startable` are the kinds of node that an autoscaler can add.
    """
    every = [node for node in (*nodes, *startable) if node.cores]
    gpus = _default_gpu_share(demand, every) if demand.gpus is None else demand.gpus
    if 0 < gpus <= 0.5 and (node := next((n for n in every if n.has_exclusive_gpu), None)):
        raise InputError(
            f"{node.name} has a GPU in exclusive-process mode, which trials cannot share. "
            "Leave out --gpus-per-trial, or change the mode with `nvidia-smi -c DEFAULT`."
        )
    able = [node for node in every if node.slots(demand.cpus or 1, gpus)]
    if not able:
        asked = {"--cpus-per-trial": demand.cpus, "--gpus-per-trial": demand.gpus}
        flags = " ".join(f"{flag} {value:g}" for flag, value in asked.items() if value)
        raise InputError(
            f"No node can run a trial{f' with {flags}' if flags else ''}: there is only "
            f"{', '.join(map(str, (*nodes, *startable)))}. Ask for less, or add a node."
        )
    cpus = demand.cpus or _default_cores(demand, gpus, able)
    slots = min(demand.trials, sum(_slots(demand, node, cpus, gpus) for node in nodes))
    coming = max((node.slots(cpus, gpus) for node in startable), default=0)
    return Resources(cpus, gpus, slots, coming)


def _default_gpu_share(demand: Demand, nodes: Sequence[Node]) -> float:
    """A trial's share of a GPU: as many share one as its memory, the cores and the search allow."""
    with_gpus = [node for node in nodes if node.gpu_count]
    if not with_gpus:
        return 0
    if any(node.has_exclusive_gpu for node in with_gpus):
        return 1
    gpu_count = sum(node.gpu_count for node in with_gpus)
    free = min((node.gpu_bytes for node in with_gpus if node.gpu_bytes is not None), default=0)
    # Whatever its batch size, a base model may fill a whole pass, as it does in validation.
    one_pass = PASS_SHARE_OF_A_GPU * free if demand.worker_bytes else 0
    needed = CONTEXT_BYTES + _ALLOCATOR_SLACK * (demand.model_bytes + one_pass)
    sharers = min(
        _MOST_ON_A_GPU,
        demand.most_at_start // gpu_count if demand.most_at_start else _MOST_ON_A_GPU,
        # Ray fills one GPU before the next, so sharing among few trials would leave GPUs idle.
        math.ceil(demand.trials / gpu_count),
        int(free / needed),
        *(node.cores // (demand.cpus or 1) // node.gpu_count for node in with_gpus),
    )
    return math.floor(100 / max(1, sharers)) / 100


def _default_cores(demand: Demand, gpus: float, nodes: Sequence[Node]) -> int:
    """The most cores that each trial can have without lowering how many run at once."""
    choices = list(range(1, min(node.cores for node in nodes) + 1))
    if len(nodes) > 1:  # Ray places trials by their cores, so those must keep each node in memory.
        fitting = (
            cpus
            for cpus in choices
            if all(node.slots(cpus, gpus) <= node.room_for(demand.worker_bytes) for node in nodes)
        )
        choices = list(fitting) or choices[-1:]

    def at_once(cpus: int) -> int:
        return min(demand.trials, sum(_slots(demand, node, cpus, gpus) for node in nodes))

    return max(reversed(choices), key=at_once)


def _slots(demand: Demand, node: Node, cpus: int, gpus: float) -> int:
    return min(node.slots(cpus, gpus), node.room_for(demand.worker_bytes))

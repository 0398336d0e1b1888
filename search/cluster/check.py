"""`captune check`: start as a search would, and say what each node has and lacks."""

import math
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from data.errors import CaptuneError, MachineError, last_line
from data.io.cache import cache_folder
from models.device.gpu import Gpu
from models.device.hardware import use_threads
from models.device.memory import free_memory
from models.metrics.java import JavaError, first_complaint, java_command
from models.training.gpu_test import training_step
from search.cluster.inspection import Inspection
from search.cluster.resources import Demand
from search.cluster.session import session
from search.cluster.target import Joined, Private
from search.console.output import say
from search.signals import interrupting

_MANY_TRIALS = 1000
_SECONDS_TO_ANSWER = 300
# Below these, not even the demo's search is safe.
_LEAST_DISK, _LEAST_MEMORY = 200e6, 500e6
_JAVA_SECONDS = 60


@dataclass(frozen=True)
class NodeHealth:
    """What `captune check` asks of a node, beyond the inspection that every run makes."""

    free_disk: dict[Path, int]
    free_memory: int
    java: str
    cpu_loss: float
    """Of the test step on the CPU."""


def check(target: Private | Joined, gpus: float | None) -> None:
    """Print each node's state. Raises the error that would stop a search, if there is one."""
    # Ray's start replaces our SIGTERM handler.
    with session(target, Demand(_MANY_TRIALS, gpus=gpus)) as (_, capacity), interrupting():
        problems = []
        try:
            capacity.await_nodes(lambda: True)
            room = capacity.resources()
        except CaptuneError as error:
            problems.append(str(error))
        for key, found in sorted(capacity.pool.inspections.items(), key=lambda e: e[1].node.name):
            health = _health_of(key) if found.versions else "it ran no task"
            say("\n".join(_describe(found, health)))
            if not found.fault:
                problems += [f"On {found.node.name}, {lack}" for lack in _lacks(health)]
    if problems:
        raise MachineError("No search could run. " + "\n".join(problems))
    say(f"A search could run. With small models: {room}.")


def _health_of(node_id: str) -> NodeHealth | str:
    """Measure a node's health. Returns the error's text if that fails."""
    import ray  # It may be imported only once `session` has set its environment.
    from ray.exceptions import RayError

    from search.cluster.placement import on_node

    runs_go_to = [Path.cwd()] if node_id == ray.get_runtime_context().get_node_id() else []
    question = ray.remote(**on_node(node_id))(_measure_health).remote(*runs_go_to)
    try:
        health: NodeHealth = ray.get(question, timeout=_SECONDS_TO_ANSWER)
    except RayError as error:
        return last_line(error)
    return health


def _describe(found: Inspection, health: NodeHealth | str) -> Iterator[str]:
    rows = [("Versions", ", ".join(f"{name} {number}" for name, number in found.versions.items()))]
    rows += [("GPU", _describe_gpu(gpu)) for gpu in found.tested_gpus]
    if not found.tested_gpus:
        rows.append(("GPU", "not tried" if found.node.gpu_count else "none"))
    if isinstance(health, str):
        rows.append(("CPU", f"no training step: {health}"))
    else:
        disks = (f"{_gb(free)} free in {folder}" for folder, free in health.free_disk.items())
        rows += [
            ("CPU", f"a training step gives a loss of {health.cpu_loss:.2f}"),
            ("Memory", f"{_gb(health.free_memory)} free"),
            ("Disk", ", ".join(disks)),
            ("Java", health.java),
        ]
    yield f"{found.node}{' is left out' if found.fault else ''}"
    yield from (f"  {label:<10}{text}" for label, text in rows)


def _describe_gpu(gpu: Gpu) -> str:
    if gpu.fault:
        return gpu.complaint.removeprefix("GPU ")
    step = f"its training step is within {gpu.deviation:.1e} of the CPU's"
    mode = "in exclusive-process mode, " if gpu.is_exclusive else ""
    return f"{gpu}: {mode}{_gb(gpu.free_bytes)} free, and {step}".removeprefix("GPU ")


def _lacks(health: NodeHealth | str) -> Iterator[str]:
    """What would keep a search from running on the node."""
    if isinstance(health, str) or not math.isfinite(health.cpu_loss):
        yield "a training step on the CPU fails. Install the libraries there again."
        return
    if health.free_memory < _LEAST_MEMORY:
        yield f"only {_gb(health.free_memory)} of memory is free. End other programs."
    for folder, free in health.free_disk.items():
        if free < _LEAST_DISK:
            yield f"only {_gb(free)} is free in {folder}. Make room there."


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"


def _measure_health(*other_folders: Path) -> NodeHealth:
    use_threads(1)
    folders = (*other_folders, Path(tempfile.gettempdir()), cache_folder().absolute())
    return NodeHealth(
        {folder: _free_disk(folder) for folder in folders},
        free_memory(),
        _java(),
        float(training_step("cpu")[0]),
    )


def _free_disk(folder: Path) -> int:
    return shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free


def _java() -> str:
    """Java's version, or why there is none."""
    try:
        command = java_command("-version")
        answer = subprocess.run(command, capture_output=True, timeout=_JAVA_SECONDS)
        if answer.returncode:
            raise JavaError(first_complaint(answer.stdout + answer.stderr))
    except (JavaError, OSError, subprocess.TimeoutExpired) as error:
        return f"none that works ({error}), so METEOR and --tokenizer ptb cannot run here"
    return first_complaint(answer.stderr)

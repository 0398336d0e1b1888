"""Going through a search's start with no search, and saying what each node has."""

import math
from collections.abc import Iterator
from pathlib import Path

from data.errors import CaptuneError, MachineError
from models.gpu.card import Card
from search.cluster.inspection import Inspection
from search.cluster.resources import Demand
from search.cluster.session import session
from search.cluster.signals import interrupting
from search.cluster.target import Joined, Private
from search.cluster.vitals import Vitals, take_vitals
from search.report.console import say

_MANY_TRIALS = 1000
_SECONDS_TO_ANSWER = 300
# Below these, not even the demo's search is safe.
_LEAST_DISK, _LEAST_MEMORY = 200e6, 500e6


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
        for key, found in sorted(capacity.roster.inspections.items(), key=lambda e: e[1].node.name):
            vitals = _vitals_of(key) if found.versions else "it ran no task"
            say("\n".join(_describe(found, vitals)))
            if not found.fault:
                problems += [f"On {found.node.name}, {lack}" for lack in _lacks(vitals)]
    if problems:
        raise MachineError("No search could run. " + "\n".join(problems))
    say(f"A search could run. With small models: {room}.")


def _vitals_of(node_id: str) -> Vitals | str:
    """Or else what went wrong."""
    import ray  # It may be imported only once its switches are set.
    from ray.exceptions import RayError

    from search.cluster.placement import on_node

    runs_go_to = [Path.cwd()] if node_id == ray.get_runtime_context().get_node_id() else []
    question = ray.remote(**on_node(node_id))(take_vitals).remote(*runs_go_to)
    try:
        vitals: Vitals = ray.get(question, timeout=_SECONDS_TO_ANSWER)
    except RayError as error:
        return str(error).strip().rpartition("\n")[2]
    return vitals


def _describe(found: Inspection, vitals: Vitals | str) -> Iterator[str]:
    rows = [("Versions", ", ".join(f"{name} {number}" for name, number in found.versions.items()))]
    rows += [("GPU", _describe_card(card)) for card in found.cards]
    if not found.cards:
        rows.append(("GPU", "not tried" if found.node.gpu_count else "none"))
    if isinstance(vitals, str):
        rows.append(("CPU", f"no training step: {vitals}"))
    else:
        disks = (f"{_gb(free)} free in {folder}" for folder, free in vitals.free_disk.items())
        rows += [
            ("CPU", f"a training step gives a loss of {vitals.cpu_loss:.2f}"),
            ("Memory", f"{_gb(vitals.free_memory)} free"),
            ("Disk", ", ".join(disks)),
            ("Java", vitals.java),
        ]
    yield f"{found.node}{' is left out' if found.fault else ''}"
    yield from (f"  {label:<10}{text}" for label, text in rows)


def _describe_card(card: Card) -> str:
    if card.fault:
        return card.complaint.removeprefix("GPU ")
    step = f"its training step is within {card.deviation:.1e} of the CPU's"
    return f"{card}: {_gb(card.free_bytes)} free, and {step}".removeprefix("GPU ")


def _lacks(vitals: Vitals | str) -> Iterator[str]:
    if isinstance(vitals, str) or not math.isfinite(vitals.cpu_loss):
        yield "a training step on the CPU fails. Install the libraries there again."
        return
    if vitals.free_memory < _LEAST_MEMORY:
        yield f"only {_gb(vitals.free_memory)} of memory is free. End other programs."
    for folder, free in vitals.free_disk.items():
        if free < _LEAST_DISK:
            yield f"only {_gb(free)} is free in {folder}. Make room there."


def _gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"

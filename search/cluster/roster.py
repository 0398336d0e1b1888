"""A cluster's nodes as they come and go. Each is inspected before it counts."""

import time
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from data.errors import InputError
from search.cluster.inspection import Inspection, inspect_node
from search.cluster.placement import on_node
from search.cluster.resources import Node
from search.record.versions import installed_versions, mismatch

_SECONDS_TO_ANSWER = 300
# Ray would hide the GPUs from a task that asks for none, and trials may hold all of them.
_SEEING_THE_GPUS = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}


class Roster:
    def __init__(self, tries_gpus: bool, known: dict[str, Inspection] | None = None) -> None:
        self.inspections = known or {}
        """By Ray's id of the node."""
        self._tries_gpus, self._ours = tries_gpus, installed_versions()
        self._asked: dict[str, tuple[Any, float]] = {}

    def __len__(self) -> int:
        return len(self.inspections) + len(self._asked)

    @property
    def is_inspecting(self) -> bool:
        return bool(self._asked)

    @property
    def sound(self) -> list[Node]:
        return [found.node for found in self.inspections.values() if not found.fault]

    @property
    def left_out(self) -> dict[str, Inspection]:
        return {key: found for key, found in self.inspections.items() if found.fault}

    def leave_out(self, key: str, why: str) -> None:
        if key in self.inspections:  # If not, its inspection will find the same.
            self.inspections[key] = replace(self.inspections[key], fault=why)

    def look(self) -> None:
        """It waits for no answer, so that a node that joins holds up no trial."""
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        self.inspections = {key: found for key, found in self.inspections.items() if key in alive}
        self._asked = {key: asked for key, asked in self._asked.items() if key in alive}
        for key in alive.keys() - self.inspections.keys():
            node = Node.declared(alive[key]["NodeManagerHostname"], alive[key]["Resources"])
            if key not in self._asked:
                self._asked[key] = self._ask(key, node), time.monotonic()
            if found := _answer(node, *self._asked[key]):
                self.inspections[key] = found
                del self._asked[key]

    def require_same_versions(self) -> None:
        for found in self.inspections.values():
            if problem := found.versions and mismatch(found.node.name, found.versions, self._ours):
                raise InputError(problem)

    def _ask(self, key: str, node: Node) -> Any:
        task = ray.remote(runtime_env=_SEEING_THE_GPUS, max_calls=1, **on_node(key))(inspect_node)
        return task.remote(node.cores, node.gpu_count, self._tries_gpus)


def _answer(node: Node, question: Any, asked_at: float) -> Inspection | None:
    if ray.wait([question], timeout=0)[0]:
        try:
            found: Inspection = ray.get(question)
            return found
        except RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
    elif time.monotonic() - asked_at < _SECONDS_TO_ANSWER:
        return None
    else:
        cause = f"there was no answer in {_SECONDS_TO_ANSWER} seconds"
    return Inspection(node, fault=f"Ray cannot run a task ({cause}). Restart Ray there.")

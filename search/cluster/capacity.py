"""A cluster's nodes as they come and go: their versions, and the room that they have for trials."""

import json
import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from data.errors import InputError, counted
from search.cluster.resources import Demand, Node, Resources, share_out, this_node
from search.record.versions import installed_versions, mismatch

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 2
_PROBE_SECONDS = 120
# `ray up` returns before the workers have joined, and its first run installs torch on each.
_WAIT_FOR_A_NEEDED_NODE = 15 * 60
_WAIT_FOR_A_GPU = 60
# `ray up` leaves this on the head, as JSON.
_LAUNCH_FILE = Path("~/ray_bootstrap_config.yaml")


class Capacity:
    def __init__(self, demand: Demand) -> None:
        self._demand = demand
        self._nodes: dict[str, Node] = {}
        self._launch: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self._launch = json.loads(_LAUNCH_FILE.expanduser().read_bytes())
        self._looked = 0.0
        self._resources: Resources | None = None

    def await_nodes(self, keep_going: Callable[[], bool]) -> None:
        """Wait for listed workers that the trials need, and refuse what no node can meet."""
        began, told = time.monotonic(), False
        while keep_going():
            self._look()
            absent, waited = self._absent_workers(), time.monotonic() - began
            try:
                chosen = self._share_out()
            except InputError:
                if not absent or waited > _WAIT_FOR_A_NEEDED_NODE:
                    raise
            else:
                on_cpus_by_default = self._demand.gpus is None and not chosen.gpus
                if not (absent and on_cpus_by_default and waited < _WAIT_FOR_A_GPU):
                    return
            if not told:
                log.info("Waiting for %s to join.", counted(absent, "worker"))
                told = True
            time.sleep(1)

    def resources(self) -> Resources:
        before = self._resources
        if before is not None and time.monotonic() - self._looked < _SECONDS_BETWEEN_LOOKS:
            return before
        self._look()
        try:
            now = self._share_out()
        except InputError:
            if before is None:
                raise
            now = replace(before, slots=0)  # Its nodes were lost, and may come back.
        if now.gpus and self._demand.gpus is None:
            # Keep the GPU share fixed once trials run, since mixed shares leave gaps on a GPU. If
            # the GPUs are lost, trials then wait for them and do not move to CPUs.
            self._demand = replace(self._demand, gpus=now.gpus, cpus=now.cpus)
        if now != before:
            log.info("%s: %s.", counted(len(self._nodes), "node"), now)
        self._resources = now
        return now

    def _share_out(self) -> Resources:
        return share_out(self._demand, list(self._nodes.values()), self._startable())

    def _look(self) -> None:
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        self._nodes = {key: node for key, node in self._nodes.items() if key in alive}
        probes = {key: _probe(node) for key, node in alive.items() if key not in self._nodes}
        for key, probe in probes.items():
            with suppress(RayError):  # If the node is still alive, the next look asks it again.
                node, versions = ray.get(probe, timeout=_PROBE_SECONDS)
                if problem := mismatch(node.name, versions, installed_versions()):
                    raise InputError(problem)
                self._nodes[key] = node
        self._looked = time.monotonic()

    def _absent_workers(self) -> int:
        provider = self._launch.get("provider", {})
        with suppress(OSError):
            # The file outlives its cluster, so it counts only if it names a node of this one.
            head = socket.gethostbyname(provider["head_ip"]) if "head_ip" in provider else None
            if any(node["NodeManagerAddress"] == head for node in ray.nodes()):
                return max(0, 1 + len(provider["worker_ips"]) - len(self._nodes))
        return 0

    def _startable(self) -> list[Node]:
        if len(self._nodes) > self._launch.get("max_workers", 0):
            return []
        return [
            _node(name, kind["resources"])
            for name, kind in self._launch.get("available_node_types", {}).items()
            if kind.get("resources") and kind.get("max_workers")
        ]


def _node(name: str, resources: dict[str, float]) -> Node:
    return Node(name, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def _probe(listed: dict[str, Any]) -> Any:
    declared = _node("", listed["Resources"])
    pinned: Any = NodeAffinitySchedulingStrategy(listed["NodeID"], soft=False)
    task = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=pinned)(
        lambda: (this_node(declared.cores, declared.gpu_count), installed_versions())
    )
    return task.remote()

"""The nodes that may yet join a cluster: those that `ray up` lists, and an autoscaler's."""

import json
import os
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray

from search.cluster.resources import Demand, Node

# `ray up` leaves this on the head, as JSON.
_LAUNCH_FILE = Path("~/ray_bootstrap_config.yaml")
_SET_BY_KUBERAY = "KUBERAY_GEN_RAY_START_CMD"
_HEAD = "node:__internal_head__"


@dataclass(frozen=True)
class Supply:
    listed: int = 0
    """How many nodes there are once all have joined, the head included."""
    kinds: list[Node] = field(default_factory=list)
    """What an autoscaler can start."""
    most_workers: int = 0
    is_open_ended: bool = False
    """There may be an autoscaler that does not say what it can start, as KubeRay's does not."""

    @classmethod
    def of_this_cluster(cls) -> "Supply":
        launch: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            launch = json.loads(_LAUNCH_FILE.expanduser().read_bytes())
        kinds = [
            Node.declared(name, kind["resources"])
            for name, kind in launch.get("available_node_types", {}).items()
            if kind.get("resources") and kind.get("max_workers")
        ]
        listed = _listed_nodes(launch.get("provider", {}))
        if listed or kinds:
            return cls(listed, kinds, launch.get("max_workers", 0))
        heads = [node["Resources"] for node in ray.nodes() if _HEAD in node["Resources"]]
        only_directs = not any(head.get("CPU") for head in heads)
        return cls(is_open_ended=only_directs or _SET_BY_KUBERAY in os.environ)

    def absent(self, present: int) -> int:
        return max(0, self.listed - present)

    def startable(self, present: int) -> list[Node]:
        return self.kinds if present <= self.most_workers else []


def ask_for_a_worker(demand: Demand) -> None:
    """An autoscaler starts nodes for tasks that are left pending. These hold nothing once run."""
    for gpus in [1, 0] if demand.gpus is None else [demand.gpus]:
        ray.remote(num_cpus=demand.cpus or 1, num_gpus=gpus)(lambda: None).remote()


def _listed_nodes(provider: dict[str, Any]) -> int:
    with suppress(OSError):
        # The file outlives its cluster, so it counts only if it names a node of this one.
        head = socket.gethostbyname(provider["head_ip"]) if "head_ip" in provider else None
        if any(node["NodeManagerAddress"] == head for node in ray.nodes()):
            return 1 + len(provider["worker_ips"])
    return 0

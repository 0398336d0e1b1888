"""Inspecting a node. This imports little, since the node's libraries may be the wrong ones."""

import socket
from dataclasses import dataclass, field

from models.device.gpu import Gpu, try_gpus, visible_ids
from models.device.memory import free_memory
from search.cluster.resources import Node
from search.record.versions import installed_versions


@dataclass(frozen=True)
class Inspection:
    """A node's hardware, its libraries' versions, and how each GPU did in a test step."""

    node: Node
    versions: dict[str, str] = field(default_factory=dict)
    tested_gpus: list[Gpu] = field(default_factory=list)
    fault: str = ""
    """Why the node gets no trials, if it gets none."""

    @classmethod
    def of(cls, cores: int, gpu_count: int, tested_gpus: list[Gpu]) -> "Inspection":
        free = min((gpu.free_bytes for gpu in tested_gpus), default=None)
        is_exclusive = any(gpu.is_exclusive for gpu in tested_gpus)
        node = Node(socket.gethostname(), cores, gpu_count, free, is_exclusive, free_memory())
        return cls(node, installed_versions(), tested_gpus, _fault(tested_gpus))


def inspect_node(cores: int, gpu_count: int, tries_gpus: bool) -> Inspection:
    return Inspection.of(cores, gpu_count, try_gpus(visible_ids(gpu_count)) if tries_gpus else [])


def _fault(tested_gpus: list[Gpu]) -> str:
    healthy = ",".join(gpu.id for gpu in tested_gpus if not gpu.fault)
    # Eight GPUs behind one old driver need to say so only once.
    complaints = {gpu.fault: gpu.complaint for gpu in reversed(tested_gpus) if gpu.fault}
    remedy = f" To use its other GPUs, start Ray there with CUDA_VISIBLE_DEVICES={healthy}."
    return " ".join(complaints.values()) + (remedy if complaints and healthy else "")

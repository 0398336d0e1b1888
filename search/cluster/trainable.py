"""The Tune trainable: a step runs a training up to its next report, such as an epoch's end."""

import gc
import os
import socket
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray
import torch
from ray import tune

from data.errors import MachineError
from models.device.gpu import GpuError
from models.training.gpu_test import require_working_gpu
from search.cluster.placement import healthy_nodes
from search.cluster.resources import Resources
from search.trial.worker import run_trial


class Place(NamedTuple):
    """Where a worker runs: Ray's id of the node, and the GPUs that it sees."""

    node: str
    gpu: str


@dataclass
class GpuFailedError(Exception):
    """A worker's GPU has failed. It is raised, not returned, so that Tune ends that worker."""

    place: Place
    host: str
    complaint: str
    is_at_start: bool
    """Whether the worker had yet to report anything."""

    def __str__(self) -> str:
        return f"On {self.host}, {self.complaint}"


class CaptionTrial(tune.Trainable):
    """Runs `run_trial` on a Tune worker, one event for each step.

    It is a class, not a function, so that no epoch starts before the policy has seen the last one.
    """

    _is_at_start = True

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        resources: Resources = config["resources"]
        bundle, where = {"CPU": resources.cpus, "GPU": resources.gpus}, healthy_nodes(resources)
        return tune.PlacementGroupFactory([bundle], bundle_label_selector=[where])

    def setup(self, config: dict[str, Any]) -> None:
        self._events = run_trial(config["spec"], config["storage"], config["resources"].gpus)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take on the next trial, which spares the seconds that a new worker needs to start."""
        self.setup(new_config)
        if torch.cuda.is_initialized():  # Free memory for the other trials on this GPU.
            gc.collect()
            torch.cuda.empty_cache()
        return True

    def step(self) -> dict[str, Any]:
        node = ray.get_runtime_context().get_node_id()
        place, host = Place(node, os.environ.get("CUDA_VISIBLE_DEVICES", "")), socket.gethostname()
        try:
            # A trial that was left pending can reach a new node before the driver has tried it.
            if self.config["resources"].gpus:
                require_working_gpu()
            event = next(self._events)
        except GpuError as error:
            raise GpuFailedError(place, host, str(error), self._is_at_start) from None
        except MachineError as error:
            return {"fault": f"On {host}, {error}"}
        self._is_at_start = False
        return {"event": event, "place": place}

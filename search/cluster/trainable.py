"""The Tune trainable: a step is one epoch, and one more step scores the decoding options."""

import gc
import socket
from typing import Any

import torch
from ray import tune

from data.errors import MachineError
from search.trial.worker import run_trial


class CaptionTrial(tune.Trainable):
    """A class, not a function, so that no epoch starts before the policy has seen the last one."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])

    def setup(self, config: dict[str, Any]) -> None:
        self._events = run_trial(config["order"], config["storage"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take on the next trial, which spares the seconds that a new worker needs to start."""
        self.setup(new_config)
        if torch.cuda.is_initialized():  # Free memory for the other trials on this GPU.
            gc.collect()
            torch.cuda.empty_cache()
        return True

    def step(self) -> dict[str, Any]:
        try:
            return {"event": next(self._events)}
        except MachineError as error:
            return {"fault": f"On {socket.gethostname()}, {error}"}

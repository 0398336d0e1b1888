"""The Tune trainable: a step is one epoch, and one more step scores the decoding options."""

from typing import Any

from ray import tune

from models.checkpoint import CheckpointError
from search.journal import TrialEnded
from search.worker import run_trial


class CaptionTrial(tune.Trainable):
    """A class, not a function, so that no epoch starts before ASHA has judged the last one."""

    def setup(self, config: dict[str, Any]) -> None:
        self._events = run_trial(config["order"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take on the next trial, which spares the seconds that a new worker needs to start."""
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        try:
            event = next(self._events)
        except CheckpointError as error:
            return {"fault": str(error), "done": True}
        return {"event": event, "done": isinstance(event, TrialEnded)}

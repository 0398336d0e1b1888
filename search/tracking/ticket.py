"""What a command and a sender say to each other.

The sender starts with a `Ticket`. Its input then gets an empty line whenever the journal has
grown, and last the command's outcome. Its output has lines for the user, and last `ALL_SENT`.
"""

from pathlib import Path

from pydantic import BaseModel

ALL_SENT = "all sent"
TITLES = {"mlflow": "MLflow", "wandb": "W&B"}


class Ticket(BaseModel, frozen=True):
    """The run that a sender is to follow."""

    run: Path
    store: Path
    """It has the references of the sample captions."""
    steps_per_epoch: int
    earlier_events: int
    """How many the journal had when the command began."""
    is_remote: bool

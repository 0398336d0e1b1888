"""The record of a training. It needs no torch, so that reading a run is quick."""

from collections.abc import Sequence

from models.settings import Decoding, Parameters, Settings


class Epoch(Settings):
    """What one epoch achieved."""

    epoch: int
    train_loss: float
    val_loss: float
    objective: float
    """On the validation split, under greedy decoding."""
    learning_rate: float
    """At the epoch's first step."""
    training_seconds: float
    validation_seconds: float
    samples: dict[str, str]
    """Greedy captions of the first validation images."""

    @property
    def seconds(self) -> float:
        return self.training_seconds + self.validation_seconds


class DecodingScore(Settings):
    decoding: Decoding
    score: float


def kept_epoch(history: Sequence[Epoch]) -> Epoch:
    """The epoch whose weights a training keeps: the first with the lowest validation loss."""
    return min(history, key=lambda epoch: epoch.val_loss)


def is_finished(history: Sequence[Epoch], chosen: Parameters) -> bool:
    if len(history) >= chosen.max_epochs:
        return True
    if not history or chosen.patience == "none":
        return False
    return len(history) - kept_epoch(history).epoch >= chosen.patience

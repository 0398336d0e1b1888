"""The record of a training. It needs no torch, so that reading a run is quick."""

from collections.abc import Sequence
from operator import not_

from pydantic import Field

from models.settings import Decoding, Epochs, Parameters, Settings


class Epoch(Settings):
    """What a training had achieved at a validation, which as a rule ends an epoch.

    A phase whose length is not whole ends with a shorter epoch.
    """

    epoch: Epochs
    """How many epochs had been trained."""
    train_loss: float
    val_loss: float
    objective: float
    """The objective's value on the validation split, under greedy decoding."""
    learning_rate: float
    """At the epoch's first step."""
    training_seconds: float
    """Since the validation before it."""
    validation_seconds: float
    samples: dict[str, str]
    """Greedy captions of the first validation images."""
    is_best: bool
    """Whether it beat every epoch before it, so that its weights were kept."""
    self_critical: bool = False
    reward: float | None = None
    """The mean CIDEr of a self-critical epoch's samples."""
    unfinished_share: float | None = None
    """The share of greedy validation captions that end on a word such as "a" or "with"."""
    words_used: int | None = None
    """How many different words those captions have."""
    interim: bool = Field(default=False, exclude_if=not_)
    """Whether it was made inside an epoch, at a rung or a deadline. That changes no training."""
    metric_seconds: float = 0
    """The part of `validation_seconds` that the objective's scoring took."""

    @property
    def seconds(self) -> float:
        return self.training_seconds + self.validation_seconds


class DecodingScore(Settings):
    """The validation score that one way of decoding gave."""

    decoding: Decoding
    score: float


def epoch_ends(history: Sequence[Epoch]) -> list[Epoch]:
    """The validations that every training of a configuration has, wherever it is paused."""
    return [epoch for epoch in history if not epoch.interim]


def best_epoch(history: Sequence[Epoch]) -> Epoch:
    """The validation whose weights a training keeps. An interim one counts only until the next."""
    rivals = reversed([*epoch_ends(history), history[-1]])
    return next((epoch for epoch in rivals if epoch.is_best), history[0])


def likelihood_epochs(history: Sequence[Epoch]) -> list[Epoch]:
    return [epoch for epoch in history if not epoch.self_critical]


def self_critical_count(history: Sequence[Epoch]) -> int:
    """How many self-critical epochs have ended."""
    return sum(epoch.self_critical for epoch in epoch_ends(history))


def is_past_likelihood(history: Sequence[Epoch], chosen: Parameters) -> bool:
    """Whether `max_epochs` or early stopping has ended the likelihood epochs."""
    if not (done := epoch_ends(likelihood_epochs(history))):
        return False  # Even with a `max_epochs` of 0, the initial weights are validated.
    if len(done) >= chosen.max_epochs:
        return True
    if chosen.patience == "none":
        return False
    return len(done) - best_epoch(done).epoch >= chosen.patience


def is_finished(history: Sequence[Epoch], chosen: Parameters) -> bool:
    self_critical = self_critical_count(history)
    return is_past_likelihood(history, chosen) and self_critical >= chosen.self_critical_epochs

"""What the trainer and the decoder ask of an architecture."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from models.packing import State, Words
from models.settings import Parameters


@dataclass(frozen=True)
class ModelSpec:
    """All that is needed to build a network."""

    parameters: Parameters
    """The whole configuration: the trainer's parameters, and the architecture's options."""
    feature_size: int
    vocabulary_size: int

    @property
    def options(self) -> Any:
        """The configuration as an instance of the architecture's `Options`, and of its bases'."""
        return self.parameters


class Network(nn.Module, ABC):
    """Any model that gives the next word's scores from an image and the words so far.

    A subclass defines `look` and `logits`, and may declare `class Options(captune.Options)`. Its
    `__init__` only builds shapes, since it also runs to size a model and to load a trained one.
    """

    unused_parameters: ClassVar[frozenset[str]] = frozenset()
    """Inherited parameters with no effect on this architecture. A search does not vary them."""
    sees_grid: ClassVar[bool] = False
    """Whether `look` needs a grid of patch features, and not one vector for each image."""

    feature_mean: Tensor | None
    """Set this buffer to zeros, and the trainer fills it with the training features' mean."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("feature_mean", None)

    def fill_weights(self, tokens: Sequence[str]) -> None:
        """Set the weights that a new training starts from. By default they stay as torch made them.

        `tokens` has the text of each token number, for looking up pretrained embeddings. torch's
        global generator is seeded.
        """

    @abstractmethod
    def look(self, features: Tensor) -> State:
        """The state before the start token, from the encoder's features: [captions, width]."""

    @abstractmethod
    def logits(self, words: Words, state: State) -> tuple[Tensor, State]:
        """Scores for the word after each of `words`, and the state after each caption's last.

        The scores are [positions, vocabulary], in a new tensor that the decoder may overwrite.
        """

    def loss(self, features: Tensor, words: Words, targets: Tensor) -> Tensor:
        """The cross-entropy of the word that follows each of `words`, summed."""
        logits, _ = self.logits(words, self.look(features))
        return nn.functional.cross_entropy(logits, targets, reduction="sum")

    def reorder_state(self, state: State, rows: Tensor) -> State:
        """The state of the captions at `rows`, where a beam search may repeat or drop any.

        Override it to keep a large tensor once for each image, with only an index for each beam.
        """
        return {name: tensor.index_select(0, rows) for name, tensor in state.items()}

    @property
    def activations_per_word(self) -> int:
        """About how many numbers a training step holds for each word, for sharing out a GPU."""
        return 2 * self.spec.vocabulary_size  # the logits and their gradients

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

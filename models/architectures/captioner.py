"""What all architectures share. They differ in where the image enters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from models.layers.recurrent import Recurrent
from models.layers.softmax_layer import SoftmaxLayer
from models.packing import State, Words
from models.settings import Parameters


@dataclass(frozen=True)
class ModelSpec:
    """All that is needed to build a network."""

    parameters: Parameters
    feature_size: int
    vocabulary_size: int


class Captioner(nn.Module, ABC):
    """An image projection, word embeddings, a recurrent stack and a softmax layer.

    A subclass defines `start`, and may extend `read`. Training and decoding both go through
    those two methods, so they cannot disagree. CONTRIBUTING.md has an example.
    """

    unused_parameters: ClassVar[frozenset[str]] = frozenset()
    """Parameters with no effect on this architecture. A search does not vary them."""

    def __init__(
        self,
        spec: ModelSpec,
        *,
        image_size: int | None = None,
        input_context: int = 0,
        output_context: int = 0,
    ) -> None:
        """Build the layers.

        Args:
            spec: The hyperparameters and the sizes that the data dictates.
            image_size: The projected image's width, if not `image_embedding_size`.
            input_context: The width of a per-caption vector joined to every word.
            output_context: The width of a per-caption vector joined to every recurrent output.
        """
        super().__init__()
        self.spec = spec
        chosen = spec.parameters
        self.image_dropout = nn.Dropout(chosen.image_dropout)
        self.projection = nn.Linear(spec.feature_size, image_size or chosen.image_embedding_size)
        self.embedding = nn.Embedding(spec.vocabulary_size, chosen.embedding_size)
        self.embedding_dropout = nn.Dropout(chosen.embedding_dropout)
        self.recurrent = Recurrent(
            chosen.cell, chosen.embedding_size, chosen.hidden_size, chosen.layers, input_context
        )
        self.output_dropout = nn.Dropout(chosen.output_dropout)
        self.softmax = SoftmaxLayer(chosen.hidden_size, spec.vocabulary_size, output_context)
        if chosen.embeddings == "tied":
            self.embedding.weight = self.softmax.from_output.weight
        centred = chosen.feature_norm.startswith("centred")
        self.feature_mean: Tensor | None
        self.register_buffer("feature_mean", torch.zeros(spec.feature_size) if centred else None)

    @abstractmethod
    def start(self, image: Tensor) -> State:
        """The state before the start token, from one projected image for each caption."""

    def read(self, words: Words, state: State) -> tuple[Tensor, State]:
        """The softmax layer's input after each word, and the state after the last."""
        dropping = self.training and self.embedding_dropout.p > 0
        if dropping or self.recurrent.uses_torch_module:
            vectors, lookup = self.embedding_dropout(self.embedding(words.ids)), None
        else:
            distinct, lookup = words.ids.unique(return_inverse=True)
            vectors = self.embedding(distinct)
        return self.recurrent.forward(vectors, words, state, lookup)

    def look(self, features: Tensor) -> State:
        """The state before the start token, from the encoder's features."""
        if self.feature_mean is not None:
            features = features - self.feature_mean
        if self.spec.parameters.feature_norm.endswith("l2"):
            features = nn.functional.normalize(features, dim=1)
        return self.start(self.projection(self.image_dropout(features)))

    def logits(self, words: Words, state: State) -> tuple[Tensor, State]:
        """Scores for the word that follows each of `words`."""
        outputs, state = self.read(words, state)
        return self.softmax.logits(self.output_dropout(outputs), words, state), state

    def loss(self, features: Tensor, words: Words, targets: Tensor) -> Tensor:
        """The cross-entropy of the word that follows each of `words`, summed.

        Label smoothing changes its gradient and not its value, so that losses stay comparable.
        """
        outputs, state = self.read(words, self.look(features))
        smoothing = self.spec.parameters.label_smoothing
        return self.softmax.loss(self.output_dropout(outputs), words, state, targets, smoothing)

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

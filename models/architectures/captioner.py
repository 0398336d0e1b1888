"""What the recurrent architectures share. They differ in where the image enters."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from models import settings
from models.layers.features import FeatureNorm, Normalisation
from models.layers.recurrent import Cell, Recurrent
from models.layers.softmax_layer import SoftmaxLayer
from models.network import ModelSpec, Network, State, Words
from models.settings import BelowOne, Follows, Needs, Size

_LikeHiddenSize = Annotated[Size, Follows("hidden_size")]


class Captioner(Network):
    """An image projection, word embeddings, a recurrent stack and a softmax layer.

    A subclass defines `start`, and may extend `read`. Training and decoding both go through
    those two methods, so they cannot disagree. CONTRIBUTING.md has an example.
    """

    class Options(settings.Options):
        """The parameters of a recurrent captioner, which a space can search."""

        cell: Cell = "lstm"
        layers: Annotated[int, Field(ge=1, le=100)] = 1
        hidden_size: Size = 256
        embedding_size: Annotated[_LikeHiddenSize, Needs("embeddings", "separate")] = 256
        image_embedding_size: _LikeHiddenSize = 256
        embeddings: Literal["separate", "tied"] = "separate"
        label_smoothing: BelowOne = 0.0
        image_dropout: BelowOne = 0.0
        embedding_dropout: BelowOne = 0.0
        output_dropout: BelowOne = 0.0
        feature_norm: Normalisation = "l2"
        init: Literal["xavier", "default"] = "xavier"

        @model_validator(mode="before")
        @classmethod
        def _fit_tied_embeddings(cls, given: Any) -> Any:
            """Set `embedding_size` to `hidden_size` if one matrix both reads and writes words."""
            defaults = {name: field.default for name, field in cls.model_fields.items()}
            if not isinstance(given, dict) or (defaults | given)["embeddings"] != "tied":
                return given
            return given | {"embedding_size": (defaults | given)["hidden_size"]}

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
        super().__init__(spec)
        chosen: Captioner.Options = spec.options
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
        # Centring goes through `feature_mean`, which is the name that saved weights have for it.
        if chosen.feature_norm.startswith("centred"):
            self.feature_mean = torch.zeros(spec.feature_size)
        after_centring = {"centred": "none", "centred_l2": "l2"}
        norm = after_centring.get(chosen.feature_norm, chosen.feature_norm)
        self._normalise = FeatureNorm(norm, spec.feature_size)

    def fill_weights(self, tokens: Sequence[str]) -> None:
        """Apply `init` to every layer, a subclass's too, except where `__init__` set weights."""
        if self.spec.options.init != "xavier":
            return
        with self._keeping_preset_weights():
            for name, parameter in self.named_parameters():
                if parameter.dim() > 1:
                    nn.init.xavier_uniform_(parameter)
                elif name.rpartition(".")[2].startswith("bias"):
                    nn.init.zeros_(parameter)
            self.recurrent.open_forget_gates()

    @abstractmethod
    def start(self, image: Tensor) -> State:
        """The state before the start token, from projected images: [captions, image_size]."""

    def read(self, words: Words, state: State) -> tuple[Tensor, State]:
        """The softmax layer's input, [positions, hidden_size], and the state after the words."""
        dropping = self.training and self.embedding_dropout.p > 0
        if dropping or self.recurrent.uses_torch_module:
            vectors, lookup = self.embedding_dropout(self.embedding(words.ids)), None
        else:  # Each distinct word is then multiplied by the input weights only once.
            distinct, lookup = words.ids.unique(return_inverse=True)
            vectors = self.embedding(distinct)
        return self.recurrent.forward(vectors, words, state, lookup)

    def look(self, features: Any) -> State:
        if self.feature_mean is not None:
            features = features - self.feature_mean
        return self.start(self.projection(self.image_dropout(self._normalise(features))))

    def logits(self, words: Words, state: State) -> tuple[Tensor, State]:
        outputs, state = self.read(words, state)
        return self.softmax.logits(self.output_dropout(outputs), words, state), state

    def loss(self, features: Any, words: Words, targets: Tensor) -> Tensor:
        """The summed cross-entropy. Label smoothing changes its gradient, but not its value."""
        outputs, state = self.read(words, self.look(features))
        smoothing = self.spec.options.label_smoothing
        return self.softmax.loss(self.output_dropout(outputs), words, state, targets, smoothing)

    @property
    def activations_per_word(self) -> int:
        chosen: Captioner.Options = self.spec.options
        # Gates, states and their gradients, in every layer.
        return super().activations_per_word + 20 * chosen.hidden_size * chosen.layers

"""A transformer decoder that attends to the image."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from models.architectures.captioner import Captioner
from models.layers.attention import PaddedLayout, TransformerLayer, assign_slots, reorder, sinusoids
from models.layers.features import FeatureNorm, Normalisation, PatchTokens
from models.layers.softmax_layer import SoftmaxLayer
from models.network import GridUse, Images, ModelSpec, Network, State, Words
from models.settings import BelowOne, Parameters, Size

# Attention to a single token would give every word the same view of the image.
_TOKENS_FROM_VECTOR = 4
_EMBEDDING_SD = 0.02


class Transformer(Network):
    """A pre-norm transformer decoder (Vaswani 2017) with tied embeddings (Press and Wolf 2017).

    There is no encoder stack. The decoder attends to a few tokens that are projected from the
    pooled vector, followed by a token for each patch if it has a grid.
    """

    sees_grid = True
    # It inherits the recurrent architectures' options, so that one space can hold both kinds.
    unused_parameters = frozenset(
        {"cell", "embedding_size", "image_embedding_size", "embeddings", "init"}
    )

    class Options(Captioner.Options):
        """The parameters of a transformer decoder, which a space can search."""

        layers: Annotated[int, Field(ge=1, le=100)] = 2
        feature_norm: Normalisation = "standardised"
        heads: Size = 4
        mlp_ratio: Annotated[int, Field(ge=1, le=100)] = 2
        residual_dropout: BelowOne = 0.1
        looks_at: Literal["auto", "grid", "vector"] = "auto"

        @model_validator(mode="after")
        def _heads_divide_the_width(self) -> Self:
            if self.hidden_size % self.heads:
                raise ValueError(
                    f"heads, {self.heads}, must divide hidden_size, {self.hidden_size}"
                )
            return self

    @classmethod
    def grid_use(cls, parameters: Parameters) -> GridUse:
        uses: dict[str, GridUse] = {"auto": "optional", "grid": "required", "vector": "none"}
        return uses[getattr(parameters, "looks_at")]  # noqa: B009

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        chosen: Transformer.Options = spec.options
        width, norm, dropout = chosen.hidden_size, chosen.feature_norm, chosen.image_dropout
        self.vector_tokens = nn.Sequential(
            FeatureNorm(norm, spec.feature_size),
            nn.Dropout(dropout),
            nn.Linear(spec.feature_size, _TOKENS_FROM_VECTOR * width),
            nn.Unflatten(1, (_TOKENS_FROM_VECTOR, width)),
        )
        self.patch_tokens = spec.grid and PatchTokens(spec.grid, width, norm, dropout)
        self.memory_norm = nn.LayerNorm(width)
        self.position_scale = nn.Parameter(torch.ones(width))
        self.embedding_dropout = nn.Dropout(chosen.embedding_dropout)
        self.layers: Any = nn.ModuleList(
            TransformerLayer(width, chosen.heads, chosen.mlp_ratio, chosen.residual_dropout, number)
            for number in range(chosen.layers)
        )
        self.output_norm = nn.LayerNorm(width)
        self.output_dropout = nn.Dropout(chosen.output_dropout)
        self.softmax = SoftmaxLayer(width, spec.vocabulary_size)

    @torch.no_grad()
    def fill_weights(self, tokens: Sequence[str]) -> None:
        with self._keeping_preset_weights():
            self.softmax.from_output.weight.normal_(std=_EMBEDDING_SD)
            self.softmax.from_output.bias.zero_()
            self.position_scale.fill_(_EMBEDDING_SD * self.spec.options.hidden_size**0.5)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Two groups, so that biases and the norms' gains get no weight decay."""
        return [
            {"params": [weight for weight in self.parameters() if weight.dim() > 1]},
            {"params": [p for p in self.parameters() if p.dim() <= 1], "weight_decay": 0.0},
        ]

    def memory(self, vectors: Tensor, patches: Tensor | None) -> Tensor:
        """The tokens that the decoder attends to: [images, tokens, width]."""
        tokens: Tensor = self.vector_tokens(vectors)
        if self.patch_tokens:
            tokens = torch.cat([tokens, self.patch_tokens(patches)], dim=1)
        normed: Tensor = self.memory_norm(tokens)
        return normed

    def look(self, features: Images) -> State:
        memory, state = self.memory(features.vectors, features.patches), assign_slots(features)
        for layer in self.layers:
            state |= layer.to_image.start(memory)
        return state

    def logits(self, words: Words, state: State) -> tuple[Tensor, State]:
        outputs, state = self._read(words, state)
        return self.softmax.logits(outputs, words, state), state

    def loss(self, features: Images, words: Words, targets: Tensor) -> Tensor:
        outputs, state = self._read(words, self.look(features))
        return self.softmax.loss(outputs, words, state, targets, self.spec.options.label_smoothing)

    def patch_weights(self, words: Words, state: State) -> Tensor:
        """The attention to each patch, averaged over all layers and heads."""
        found: list[Tensor] = []
        self._read(words, state, found)
        return torch.stack(found).mean(0)[:, _TOKENS_FROM_VECTOR:]

    def reorder_state(self, state: State, rows: Tensor) -> State:
        return reorder(state, rows)

    @property
    def activations_per_word(self) -> int:
        chosen: Transformer.Options = self.spec.options
        patches = self.spec.grid.patches if self.spec.grid else 0
        in_a_layer = (40 + 4 * chosen.mlp_ratio) * chosen.hidden_size + 8 * chosen.heads * patches
        return super().activations_per_word + chosen.layers * in_a_layer

    def _read(
        self, words: Words, state: State, attention: list[Tensor] | None = None
    ) -> tuple[Tensor, State]:
        """The softmax layer's input, [positions, width], and the state with its longer caches.

        Each layer appends its weights for the image's tokens to `attention`, if that is given.
        """
        state, layout = dict(state), PaddedLayout.of(words, state)
        embeddings = self.softmax.from_output.weight
        width, cached = embeddings.shape[1], state["keys0"].shape[2] if "keys0" in state else 0
        positions = sinusoids(cached, layout.steps, width, embeddings.device)[words.steps]
        vectors = nn.functional.embedding(words.ids, embeddings) * width**0.5
        vectors = self.embedding_dropout(vectors + self.position_scale * positions)
        for layer in self.layers:
            vectors = layer(vectors, layout, state, attention)
        return self.output_dropout(self.output_norm(vectors)), state

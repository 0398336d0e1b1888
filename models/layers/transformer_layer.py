"""One pre-norm layer of a transformer decoder, over packed words."""

import torch
from torch import Tensor, nn

from models.layers.attention import ImageAttention, SelfAttention, Table
from models.packing import State

_LONGEST_WAVE = 1000


class TransformerLayer(nn.Module):
    """Only attention needs padding, so the linear layers work on real words alone."""

    def __init__(self, width: int, heads: int, mlp_ratio: int, dropout: float, number: int) -> None:
        super().__init__()
        self.words_norm, self.image_norm, self.mlp_norm = (nn.LayerNorm(width) for _ in range(3))
        self.to_words = SelfAttention(width, heads, number)
        self.from_words = nn.Linear(width, width)
        self.to_image = ImageAttention(width, heads, number)
        self.from_image = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, mlp_ratio * width), nn.GELU(), nn.Linear(mlp_ratio * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, vectors: Tensor, table: Table, state: State, attention: list[Tensor] | None = None
    ) -> Tensor:
        """The cache in `state` grows, and `attention` gains this layer's weights for the image."""
        said = self.to_words(self.words_norm(vectors), table, state)
        vectors = vectors + self.dropout(self.from_words(said))
        asking = self.image_norm(vectors)
        if attention is not None:
            attention.append(self.to_image.weights(asking, table, state))
        vectors = vectors + self.dropout(self.from_image(self.to_image(asking, table, state)))
        result: Tensor = vectors + self.dropout(self.mlp(self.mlp_norm(vectors)))
        return result


def sinusoids(first: int, count: int, width: int, device: torch.device) -> Tensor:
    """[count, width]. Unlike learned positions, they set no limit to a caption's length."""
    channels = torch.arange(width, device=device)
    frequencies = _LONGEST_WAVE ** -(channels // 2 * 2 / width)
    angles = torch.arange(first, first + count, device=device).unsqueeze(1) * frequencies
    return (angles + channels % 2 * torch.pi / 2).sin()

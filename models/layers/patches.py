"""From an encoder's patch features to tokens that a decoder can attend to."""

import torch
from torch import Tensor, nn

from data.grid import GridShape
from models.layers.feature_norm import FeatureNorm


class PatchTokens(nn.Module):
    def __init__(self, grid: GridShape, width: int, feature_norm: str, dropout: float) -> None:
        super().__init__()
        self.normalise = FeatureNorm(feature_norm, grid.width, of_patches=True)
        self.dropout = nn.Dropout(dropout)
        self.projection = nn.Linear(grid.width, width)
        # A detector's regions come in no fixed order, so they get no positions.
        self.positions = nn.Parameter(torch.zeros(grid.patches, width)) if grid.columns else None

    def forward(self, patches: Tensor) -> Tensor:
        tokens: Tensor = self.projection(self.dropout(self.normalise(patches)))
        return tokens if self.positions is None else tokens + self.positions

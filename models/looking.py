"""Where in the photo a network looked as it wrote each word."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from data.grid import Grid
from data.store import Features
from data.vocabulary import EDGE
from models.images import Images
from models.network import Network
from models.packing import Words


@torch.no_grad()
def where_it_looked(
    network: Network, features: Features, grid: Grid | None, captions: Sequence[Sequence[int]]
) -> list[NDArray[np.float32]] | None:
    """For each caption's token numbers, [words, patches] shares that add up to 1 for each word.

    None for a network that does not attend to patches.
    """
    if network.spec.grid is None or grid is None:
        return None
    network.eval()
    maps = []
    for row, caption in enumerate(captions):
        image = Images.of(features[row : row + 1], grid[row : row + 1], network.device)
        ids = torch.tensor([EDGE, *caption[:-1]], device=network.device)
        words = Words(torch.zeros_like(ids), [1] * len(ids), ids)
        if (
            weights := network.patch_weights(words, network.look(network.as_features(image)))
        ) is None:
            return None
        shares = torch.nn.functional.normalize(weights, p=1, dim=1, eps=1e-30)
        maps.append(shares.cpu().numpy())
    return maps

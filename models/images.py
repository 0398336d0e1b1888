"""A batch of images as a network gets them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data.grid import Grid
from data.store import Features


@dataclass(frozen=True)
class Images:
    """Each image once, however many captions it has."""

    vectors: Tensor
    """[images, width]"""
    patches: Tensor | None
    """[images, patches, width], if the network's `spec.grid` is set."""
    present: Tensor | None
    """[images, patches]: False where regions are padded. None if none are."""
    owners: Tensor
    """The image that each caption belongs to."""
    most_captions: int
    """Of any one image."""

    @classmethod
    def of(
        cls,
        vectors: Features | Tensor,
        grid: Grid | None,
        device: torch.device,
        owners: NDArray[np.intp] | None = None,
    ) -> "Images":
        """Without `owners`, each image has one caption."""
        owners = np.arange(len(vectors)) if owners is None else owners
        patches = present = None
        if grid is not None:
            patches = send(grid.patches, device).float()
            if grid.counts is not None:
                present = send(np.arange(patches.shape[1]) < grid.counts[:, None], device)
        vectors = vectors if isinstance(vectors, Tensor) else send(vectors, device)
        most = int(np.bincount(owners).max())
        return cls(vectors.float(), patches, present, send(owners, device), most)


def send(array: NDArray[Any], device: torch.device) -> Tensor:
    """A copy on the device. From pinned memory, the host does not wait for a GPU to take it."""
    tensor = torch.from_numpy(array.copy())
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor

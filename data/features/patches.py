"""Unpadding and shrinking one photo's patches, with numpy alone."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def without_padding(patches: NDArray[Any]) -> NDArray[Any]:
    """Drop the rows of zeros at the end, keeping at least one patch."""
    return patches[: np.flatnonzero(patches.any(axis=1)).max(initial=0) + 1]


def average_pool(cells: NDArray[Any], side: int) -> NDArray[Any]:
    """Pool [rows, columns, width] to [side * side, width], like torch's adaptive_avg_pool2d."""
    rows, columns = (
        [slice(i * length // side, math.ceil((i + 1) * length / side)) for i in range(side)]
        for length in cells.shape[:2]
    )
    return np.array([cells[r, c].mean((0, 1), dtype=np.float64) for r in rows for c in columns])

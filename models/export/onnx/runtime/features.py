"""Features that were computed elsewhere, checked against those that a model was trained on."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from data.errors import InputError
from data.features.patches import average_pool, without_padding

Array = NDArray[Any]

_ARRAYS_OF_A_ZIP = {"features", "grid", "names"}


@dataclass(frozen=True)
class Inputs:
    """What a model takes for each image."""

    feature_size: int
    needs_grid: bool
    patches: int = 0
    """How many patches its encoder gives; where that `varies`, the most."""
    width: int = 0
    columns: int | None = None
    """Patches in a row, or None for regions."""
    varies: bool = False
    is_averaged: bool = False
    """Whether the vector is the patches' mean."""

    def read(self, features: Array, grid: Array | None = None) -> dict[str, Array]:
        """One image's inputs of start.onnx, from its vector and its patches, or from either."""
        # [1, width] is one patch to a model that needs patches, and to any other a vector.
        if grid is None and (features if self.needs_grid else features.squeeze()).ndim > 1:
            if not self.is_averaged:
                raise self._misfit(features)
            grid = self._patches(features)
            features = grid.mean(axis=0, dtype=np.float64)
        elif self.needs_grid:
            if grid is None:
                raise self._misfit(features)
            grid = self._patches(grid)
        if features.size != self.feature_size:
            raise self._misfit(features)
        inputs = {"features": _finite(features.reshape(1, -1), np.float32)}
        if self.needs_grid and grid is not None:
            padded = np.pad(grid, ((0, self.patches - len(grid)), (0, 0)))
            inputs["patches"] = padded[None].astype(np.float32)
            inputs["present"] = np.arange(self.patches)[None] < len(grid)
        return inputs

    def _patches(self, given: Array) -> Array:
        """[patches, width] as a store has them: in float16, unpadded, and a finer map shrunk."""
        cells = np.atleast_2d(given.squeeze())
        if cells.ndim == 3 and cells.shape[0] == self.width != cells.shape[2]:
            cells = cells.transpose(1, 2, 0)
        if cells.ndim > 3 or cells.shape[-1] != self.width or not cells.size:
            raise self._misfit(given)
        if cells.ndim == 2 and (side := math.isqrt(len(cells))) ** 2 == len(cells) > self.patches:
            is_a_map = self.columns and cells[-1].any()
            cells = cells.reshape(side, side, -1) if is_a_map else cells
        if cells.ndim == 3 and self.columns:
            if self.columns**2 == self.patches and min(cells.shape[:2]) >= self.columns:
                cells = average_pool(cells, self.columns)
            elif cells.shape[1] != self.columns:
                raise self._misfit(given)
        patches = cells.reshape(-1, self.width)
        real = without_padding(patches) if cells.ndim == 2 and not self.columns else patches
        if len(real) > self.patches or (len(patches) != self.patches and not self.varies):
            raise self._misfit(given)
        return _finite(real, np.float16)

    def _misfit(self, given: Array) -> InputError:
        vectors = f"[images, {self.feature_size}]"
        patches = f"[images, {'at most ' * self.varies}{self.patches}, {self.width}]"
        wanted = vectors
        if self.is_averaged:
            wanted = patches if self.needs_grid else f"{vectors} or {patches}"
        elif self.needs_grid:
            wanted = f"{vectors} as `features` and {patches} as `grid`, in a file as an .npz"
        return InputError(
            f"An image's features have the shape {list(given.shape)}. Give {wanted}, from the "
            "model's own encoder."
        )


def load_features(path: Path) -> tuple[list[str], Array, Array | None]:
    """The names, features and grid in an .npy or .npz. Rows with no names get their numbers."""
    try:
        loaded = np.load(path, mmap_mode="r")
        arrays = {"features": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error}). Give an .npy of numbers.") from error
    if "features" not in arrays or arrays.keys() - _ARRAYS_OF_A_ZIP:
        raise InputError(
            f"{path} has the arrays {', '.join(arrays)}. Give `features`, and beside it at most "
            "`grid` and `names`."
        )
    features = np.atleast_2d(arrays["features"])
    names = np.ravel(arrays.get("names", np.arange(len(features)))).astype(str).tolist()
    if len(names) != len(features):
        raise InputError(f"{path} has {len(features):,} rows and {len(names):,} names. Mend it.")
    return names, features, arrays.get("grid")


def _finite(numbers: Array, kind: type[np.floating[Any]]) -> Array:
    with np.errstate(over="ignore"):
        numbers = numbers.astype(kind)
    if not np.isfinite(numbers).all():
        raise InputError(
            f"The features hold NaN, or numbers beyond {kind.__name__}. Compute them again."
        )
    return numbers

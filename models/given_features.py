"""Features that are handed to a trained model, checked against those that it was trained on."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from data.demo import DEMO
from data.errors import InputError
from data.features import FeatureFile
from data.given_grids import GivenGrid, advice_on_extra_tokens, find_grid
from data.grid import Grid, GridShape, mean_of
from data.remake import how_to_add_a_grid
from data.store import Encoder, Features, Store

_GRIDS_AT_ONCE = 128


def as_file(features: Any, grid: Any) -> FeatureFile:
    """Arrays in memory, seen as a file's are, so that both are read by the same rules."""
    file = _held("`features`", features)
    if grid is None:
        return file
    patches = _held("`grid`", grid)
    if patches.count != file.count:
        raise InputError(
            f"`features` has {file.count:,} rows and `grid` has {patches.count:,}. "
            "Give both a row for each image."
        )
    return replace(file, patches=patches, counts=patches.counts, counts_from="counts")


def in_groups(
    file: FeatureFile, own: Encoder, *, needs_grid: bool
) -> Iterator[tuple[Features, Grid | None]]:
    """The vectors and patches as the model's store would have held them."""
    if not file.count:
        return
    rows = {row: row for row in range(file.count)}
    # [1, width] is one patch to a model that needs patches, and to any other a vector.
    has_an_axis_of_patches = needs_grid and len(file.shape_of(0)) > 1
    grid = find_grid(file, rows) or (GivenGrid(file, rows) if has_an_axis_of_patches else None)
    if grid is None or (file.patches and not needs_grid):
        if needs_grid:
            raise InputError(
                f"This model looks at {own.grid} for each image, but {file.label} has none. "
                f"{_how_to_give(own)}"
            )
        yield _vectors(file, rows, own), None
        return
    if own.grid is None or not (file.patches or own.grid.is_averaged):
        remedy = _how_to_give(own) if needs_grid else "Give those vectors."
        raise InputError(
            f"This model needs its encoder's own vector of {own.feature_size} numbers for each "
            f"image, which patches do not give. {remedy}"
        )
    vectors = _vectors(file, rows, own) if file.patches else None
    grid = _fitted(grid, own.grid, file, rows)
    by_row = grid.by_row()
    while group := list(islice(by_row, _GRIDS_AT_ONCE)):
        numbers, patches = zip(*group, strict=True)
        padded = Grid.of(patches, max(own.grid.patches, grid.shape.patches))
        if own.grid.columns:  # In a map, zeros are no padding.
            padded = Grid(padded.patches)
        if vectors is None:
            yield np.stack([mean_of(real) for _, real in padded.by_row()]), padded
        else:
            yield vectors[list(numbers)], padded


def require_same_grid(own: Encoder, store: Store, *, needs_grid: bool) -> None:
    """Refuse a store whose patches are not of the kind that the model was trained on."""
    if not (needs_grid and (wanted := own.grid)):
        return
    given = store.manifest.encoder.grid
    if given and _fits(given, wanted):
        return
    remedy = "Prepare it with --features of that kind."
    if own.preprocessing or own.name == DEMO:
        remedy = how_to_add_a_grid(store, wanted.columns)
    raise InputError(
        f"The model looks at {wanted} for each image, but {store.path} has "
        f"{given or 'no grid'}. {remedy}"
    )


def _fitted(grid: GivenGrid, own: GridShape, file: FeatureFile, rows: dict[int, int]) -> GivenGrid:
    """A finer map is shrunk, as `prepare --features --grid` does it."""
    given = grid.shape
    is_a_map = given.columns or (
        math.isqrt(given.patches) ** 2 == given.patches and not given.varies
    )
    is_finer = given.patches > own.patches == (own.columns or 0) ** 2
    if given.width == own.width and is_a_map and is_finer:
        return GivenGrid(file.grid_beside() or file, rows, own.columns)
    if not _fits(given, own):
        raise InputError(
            f"This model looks at {own} for each image, but {file.label} has {given}. Give "
            "features from its own encoder, with an axis for the images even if there is one."
            + advice_on_extra_tokens(given.patches)
        )
    return grid


def _fits(given: GridShape, own: GridShape) -> bool:
    is_laid_out_alike = None in (given.columns, own.columns) or given.columns == own.columns
    is_as_many = given.patches == own.patches or own.varies
    return given.width == own.width and is_as_many and is_laid_out_alike


def _vectors(file: FeatureFile, rows: dict[int, int], own: Encoder) -> Features:
    vectors = file.gather(rows)
    if vectors.shape[1] != own.feature_size:
        raise InputError(
            f"This model needs {own.feature_size} finite numbers for each image, as its encoder "
            f"gives them; the features have shape {vectors.shape}."
        )
    return vectors.astype(np.float32, copy=False)


def _how_to_give(own: Encoder) -> str:
    if own.is_averaged:
        return "Give features of shape [images, patches, width], even for one image."
    return (
        "Give the vectors as `features` and the patches as `grid`, to `caption_features` or as "
        "the arrays of an .npz. Or caption the photos themselves."
    )


def _held(label: str, given: Any) -> FeatureFile:
    counts = None
    if isinstance(given, Grid):
        given, counts = given.patches, None if given.counts is None else given.counts.tolist()
    rows: Any = [_numbers(label, row) for row in given] if isinstance(given, Sequence) else None
    if rows is None or (rows and not rows[0].ndim):
        rows = np.atleast_2d(_numbers(label, given))

    def read(wanted: Container[int]) -> Iterator[tuple[int, NDArray[Any]]]:
        return ((number, row) for number, row in enumerate(rows) if number in wanted)

    names = [f"row {number}" for number in range(len(rows))]
    file = FeatureFile(label, names, len(rows), lambda number: rows[number].shape, read)
    return replace(file, counts=counts, counts_from="counts")


def _numbers(label: str, given: Any) -> NDArray[Any]:
    if isinstance(given, Tensor):
        return given.float().numpy(force=True)
    try:
        array = np.asarray(given)
        return array if array.dtype.kind == "f" else array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{label} is not an array of numbers ({error}).") from error

"""Features that are handed to a trained model, as arrays, files or stores.

They are checked against those that it was trained on, which the argument `trained` describes.
"""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from data.errors import InputError
from data.features.grids import GivenGrid, advice_on_extra_tokens, find_grid
from data.features.vectors import FeatureFile
from data.prepare.catalog import open_data
from data.prepare.command import how_to_add_a_grid
from data.prepare.demo import DEMO
from data.store.encoder import Encoder
from data.store.grid import Grid, GridShape, mean_of
from data.store.reader import Features, Split, Store
from models.saved.same_encoder import require_familiar_features, require_same_encoder

_GRIDS_AT_ONCE = 128


def as_file(features: Any, grid: Any) -> FeatureFile:
    """Wrap arrays in memory as a `FeatureFile`, so that both are read by the same rules."""
    file = _array_as_file("`features`", features)
    if grid is None:
        return file
    patches = _array_as_file("`grid`", grid)
    if patches.count != file.count:
        raise InputError(
            f"`features` has {file.count:,} rows and `grid` has {patches.count:,}. "
            "Give both a row for each image."
        )
    return replace(file, patches=patches, counts=patches.counts, counts_from="counts")


def in_groups(
    file: FeatureFile, trained: Encoder, *, needs_grid: bool
) -> Iterator[tuple[Features, Grid | None]]:
    """A file's vectors and patches, in batches, as the model's store would have held them."""
    if not file.count:
        return
    rows = {row: row for row in range(file.count)}
    # [1, width] is one patch to a model that needs patches, and to any other a vector.
    has_an_axis_of_patches = needs_grid and len(file.shape_of(0)) > 1
    grid = find_grid(file, rows) or (GivenGrid(file, rows) if has_an_axis_of_patches else None)
    if grid is None or (file.patches and not needs_grid):
        if needs_grid:
            raise InputError(
                f"This model looks at {trained.grid} for each image, but {file.label} has none. "
                f"{_how_to_give(trained)}"
            )
        yield _vectors(file, rows, trained), None
        return
    if trained.grid is None or not (file.patches or trained.grid.is_averaged):
        remedy = _how_to_give(trained) if needs_grid else "Give those vectors."
        raise InputError(
            f"This model needs its encoder's own vector of {trained.feature_size} numbers for each "
            f"image, which patches do not give. {remedy}"
        )
    vectors = _vectors(file, rows, trained) if file.patches else None
    grid = _fitted(grid, trained.grid, file, rows)
    by_row = grid.by_row()
    while group := list(islice(by_row, _GRIDS_AT_ONCE)):
        numbers, patches = zip(*group, strict=True)
        padded = Grid.of(patches, max(trained.grid.patches, grid.shape.patches))
        if trained.grid.columns:  # In a map, zeros are no padding.
            padded = Grid(padded.patches)
        if vectors is None:
            yield np.stack([mean_of(real) for _, real in padded.by_row()]), padded
        else:
            yield vectors[list(numbers)], padded


def open_fitting_store(
    data: str, split: Split, trained: Encoder, *, needs_grid: bool, same_as: str | None = None
) -> Store:
    """Open a store whose `split` the model can caption. `same_as` is its training store's hash."""
    (store := open_data(data)).verify()
    if store.content_hash != same_as:
        require_same_encoder(trained, store.manifest.encoder, data)
        require_familiar_features(trained, store, data)
        _require_same_grid(trained, store, needs_grid=needs_grid)
    if not len(store.rows(split)):
        raise InputError(f"{data} has only a test split. Leave out --split.")
    return store


def _require_same_grid(trained: Encoder, store: Store, *, needs_grid: bool) -> None:
    """Refuse a store whose patches are not of the kind that the model was trained on."""
    if not (needs_grid and (wanted := trained.grid)):
        return
    given = store.manifest.encoder.grid
    if given and _fits(given, wanted):
        return
    remedy = "Prepare it with --features of that kind."
    if trained.preprocessing or trained.name == DEMO:
        remedy = how_to_add_a_grid(store, wanted.columns)
    raise InputError(
        f"The model looks at {wanted} for each image, but {store.path} has "
        f"{given or 'no grid'}. {remedy}"
    )


def _fitted(
    grid: GivenGrid, trained: GridShape, file: FeatureFile, rows: dict[int, int]
) -> GivenGrid:
    """`grid` in the trained shape. A finer map is shrunk, as by `prepare --features --grid`."""
    given = grid.shape
    is_square = math.isqrt(given.patches) ** 2 == given.patches
    is_a_map = given.columns or (is_square and not given.varies)
    is_finer = given.patches > trained.patches == (trained.columns or 0) ** 2
    if given.width == trained.width and is_a_map and is_finer:
        return GivenGrid(file.grid_beside() or file, rows, trained.columns)
    if not _fits(given, trained):
        raise InputError(
            f"This model looks at {trained} for each image, but {file.label} has {given}. Give "
            "features from its own encoder, with an axis for the images even if there is one."
            + advice_on_extra_tokens(given.patches)
        )
    return grid


def _fits(given: GridShape, trained: GridShape) -> bool:
    is_laid_out_alike = None in (given.columns, trained.columns) or given.columns == trained.columns
    is_as_many = given.patches == trained.patches or trained.varies
    return given.width == trained.width and is_as_many and is_laid_out_alike


def _vectors(file: FeatureFile, rows: dict[int, int], trained: Encoder) -> Features:
    vectors = file.gather(rows)
    if vectors.shape[1] != trained.feature_size:
        raise InputError(
            f"This model needs {trained.feature_size} finite numbers for each image, as its "
            f"encoder gives them; the features have shape {vectors.shape}."
        )
    return vectors.astype(np.float32, copy=False)


def _how_to_give(trained: Encoder) -> str:
    if trained.is_averaged:
        return "Give features of shape [images, patches, width], even for one image."
    return (
        "Give the vectors as `features` and the patches as `grid`, to `caption_features` or as "
        "the arrays of an .npz. Or caption the photos themselves."
    )


def _array_as_file(label: str, given: Any) -> FeatureFile:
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

"""Image features that were computed elsewhere, and what each row calls its image."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.arrays import RECIPE, Array, open_arrays
from data.errors import InputError, counted, first_few
from data.members import Member
from data.names import base_name
from data.npy import PickleError
from data.sources.caption_set import CaptionedImage
from data.sources.cells import image_name
from data.sources.keys import Readings
from data.store import Features
from data.text import filled_lines, read_text

_BLOCK_BYTES = 2**24
# With more arrays than this, each is one image's.
_MOST_ARRAYS_OF_A_MATRIX = 8
_KEYS = re.compile(r"(im(age|g)?|photo|file|coco)?_?(ids?|names?|keys?|paths?|files?)|images?")


@dataclass(frozen=True)
class FeatureFile:
    label: str
    names: list[str]
    count: int
    blocks: Callable[[], Iterator[NDArray[Any]]]
    """Reads the rows in order, a few at a time, so that the file is never in memory whole."""
    keys_from: str = "each array's name"
    is_in_order: bool = False
    """Whether the rows had no names of their own, and got the images' by their order."""

    def gather(self, rows: Mapping[int, int]) -> Features:
        """A matrix whose row `rows[r]` is the file's row `r`. Half floats stay half floats."""
        matrix: Features | None = None
        start, broken = 0, []
        for block in self.blocks():
            if matrix is None:
                kind = np.float16 if block.dtype == np.float16 else np.float32
                matrix = np.empty((len(rows), block.shape[1]), kind)
            if block.shape[1] != matrix.shape[1]:
                raise InputError(
                    f"{self.label}: {self.names[start]} has {block.shape[1]:,} features, but "
                    f"{self.names[0]} has {matrix.shape[1]:,}. Compute all with one encoder."
                )
            wanted = [row for row in range(start, start + len(block)) if row in rows]
            with np.errstate(over="ignore"):
                chosen = block[[row - start for row in wanted]].astype(matrix.dtype)
            matrix[[rows[row] for row in wanted]] = chosen
            broken += [self.names[wanted[i]] for i in np.flatnonzero(~np.isfinite(chosen).all(1))]
            start += len(block)
        if broken or matrix is None:
            raise InputError(
                f"{self.label} holds NaN or infinite features for {first_few(broken)}. "
                "Compute those again, or leave them out."
            )
        return matrix


def open_features(
    path: Path,
    images: Sequence[CaptionedImage] | None,
    order: str | None,
    encoding: str | None = None,
) -> FeatureFile:
    """Open a features file. A bare matrix takes its names from `images`, as `order` says."""
    try:
        file = _open(path, images or [])
    except PickleError as error:
        raise error.with_recipe(path) from None
    if order in ("captions", "sorted") and images and are_places(file.names):
        places = [int(base_name(key)) for key in file.names]
        ordered, how = _row_names(file, images, order, encoding)
        names = [ordered[place] for place in places] if len(ordered) == file.count else ordered
        file = replace(file, names=names, keys_from=how, is_in_order=True)
    elif not file.names and images is None:
        file = replace(file, names=[str(row) for row in range(file.count)])
    elif not file.names and images is not None:
        names, how = _row_names(file, images, order, encoding)
        file = replace(file, names=names, keys_from=how, is_in_order=how != order)
    if len(file.names) != file.count:
        raise InputError(
            f"{file.label} has features for {counted(file.count, 'image')}, but there are "
            f"{counted(len(file.names), 'name')} for them. {RECIPE}"
        )
    if repeated := [name for name, count in Counter(file.names).items() if count > 1]:
        raise InputError(f"{path} names {first_few(repeated)} more than once. Keep one row each.")
    return file


def are_places(keys: Sequence[str]) -> bool:
    """Whether they only count the rows, as 0.npy, 1.npy and so on do."""
    return bool(keys) and set(map(base_name, keys)) == set(map(str, range(len(keys))))


def _row_names(
    file: FeatureFile, images: Sequence[CaptionedImage], order: str | None, encoding: str | None
) -> tuple[list[str], str]:
    """The images' names in the order of the rows, and what that order is."""
    names = [image.name for image in images]
    if order is None and all(image.feature_index is not None for image in images):
        by_index = {image.feature_index: image.name for image in images}
        if set(by_index) != set(range(file.count)) or len(by_index) != len(images):
            raise InputError(
                f"{file.label} has features for {counted(file.count, 'image')}, but the captions "
                f"number {len(images):,} images by imgid. Check that both are of one data set."
            )
        return [by_index[index] for index in range(file.count)], "imgid"
    if order is None and names != sorted(names) and len(names) == file.count:
        raise InputError(
            f"{file.label} does not say which row is which image. Pass --feature-order captions "
            "(as the captions first name them), --feature-order sorted (by name), "
            "or --feature-order FILE with a name on each line."
        )
    if order in (None, "captions", "sorted"):
        return (sorted(names), "their names") if order == "sorted" else (names, "the captions")
    listed = read_text(Member.of_file(Path(str(order))), legacy=encoding)
    return [name for _, name in filled_lines(listed)], str(order)


def _open(path: Path, images: Sequence[CaptionedImage]) -> FeatureFile:
    arrays = open_arrays(path, len(images))
    if not arrays:
        raise InputError(f"{path} holds no arrays. {RECIPE}")
    if len(arrays) <= _MOST_ARRAYS_OF_A_MATRIX:
        shapes = {name: array.describe()[0] for name, array in arrays.items()}
        grids = [name for name, shape in shapes.items() if math.prod(shape) > max(shape, default=1)]
        grids = ["features"] if "features" in arrays else grids
        others = {name: arrays[name] for name in arrays if name not in grids and shapes[name]}
        if len(grids) == 1:
            return _with_keys(_matrix(arrays[grids[0]]), others, images)
        if any(_is_text(array) or _KEYS.fullmatch(name) for name, array in others.items()):
            raise InputError(f"{path} has the arrays {first_few(arrays, 8)}. {RECIPE}")

    def blocks() -> Iterator[NDArray[Any]]:
        for array in arrays.values():
            try:
                vector = array.load()
            except PickleError as error:
                raise error.with_recipe(path) from None
            _width(array, (1, *vector.shape), vector.dtype)
            yield vector.reshape(1, -1)

    return FeatureFile(str(path), list(arrays), len(arrays), blocks)


def _matrix(array: Array) -> FeatureFile:
    shape, kind = array.describe()
    shape = (1, *shape) if len(shape) == 1 else shape
    width = _width(array, shape, kind)
    rows_at_once = max(1, _BLOCK_BYTES // (width * kind.itemsize))
    return FeatureFile(array.label, [], shape[0], lambda: array.row_blocks(width, rows_at_once))


def _with_keys(
    matrix: FeatureFile, others: dict[str, Array], images: Sequence[CaptionedImage]
) -> FeatureFile:
    """Names go before numbers, and an array that is called so before one that only looks so."""
    texts = [name for name, array in others.items() if _is_text(array)]
    numbers = [name for name in others if name not in texts]
    for candidates in (
        [name for name in texts if name == "names"],
        [name for name in texts if _KEYS.fullmatch(name.lower())],
        [name for name in numbers if _KEYS.fullmatch(name.lower())],
        texts,
        [name for name in numbers if _could_be_keys(others[name], name, images)],
    ):
        if len(candidates) > 1:
            raise InputError(
                f"The rows of {matrix.label} could be named by any of the arrays "
                f"{first_few(candidates, 8)}. {RECIPE}"
            )
        if candidates:
            keys = _keys_in(others[candidates[0]])
            return replace(matrix, names=keys, keys_from=f"the array {candidates[0]}")
    return matrix


def _is_text(array: Array) -> bool:
    return array.describe()[1].kind in "USO"  # HDF5's texts are objects, and no pickles.


def _could_be_keys(array: Array, name: str, images: Sequence[CaptionedImage]) -> bool:
    """Whether most of its numbers are images', and it is no column of classes or of places."""
    shape, kind = array.describe()
    if kind.kind not in "iu" or re.search("label|class|target|^y$", name.lower()):
        return False
    keys = _keys_in(array)
    if len(set(keys)) < math.prod(shape) or keys == list(map(str, range(len(keys)))):
        return False
    readings = Readings.of(keys, images)
    return 2 * max(len(readings.ids), len(readings.names)) > min(len(keys), len(images))


def _width(array: Array, shape: tuple[int, ...], kind: np.dtype[Any]) -> int:
    """The features per image. Axes of length 1, as Keras and torch leave them, do not matter."""
    axes = [length for length in shape[1:] if length > 1]
    if len(shape) < 2 or len(axes) > 1 or min(shape) < 1 or kind.kind not in "fiub":
        raise InputError(
            f"{array.label} holds {kind} of shape {shape[1:]} for each image, where one vector of "
            f"numbers is needed. Average any grid of regions first. {RECIPE}"
        )
    return math.prod(axes)


def _keys_in(array: Array) -> list[str]:
    keys = array.load().ravel().tolist()
    texts = (key.decode(errors="replace") if isinstance(key, bytes) else key for key in keys)
    return [key.strip() if isinstance(key, str) else image_name(key) or str(key) for key in texts]

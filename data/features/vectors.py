"""Opening a file of precomputed image features, and finding the image that each row is for."""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.captions.caption_set import CaptionedImage
from data.captions.cells import image_name
from data.captions.keys import Readings
from data.captions.names import base_name
from data.errors import InputError, counted, first_few
from data.features.arrays import FEATURE_NAMES, RECIPE, Array, ImageNpz, PickleError, open_arrays
from data.io.archives import Member
from data.io.text import filled_lines, read_text
from data.store.reader import Features

_BLOCK_BYTES = 2**24
# With more arrays than this, each is one image's.
_MOST_ARRAYS_OF_A_MATRIX = 8
_KEYS = re.compile(r"(im(age|g)?|photo|file|coco)?_?(ids?|names?|keys?|paths?|files?)|images?")
_COUNTS = re.compile(r"(n|num)_?(b?box(es)?|regions|objects|patches)|counts?|lengths?")
_PATCH_NAMES = ("grid", "patches")

Shape = tuple[int, ...]
_Rows = Iterator[tuple[int, NDArray[Any]]]


@dataclass(frozen=True)
class FeatureFile:
    """An open file of features, with a row and a name for each of `count` images."""

    label: str
    names: list[str]
    count: int
    shape_of: Callable[[int], Shape]
    """Gives the shape of one row without reading its numbers."""
    read: Callable[[Container[int]], _Rows]
    """Yields the given rows in order, so that the file is never in memory whole."""
    keys_from: str = "each array's name"
    """Where `names` came from, in words for the user."""
    is_in_order: bool = False
    """Whether the rows had no names, and were matched to the images by their order."""
    counts: list[int] | None = None
    """How many of each row's regions are real, where the array `counts_from` says so."""
    counts_from: str = ""
    patches: "FeatureFile | None" = None
    """The array of patches, if the file has one beside its vectors."""

    def grid_beside(self) -> "FeatureFile | None":
        """The patches of the same rows, where the file has both vectors and patches."""
        patches = self.patches
        return patches and replace(self, shape_of=patches.shape_of, read=patches.read, patches=None)

    def gather(self, rows: Mapping[int, int]) -> Features:
        """A matrix whose row `rows[r]` is the file's row `r`. Half floats stay half floats."""
        matrix: Features | None = None
        first, broken = 0, []
        for row, vector in self.read(rows):
            if len(without_ones(vector.shape)) > 1 or not vector.size:
                raise InputError(
                    f"{self.label}: {self.names[row]} has features of shape {vector.shape}, "
                    f"where one vector is needed. {RECIPE}"
                )
            if matrix is None:
                kind = np.float16 if vector.dtype == np.float16 else np.float32
                matrix, first = np.empty((len(rows), vector.size), kind), row
            if vector.size != matrix.shape[1]:
                raise InputError(
                    f"{self.label}: {self.names[row]} has {vector.size:,} features, but "
                    f"{self.names[first]} has {matrix.shape[1]:,}. Compute all with one encoder."
                )
            with np.errstate(over="ignore"):
                matrix[rows[row]] = vector.ravel()
            if not np.isfinite(matrix[rows[row]]).all():
                broken.append(self.names[row])
        if broken or matrix is None:
            raise InputError(
                f"{self.label} holds NaN or infinite features for {first_few(broken)}. "
                "Compute those again, or leave them out."
            )
        return matrix


def without_ones(shape: Shape) -> Shape:
    """The shape without its axes of length 1, which Keras and torch often leave in."""
    return tuple(length for length in shape if length != 1)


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
    if order in ("captions", "sorted") and images and are_row_numbers(file.names):
        numbers = [int(base_name(key)) for key in file.names]
        ordered, how = _row_names(file, images, order, encoding)
        names = [ordered[number] for number in numbers] if len(ordered) == file.count else ordered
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


def are_row_numbers(keys: Sequence[str]) -> bool:
    """Whether the keys are just 0 to n - 1, as in a folder of 0.npy, 1.npy and so on."""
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
    listed = read_text(Member.of_file(Path(str(order))), encoding)
    return [name for _, name in filled_lines(listed)], str(order)


def _open(path: Path, images: Sequence[CaptionedImage]) -> FeatureFile:
    """Open either one matrix with a few arrays beside it, or an array for each image."""
    arrays = open_arrays(path, len(images))
    if not arrays:
        raise InputError(f"{path} holds no arrays. {RECIPE}")
    each = list(arrays.values())
    if len(each) <= _MOST_ARRAYS_OF_A_MATRIX and not isinstance(each[0], ImageNpz):
        shapes = {name: array.describe()[0] for name, array in arrays.items()}
        matrices = [name for name, shape in shapes.items() if len(without_ones(shape)) > 1]
        matrices = [name for name in FEATURE_NAMES if name in matrices][:1] or matrices
        matrices = ["features"] if "features" in arrays else matrices
        others = {name: arrays[name] for name in arrays if name not in matrices and shapes[name]}
        if len(matrices) == 1:
            file = _with_regions(_matrix(arrays[matrices[0]]), others)
            others = {name: others[name] for name in others if name != file.counts_from}
            return _with_keys(file, others, images)
        if any(_is_text(array) or _KEYS.fullmatch(name) for name, array in others.items()):
            raise InputError(f"{path} has the arrays {first_few(arrays, 8)}. {RECIPE}")

    @cache
    def shape_of(row: int) -> Shape:
        try:
            return _numbers_in(each[row])[0]
        except PickleError as error:
            raise error.with_recipe(path) from None

    def read(rows: Container[int]) -> _Rows:
        for row, array in enumerate(each):
            if row in rows:
                yield row, array.load().reshape(shape_of(row))

    shape_of(0)
    return FeatureFile(str(path), list(arrays), len(arrays), shape_of, read)


def _matrix(array: Array) -> FeatureFile:
    """An array whose first axis is the images, as a file whose rows have no names yet."""
    shape, kind = _numbers_in(array)
    if not shape or 0 in shape:
        raise InputError(f"{array.label} has the shape {shape}, and so no features. {RECIPE}")
    count, *row_shape = (1, *shape) if len(shape) == 1 else shape
    width = math.prod(row_shape)

    def read(rows: Container[int]) -> _Rows:
        blocks = array.row_blocks(width, max(1, _BLOCK_BYTES // (width * kind.itemsize)))
        for row, numbers in enumerate(chain.from_iterable(blocks)):
            if row in rows:
                yield row, numbers.reshape(row_shape)

    return FeatureFile(array.label, [], count, lambda _: tuple(row_shape), read)


def _with_regions(matrix: FeatureFile, others: dict[str, Array]) -> FeatureFile:
    """Add the patches that lie beside the vectors, and the number of each photo's regions."""
    for name, array in others.items():
        shape, kind = array.describe()
        if name in _PATCH_NAMES and len(shape) > 2:
            if shape[0] != matrix.count:
                raise InputError(
                    f"{array.label} has {counted(shape[0], 'row')}, but {matrix.label} has "
                    f"{matrix.count:,}. Give both a row for each image."
                )
            matrix = replace(matrix, patches=_matrix(array))
        elif _COUNTS.fullmatch(name.lower()) and shape == (matrix.count,) and kind.kind in "iu":
            matrix = replace(matrix, counts=array.load().tolist(), counts_from=name)
    return matrix


def _with_keys(
    matrix: FeatureFile, others: dict[str, Array], images: Sequence[CaptionedImage]
) -> FeatureFile:
    """Name the matrix's rows by one of the `others`, if any fits.

    Text is preferred to numbers, and an array with a name like `ids` to one that only holds such.
    """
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
    return array.describe()[1].kind in "USO"  # h5py gives text the object type.


def _could_be_keys(array: Array, name: str, images: Sequence[CaptionedImage]) -> bool:
    """Whether most of an array's numbers identify images, and are not labels or row numbers."""
    shape, kind = array.describe()
    if kind.kind not in "iu" or re.search("label|class|target|^y$", name.lower()):
        return False
    keys = _keys_in(array)
    if len(set(keys)) < math.prod(shape) or keys == list(map(str, range(len(keys)))):
        return False
    readings = Readings.of(keys, images)
    return 2 * max(len(readings.ids), len(readings.names)) > min(len(keys), len(images))


def _numbers_in(array: Array) -> tuple[Shape, np.dtype[Any]]:
    """The shape and type of an array, which must be numeric."""
    shape, kind = array.describe()
    if kind.kind not in "fiub":
        raise InputError(f"{array.label} holds {kind}, where numbers are needed. {RECIPE}")
    return shape, kind


def _keys_in(array: Array) -> list[str]:
    keys = array.load().ravel().tolist()
    texts = (key.decode(errors="replace") if isinstance(key, bytes) else key for key in keys)
    return [key.strip() if isinstance(key, str) else image_name(key) or str(key) for key in texts]

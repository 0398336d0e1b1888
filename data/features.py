"""Image features that were computed elsewhere: .npz, .npy, a folder of .npy, or .mat."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data import npy
from data.errors import InputError, counted, first_few
from data.members import Member, is_container, list_members
from data.sources.caption_set import CaptionedImage
from data.store import Features
from data.text import filled_lines, read_text

_BLOCK_BYTES = 2**24
_RECIPE = "Save them with numpy.savez('features.npz', names=list_of_file_names, features=matrix)."


@dataclass(frozen=True)
class FeatureFile:
    label: str
    names: list[str]
    count: int
    blocks: Callable[[], Iterator[NDArray[Any]]]
    """Reads the rows in order, a few at a time, so that the file is never in memory whole."""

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
    file = (
        _open_arrays(path) if is_container(path) else _open_one(Member.of_file(path), images or [])
    )
    if not file.names and images is None:
        file = replace(file, names=[str(row) for row in range(file.count)])
    elif not file.names and images is not None:
        file = replace(file, names=_row_names(file, images, order, encoding))
    if len(file.names) != file.count:
        raise InputError(
            f"{file.label} has features for {counted(file.count, 'image')}, but there are "
            f"{counted(len(file.names), 'name')} for them. {_RECIPE}"
        )
    if repeated := [name for name, count in Counter(file.names).items() if count > 1]:
        raise InputError(f"{path} names {first_few(repeated)} more than once. Keep one row each.")
    return file


def _row_names(
    file: FeatureFile, images: Sequence[CaptionedImage], order: str | None, encoding: str | None
) -> list[str]:
    names = [image.name for image in images]
    if order is None and all(image.feature_index is not None for image in images):
        by_index = {image.feature_index: image.name for image in images}
        if set(by_index) != set(range(file.count)) or len(by_index) != len(images):
            raise InputError(
                f"{file.label} has features for {counted(file.count, 'image')}, but the captions "
                f"number {len(images):,} images by imgid. Check that both are of one data set."
            )
        return [by_index[index] for index in range(file.count)]
    if order is None and names != sorted(names) and len(names) == file.count:
        raise InputError(
            f"{file.label} does not say which row is which image. Pass --feature-order captions "
            "(as the captions first name them), --feature-order sorted (by name), "
            "or --feature-order FILE with a name on each line."
        )
    if order in (None, "captions", "sorted"):
        return sorted(names) if order == "sorted" else names
    listed = read_text(Member.of_file(Path(str(order))), legacy=encoding)
    return [name for _, name in filled_lines(listed)]


def _open_one(file: Member, images: Sequence[CaptionedImage]) -> FeatureFile:
    with file.open() as stream:
        opening = stream.read(32)
    if opening.startswith(npy.MAGIC):
        return _matrix(file, [])
    if opening.startswith(b"MATLAB"):
        return _open_matlab(file, len(images))
    if opening.startswith(b"\x80") or file.suffix in (".pkl", ".pickle", ".p"):
        raise InputError(f"{file.label} is a pickle{npy.PICKLE_RECIPE}")
    if opening.startswith(b"version https://git-lfs"):
        read_text(file)  # It raises the error that explains Git LFS.
    raise InputError(f"{file.label} is not an .npz, .npy or .mat file of features. {_RECIPE}")


def _open_arrays(path: Path) -> FeatureFile:
    """An .npz is a zip of .npy files, so it and a folder of them are read alike."""
    members = list_members(path)
    if any(member.name.endswith("data.pkl") for member in members):
        raise InputError(f"{path} is a pickle from torch.save{npy.PICKLE_RECIPE}")
    arrays = {member.name[:-4]: member for member in members if member.suffix == ".npy"}
    if not arrays:
        raise InputError(f"{path} holds no .npy arrays. {_RECIPE}")
    if len(arrays) <= 8:
        headers = {name: npy.header(array) for name, array in arrays.items()}
        texts = [name for name, (shape, _, kind) in headers.items() if kind.kind in "US" and shape]
        grids = [name for name, (shape, _, _) in headers.items() if len(shape) > 1 and shape[0] > 1]
        texts, grids = (
            [usual] if usual in arrays else found
            for usual, found in (("names", texts), ("features", grids))
        )
        if len(grids) == 1 and len(texts) <= 1:
            return _matrix(arrays[grids[0]], _names_in(arrays[texts[0]]) if texts else [])
        if texts:
            raise InputError(f"{path} has the arrays {first_few(arrays, 8)}. {_RECIPE}")

    def blocks() -> Iterator[NDArray[Any]]:
        for array in arrays.values():
            vector = npy.load(array)
            _width(array, (1, *vector.shape), vector.dtype)
            yield vector.reshape(1, -1)

    return FeatureFile(str(path), list(arrays), len(arrays), blocks)


def _open_matlab(file: Member, image_count: int) -> FeatureFile:
    from scipy.io import loadmat  # It takes a while to import, and few need it.

    try:
        with file.open() as stream:
            variables = loadmat(stream)
    except Exception as error:  # SciPy raises many kinds, one of them for MATLAB's HDF5 format.
        raise InputError(f"{file.label} cannot be read ({error}). {_RECIPE}") from error
    arrays = [value for value in variables.values() if isinstance(value, np.ndarray)]
    matrix = variables.get("feats", max(arrays, key=np.size, default=None))
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2:
        raise InputError(f"{file.label} holds no matrix of features. {_RECIPE}")
    # Karpathy's files have a column for each image.
    rows = matrix if matrix.shape[1] != image_count == len(matrix) else matrix.T
    _width(file, rows.shape, rows.dtype)
    pieces = math.ceil(rows.nbytes / _BLOCK_BYTES)
    return FeatureFile(file.label, [], len(rows), lambda: iter(np.array_split(rows, pieces)))


def _matrix(file: Member, names: list[str]) -> FeatureFile:
    shape, _, kind = npy.header(file)
    shape = (1, *shape) if len(shape) == 1 else shape
    width = _width(file, shape, kind)
    rows_at_once = max(1, _BLOCK_BYTES // (width * kind.itemsize))
    return FeatureFile(
        file.label, names, shape[0], lambda: npy.row_blocks(file, width, rows_at_once)
    )


def _width(file: Member, shape: tuple[int, ...], kind: np.dtype[Any]) -> int:
    """The features per image. Axes of length 1, as Keras and torch leave them, do not matter."""
    axes = [length for length in shape[1:] if length > 1]
    if len(shape) < 2 or len(axes) > 1 or min(shape) < 1 or kind.kind not in "fiub":
        raise InputError(
            f"{file.label} holds {kind} of shape {shape[1:]} for each image, where one vector of "
            f"numbers is needed. Average any grid of regions first. {_RECIPE}"
        )
    return math.prod(axes)


def _names_in(file: Member) -> list[str]:
    names = npy.load(file).ravel().tolist()
    return [
        name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names
    ]

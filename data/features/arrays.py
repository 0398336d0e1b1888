"""Reading the arrays in .npy, .npz, HDF5 and .mat files through one interface, with no pickles."""

import logging
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from data.errors import InputError, first_few, require_extra
from data.io.archives import Member, is_container, list_members, refuse_tar
from data.io.text import read_text

log = logging.getLogger(__name__)

_PICKLE_RECIPE = """{what}, which could run code when it is read. If you trust it, convert it in \
Python, and give {plain} in its place:
  import {modules}
  held = {loading}
  held = held if hasattr(held, "items") else {{"features": held}}
  arrays = {{str(name): numpy.asarray(value) for name, value in held.items()}}
  arrays = {{name: a.tolist() if a.dtype == object else a for name, a in arrays.items()}}
  numpy.savez({plain}, **arrays)"""

RECIPE = "Save them with numpy.savez('features.npz', names=list_of_file_names, features=matrix)."
FEATURE_NAMES = ("features", "feats", "feat", "feature", "image_features", "x", "grid", "patches")
"""What features are called beside other arrays, such as a detector's boxes."""
_HDF5_MAGIC = b"\x89HDF"


class Array(Protocol):
    """An array in a file, which is read on demand."""

    @property
    def label(self) -> str: ...

    def describe(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and the type, without reading any numbers."""

    def load(self) -> NDArray[Any]: ...

    def row_blocks(self, width: int, rows_at_once: int) -> Iterator[NDArray[Any]]:
        """Yield the array as blocks of [rows, width], so that it is never in memory whole."""


class PickleError(InputError):
    """A features file is or holds a pickle, which is refused because reading it could run code.

    `loading` is the Python expression that reads it, if `numpy.load` does not. In it, {path} stands
    for the file.
    """

    def __init__(self, what: str, loading: str | None = None) -> None:
        super().__init__(what)
        self.loading = loading

    def with_recipe(self, path: Path) -> InputError:
        """The same error with a program that converts `path`, the file or folder that was given."""
        loading = "numpy.load({path}, allow_pickle=True)"
        if path.is_dir():
            each = "pathlib.Path({path}).rglob('*.npy')"
            loading = f"{{p.stem: numpy.load(p, allow_pickle=True) for p in {each}}}"
        elif not is_container(path):
            loading += ".tolist()"
        loading = self.loading or loading
        modules = [name for name in ("pathlib", "pickle", "torch") if f"{name}." in loading]
        return InputError(
            _PICKLE_RECIPE.format(
                what=self,
                modules=", ".join(["numpy", *modules]),
                loading=loading.replace("{path}", repr(str(path))),
                plain=repr(f"{path.stem}-plain.npz"),
            )
        )


def open_arrays(path: Path, image_count: int) -> dict[str, Array]:
    """The arrays in a file or folder, by name. `image_count` shows a .mat's orientation."""
    if is_container(path):
        members = list_members(path)
        if any(member.name.endswith("data.pkl") for member in members):
            raise PickleError(
                f"{path} is a pickle from torch.save",
                "torch.load({path}, 'cpu', weights_only=False)",
            )
        arrays: dict[str, Array] = {m.name[:-4]: _Npy(m) for m in members if m.suffix == ".npy"}
        if arrays:
            return arrays
        each = {m.name[:-4]: ImageNpz(m) for m in members if m.suffix == ".npz"}
        if first := next(iter(each.values()), None):
            _warn_of_unread_patches(first.label, first.array_names())
        return dict(each)
    refuse_tar(file := Member.of_file(path))
    opening = file.opening(32)
    if opening.startswith(npy.MAGIC_PREFIX):
        return {"features": _Npy(file)}
    if opening.startswith((_HDF5_MAGIC, b"MATLAB 7.3")):
        return _open_hdf5(path)
    if opening.startswith(b"MATLAB"):
        return _open_matlab(file, image_count)
    if opening.startswith(b"\x80") or file.suffix in (".pkl", ".pickle", ".p"):
        raise PickleError(f"{path} is a pickle", "pickle.load(open({path}, 'rb'))")
    if opening.startswith(b"version https://git-lfs"):
        read_text(file)  # It raises the error that explains Git LFS.
    raise InputError(f"{path} is not an .npz, .npy, HDF5 or .mat file of features. {RECIPE}")


def _open_hdf5(path: Path) -> dict[str, Array]:
    """The data sets of an HDF5 file; if it has several for each image, only the features."""
    require_extra("hdf5", f"{path} is HDF5, which")
    import h5py

    names: list[str] = []
    try:
        file = h5py.File(path, "r", locking=False)  # It stays open while its arrays are in use.
        file.visit(names.append)
        names = [name for name in names if isinstance(file[name], h5py.Dataset)]
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise InputError(f"{path} cannot be read as HDF5 ({error}). Write it again.") from error
    # Some files have a group for each image, with its features among other things inside,
    # and some have 42_features beside 42_boxes.
    ends = {name.rpartition("/")[2] for name in names}
    endings = [f"{joint}{word}" for joint in "/_" for word in FEATURE_NAMES[:3]]
    for end in endings + [f"/{end}" for end in ends if len(ends) == 1]:
        inner = [name for name in names if name.endswith(end)]
        if len(inner) > 1 and not set(inner) & set(FEATURE_NAMES):
            photo = inner[0].removesuffix(end) + end[0]
            of_photo = [name.removeprefix(photo) for name in names if name.startswith(photo)]
            _warn_of_unread_patches(f"{path}:{photo[:-1]}", of_photo)
            return {
                name.removesuffix(end): _InContainer(f"{path}:{name}", file, name) for name in inner
            }
    return {name: _InContainer(f"{path}:{name}", file, name) for name in names}


def _open_matlab(file: Member, image_count: int) -> dict[str, Array]:
    """A .mat's matrix as `features`, a row for each image, and the vectors that may name them."""
    from scipy.io import loadmat  # It takes a while to import, and few need it.

    try:
        with file.open() as stream:
            variables = loadmat(stream)
    except Exception as error:  # SciPy raises many kinds.
        raise InputError(f"{file.label} cannot be read ({error}). {RECIPE}") from error
    arrays = {name: value for name, value in variables.items() if isinstance(value, np.ndarray)}
    matrix = arrays.get("feats", max(arrays.values(), key=np.size, default=None))
    if matrix is None or matrix.ndim != 2:
        raise InputError(f"{file.label} holds no matrix of features. {RECIPE}")
    # MATLAB has no vectors, only matrices of one row or column, and keeps names in cells.
    held = {
        name: np.array([np.ravel(cell)[:1].tolist() or [""] for cell in array.flat]).ravel()
        if array.dtype == object
        else array.ravel()
        for name, array in arrays.items()
        if array is not matrix and max(array.shape) == array.size in matrix.shape
    }
    count = next(map(len, held.values()), image_count)
    # Karpathy's files have a column for each image.
    held["features"] = matrix if matrix.shape[1] != count == len(matrix) else matrix.T
    return {name: _InContainer(file.label, held, name) for name in held}


def _warn_of_unread_patches(label: str, names: list[str]) -> None:
    """Warn if one photo's arrays have patches beside the features, as only those are read."""
    named = [name for name in FEATURE_NAMES if name in names]
    if unread := [name for name in named[1:] if name in ("grid", "patches")]:
        log.warning(
            "%s has `%s` beside `%s`, and only the second is read. To keep both, give one file "
            "for all photos, with the arrays `names`, `features` and `grid`.",
            label,
            unread[0],
            named[0],
        )


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Npy:
    """An .npy file, loose or inside an .npz."""

    file: Member

    @property
    def label(self) -> str:
        return self.file.label

    def describe(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        with self._opened() as (_, header):
            return header.shape, header.dtype

    def load(self) -> NDArray[Any]:
        with self._opened() as (stream, _):
            stream.seek(0)
            array: NDArray[Any] = np.load(stream)
            return array

    def row_blocks(self, width: int, rows_at_once: int) -> Iterator[NDArray[Any]]:
        """Stream the rows from the file, since `numpy.load` cannot map a member of an .npz."""
        with self._opened() as (stream, (shape, fortran_order, dtype)):
            rows = math.prod(shape) // width
            if fortran_order:  # A row's numbers lie all over the file, so map a plain copy of it.
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(stream, copy)
                    whole = np.memmap(copy, dtype, "r", shape=shape, order="F")
                for start in range(0, rows, rows_at_once):
                    yield whole[start : start + rows_at_once].reshape(-1, width)
                return
            for start in range(0, rows, rows_at_once):
                count = min(rows_at_once, rows - start)
                block = stream.read(count * width * dtype.itemsize)
                yield np.frombuffer(block, dtype).reshape(count, width)

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], _Header]]:
        """Open the file, check its header, and yield the stream at its first number."""
        with self.file.open() as stream:
            try:
                is_version_1 = npy.read_magic(stream) == (1, 0)
                read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
                header = _Header(*read(stream))
                if header.dtype.hasobject:
                    raise PickleError(f"{self.label} holds Python objects in a pickle")
                if stream.tell() + math.prod(header.shape) * header.dtype.itemsize > self.file.size:
                    raise EOFError("it was cut short")
                yield stream, header
            except InputError:
                raise
            except Exception as error:  # The header is Python source, and fails in many ways.
                raise InputError(f"{self.label} is damaged ({error}). Write it again.") from error


@dataclass(frozen=True)
class ImageNpz(_Npy):
    """The features in one image's .npz, which is open only while it is being read."""

    def array_names(self) -> list[str]:
        with self.file.open() as stream, zipfile.ZipFile(stream) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], _Header]]:
        """Open the .npy of features inside the .npz."""
        with self.file.open() as stream, zipfile.ZipFile(stream) as archive:
            entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
            named = [name for name in FEATURE_NAMES if name in entries][:1] or list(entries)
            if len(named) != 1:
                raise InputError(
                    f"{self.label} has the arrays {first_few(entries, 8)}. "
                    "Call the one that holds the image's features `features`."
                )
            entry, label = entries[named[0]], f"{self.label}:{named[0]}"
            file = Member(entry.filename, label, entry.file_size, "", partial(archive.open, entry))
            with _Npy(file)._opened() as opened:
                yield opened


@dataclass(frozen=True)
class _InContainer:
    """An array of an open HDF5 file, or of a dictionary."""

    label: str
    container: Any
    name: str

    def describe(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        array = self.container[self.name]
        return array.shape or (), array.dtype

    def load(self) -> NDArray[Any]:
        return self._read(())

    def row_blocks(self, width: int, rows_at_once: int) -> Iterator[NDArray[Any]]:
        shape, _ = self.describe()
        step = rows_at_once if len(shape) > 1 else shape[0]
        for start in range(0, shape[0], step):
            yield self._read(slice(start, start + step)).reshape(-1, width)

    def _read(self, part: Any) -> NDArray[Any]:
        try:
            return np.asarray(self.container[self.name][part])
        except OSError as error:
            raise InputError(f"{self.label} is damaged ({error}). Write it again.") from error

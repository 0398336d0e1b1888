"""Arrays in numpy's .npy format, loose or inside an .npz. None may hold a pickle."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from data.errors import InputError
from data.members import Member, is_container

MAGIC = npy.MAGIC_PREFIX
_PICKLE_RECIPE = """{what}, which could run code when it is read. If you trust it, convert it in \
Python, and give {plain} in its place:
  import {modules}
  held = {loading}
  held = held if hasattr(held, "items") else {{"features": held}}
  arrays = {{str(name): numpy.asarray(value) for name, value in held.items()}}
  arrays = {{name: a.tolist() if a.dtype == object else a for name, a in arrays.items()}}
  numpy.savez({plain}, **arrays)"""


class PickleError(InputError):
    """`loading` is the Python that reads it, if that is not numpy's; {path} stands for the file."""

    def __init__(self, what: str, loading: str | None = None) -> None:
        super().__init__(what)
        self.loading = loading

    def with_recipe(self, path: Path) -> InputError:
        """For the file or folder that the user gave, of which the pickle may be a part."""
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


class Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    kind: np.dtype[Any]


def load(file: Member) -> NDArray[Any]:
    with _opened(file) as (stream, _):
        stream.seek(0)
        array: NDArray[Any] = np.load(stream)
        return array


def header(file: Member) -> Header:
    with _opened(file) as (_, found):
        return found


def row_blocks(file: Member, width: int, rows_at_once: int) -> Iterator[NDArray[Any]]:
    """A matrix's rows, a few at a time. `numpy.load` cannot map a member of an .npz."""
    with _opened(file) as (stream, (shape, by_column, kind)):
        rows = math.prod(shape) // width
        if by_column:  # A row's numbers lie all over the file, so it is mapped from a plain copy.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                whole = np.memmap(copy, kind, "r", shape=shape, order="F")
            for start in range(0, rows, rows_at_once):
                yield whole[start : start + rows_at_once].reshape(-1, width)
            return
        for start in range(0, rows, rows_at_once):
            count = min(rows_at_once, rows - start)
            yield np.frombuffer(stream.read(count * width * kind.itemsize), kind).reshape(
                count, width
            )


@contextmanager
def _opened(file: Member) -> Iterator[tuple[IO[bytes], Header]]:
    with file.open() as stream:
        try:
            first_format = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if first_format else npy.read_array_header_2_0
            found = Header(*read(stream))
            if found.kind.hasobject:
                raise PickleError(f"{file.label} holds Python objects in a pickle")
            if stream.tell() + math.prod(found.shape) * found.kind.itemsize > file.size:
                raise EOFError("it was cut short")
            yield stream, found
        except InputError:
            raise
        except Exception as error:  # The header is Python source, so its faults are of many kinds.
            raise InputError(f"{file.label} is damaged ({error}). Write it again.") from error

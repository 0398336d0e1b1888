"""Arrays in numpy's .npy format, loose or inside an .npz. None may hold a pickle."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from data.errors import InputError
from data.members import Member

MAGIC = npy.MAGIC_PREFIX
PICKLE_RECIPE = """, which could run code when it is read. If you trust it, convert it:
  import numpy, pickle
  table = pickle.load(open(FILE, 'rb'))  # {name: vector}; or use torch.load or numpy.load
  rows = [numpy.ravel(vector) for vector in table.values()]
  numpy.savez('features.npz', names=list(table), features=rows)"""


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
        if by_column:
            yield load(file).reshape(-1, width)
            return
        rows = math.prod(shape) // width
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
                raise InputError(f"{file.label} holds Python objects in a pickle{PICKLE_RECIPE}")
            if stream.tell() + math.prod(found.shape) * found.kind.itemsize > file.size:
                raise EOFError("it was cut short")
            yield stream, found
        except InputError:
            raise
        except Exception as error:  # The header is Python source, so its faults are of many kinds.
            raise InputError(f"{file.label} is damaged ({error}). Write it again.") from error

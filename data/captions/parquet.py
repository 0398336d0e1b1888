"""Parquet files, as the Hugging Face hub has them, with or without the photos inside."""

import hashlib
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data.captions.caption_set import CaptionSet, ReadOptions
from data.captions.cells import image_name
from data.captions.records import RecordReader
from data.captions.sample import SAMPLE_SIZE
from data.errors import InputError
from data.io.archives import Member

_ONE_READER = threading.Lock()


def is_parquet(file: Member) -> bool:
    return file.opening(4) == b"PAR1"


def read_parquet(file: Member, options: ReadOptions) -> CaptionSet:
    """Read the captions. Photos that the file holds are attached, to be read on demand."""
    with _opened(file) as parquet:
        rows = _rows(file, parquet)
        opening = list(islice(rows, SAMPLE_SIZE))
        reader = RecordReader("Parquet", [record for record, _ in opening], options, file.label)
        for number, (record, photo) in enumerate(chain(opening, rows), start=1):
            name = None
            if photo and (names := reader.names_in(record)):
                name = reader.found.name_for(names[0], photo)
            if image := reader.add(record, f"row {number}", name):
                image.photo = image.photo or photo
    return reader.finish()


def records_in_parquet(file: Member) -> list[dict[str, Any]]:
    """Every row, with a name in place of any photo."""
    with _opened(file) as parquet:
        return [record for record, _ in _rows(file, parquet)]


def _rows(file: Member, parquet: Any) -> Iterator[tuple[dict[str, Any], Member | None]]:
    """Each row with a name in place of its photo, and a handle that reads the photo later."""
    photo_column = next((f.name for f in parquet.schema_arrow if _holds_photos(f.type)), None)
    for group in range(parquet.num_row_groups):
        batches = parquet.iter_batches(batch_size=64, row_groups=[group])
        for row, record in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches)):
            photo = None
            if photo_column and (content := _bytes_of(record[photo_column])):
                # Name a nameless photo by its hash, so that its rows make one image.
                digest = hashlib.sha256(content).hexdigest()[:16]
                name = record[photo_column] = _path_of(record[photo_column]) or f"{digest}.jpg"
                opener = partial(_open_photo, file, photo_column, group, row)
                photo = Member(name, f"{file.label}:{name}", len(content), digest, opener)
            yield record, photo


def _open_photo(file: Member, column: str, group: int, row: int) -> io.BytesIO:
    with _ONE_READER:
        return io.BytesIO(_bytes_of(_row_group(file, column, group)[row].as_py()))


@lru_cache(maxsize=2)
def _row_group(file: Member, column: str, group: int) -> Any:
    """One column of a row group. It is cached, since its photos are read one after another."""
    with _opened(file) as parquet:
        return parquet.read_row_group(group, columns=[column])[column]


def _holds_photos(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _path_of(cell: Any) -> str:
    return image_name(cell.get("path")) if isinstance(cell, dict) else ""


def _bytes_of(cell: Any) -> bytes:
    content = cell["bytes"] if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else b""


@contextmanager
def _opened(file: Member) -> Iterator[Any]:
    with file.open() as stream:
        try:
            yield pq.ParquetFile(stream)
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"{file.label} is damaged ({error}). Download it again.") from error

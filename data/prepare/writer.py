"""Writing a store atomically, with a grid that may be far larger than memory."""

import logging
import mmap
import re
import shutil
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from data.captions.caption_set import CaptionedImage
from data.errors import CaptuneError, InputError, counted
from data.io.files import digest_of, write_json
from data.io.publishing import publishing
from data.prepare.checks import faults_of_features
from data.store import reader, tokenizer
from data.store.encoder import Encoder
from data.store.grid import Grid, GridShape, PatchesByRow
from data.store.migrate import STORE_VERSION
from data.store.output import STORE
from data.store.reader import Features, FileRecord, Manifest, SplitCounts, Store

log = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # as JSON writes one, and within an int64


def write_store(
    out: Path,
    images: Sequence[CaptionedImage],
    features: Features,
    encoder: Encoder,
    *,
    source: str,
    thumbnails: Mapping[str, bytes] | None = None,
    demo: bool = False,
    understood: Mapping[str, str] | None = None,
    grid: Grid | PatchesByRow | None = None,
    arguments: list[str] | None = None,
    signatures: Features | None = None,
    carved: Sequence[reader.Split] = (),
    twins_left_out: Sequence[str] = (),
) -> Store:
    """Write `images`, each with its split set, and their rows of `features` to `out`.

    The caller sees to it that no twins are in two splits.
    """
    names, splits = [image.name for image in images], [str(image.split) for image in images]
    files = {
        reader.CAPTIONS: {
            "image": pa.array(names),
            "split": pa.array(splits),
            "captions": pa.array([image.captions for image in images]),
        },
        reader.FEATURES: {"features": _matrix_column(features)},
        reader.TOKENS: {"tokens": _token_column(images)},
    }
    if signatures is not None:
        files[reader.SIGNATURES] = {"signature": _matrix_column(signatures)}
    if any(image.source_id for image in images):
        files[reader.IDS] = {"id": _id_column(images)}
    for split, file in (("test", reader.THUMBNAILS), ("val", reader.VAL_THUMBNAILS)):
        in_split = {image.name for image in images if image.split == split}
        if jpegs := {name: jpeg for name, jpeg in (thumbnails or {}).items() if name in in_split}:
            files[file] = {"image": pa.array(list(jpegs)), "jpeg": pa.array(list(jpegs.values()))}
    faults = [] if demo else faults_of_features(features, splits)
    for fault in faults:
        log.warning("%s Until then, nothing can be trained on this store.", fault)
    with publishing(out, STORE) as draft:
        for name, columns in files.items():
            _write_arrow(draft / name, columns)
        if encoder.grid:
            by_row = grid.by_row() if isinstance(grid, Grid) else grid or ()
            _write_grid(draft / reader.GRID, len(images), encoder.grid, by_row)
        manifest = Manifest(
            format_version=STORE_VERSION,
            name=out.resolve().name,
            source=source,
            demo=demo,
            encoder=encoder,
            counts={split: _count(images, split) for split in reader.SPLITS},
            files={file.name: _record_of(file) for file in sorted(draft.iterdir())},
            doubts=faults,
            tokenizer=tokenizer.VERSION,
            understood=dict(understood or {}),
            arguments=arguments,
            carved=list(carved),
            twins_left_out=list(twins_left_out),
        )
        write_json(draft / reader.MANIFEST, manifest.model_dump())
    return Store(out)


def require_room(
    out: Path, photos: int, shape: GridShape, staging: tuple[Path, int] | None = None
) -> None:
    """Log the grid's size, and refuse it if a disk lacks the room.

    `staging` is a folder that holds a second copy until the store is written, and how many photos
    are still to be put there.
    """
    size = _format_bytes(photos * shape.bytes_per_photo)
    log.info("The grid, %s for %s, takes %s on disk.", shape, counted(photos, "photo"), size)
    places: dict[int, Path] = {}
    needs: Counter[int] = Counter()
    for path, count in [(out, photos), *filter(None, [staging])]:
        place = next(
            folder for folder in (path.resolve(), *path.resolve().parents) if folder.exists()
        )
        places.setdefault(disk := place.stat().st_dev, place)
        needs[disk] += count * shape.bytes_per_photo
    for disk, need in needs.items():
        if need > (free := shutil.disk_usage(places[disk]).free):
            why = " Until it is written, a copy waits in the cache, which CAPTUNE_CACHE can move."
            raise InputError(
                f"The grid needs {_format_bytes(need)} on the disk of {places[disk]}, which has "
                f"{_format_bytes(free)} free.{why if staging else ''} Make room, put --out on "
                "another disk, or keep less with a smaller --grid or --max-images."
            )


def _matrix_column(matrix: Features) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def _id_column(images: Sequence[CaptionedImage]) -> pa.Array:
    """The images' ids: integers if the source had only plain whole numbers, or else text."""
    ids = [image.source_id for image in images]
    are_numbers = all(_WHOLE_NUMBER.fullmatch(text) for text in ids if text is not None)
    if not are_numbers or any(image.has_text_id for image in images):
        return pa.array(ids)
    return pa.array([None if text is None else int(text) for text in ids])


def _token_column(images: Sequence[CaptionedImage]) -> pa.Array:
    """Lists of lists of words, dictionary-encoded so that a trial reads plain integers."""
    positions: dict[str, int] = {}
    ids, caption_starts, image_starts = array("i"), [0], [0]
    tokenize = tokenizer.tokenizer_for([caption for image in images for caption in image.captions])
    for image in images:
        for caption in image.captions:
            tokens = tokenize(caption)
            ids.extend(positions.setdefault(word, len(positions)) for word in tokens)
            caption_starts.append(len(ids))
        image_starts.append(len(caption_starts) - 1)
    words = pa.DictionaryArray.from_arrays(pa.array(ids, pa.int32()), list(positions))
    return pa.ListArray.from_arrays(image_starts, pa.ListArray.from_arrays(caption_starts, words))


def _count(images: Sequence[CaptionedImage], split: reader.Split) -> SplitCounts:
    captions = [len(image.captions) for image in images if image.split == split]
    return SplitCounts(images=len(captions), captions=sum(captions))


def _record_of(path: Path) -> FileRecord:
    return FileRecord(size=path.stat().st_size, sha256=digest_of(path))


def _write_arrow(path: Path, columns: Mapping[str, pa.Array]) -> None:
    batch = pa.record_batch(columns)
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)  # A grid of over 4 GB needs 64-bit lengths.
    with (
        pa.OSFile(str(path), "wb") as file,
        pa.ipc.new_file(file, batch.schema, options=options) as writer,
    ):
        writer.write_batch(batch)


def _write_grid(path: Path, photos: int, shape: GridShape, patches_by_row: PatchesByRow) -> None:
    """Write the grid file, one photo's patches at a time.

    Arrow writes a column only from one whole array, so the file is written as zeros and then filled
    in.
    """
    _write_zeros(path, photos, shape)
    patches_at, counts_at = _starts_of_columns(path)
    counts = np.zeros(photos, np.int32)
    with path.open("r+b") as file:
        for row, patches in patches_by_row:
            if len(patches) > shape.patches or patches.shape[1:] != (shape.width,):
                raise CaptuneError(f"Patches of shape {patches.shape} do not fit {shape}.")
            file.seek(patches_at + row * shape.bytes_per_photo)
            file.write(patches.astype(np.float16, copy=False).tobytes())
            counts[row] = len(patches)
        file.seek(counts_at)
        file.write(counts.tobytes())
    if missing := int((counts == 0).sum()):
        raise CaptuneError(
            f"The patches of {counted(missing, 'photo')} vanished while the store was being "
            "written. Give the same command again."
        )


def _format_bytes(count: int) -> str:
    unit, power = ("GB", 9) if count >= 1e9 else ("MB", 6) if count >= 1e6 else ("kB", 3)
    return f"{count / 10**power:,.1f} {unit}"


def _write_zeros(path: Path, photos: int, shape: GridShape) -> None:
    """Write a grid file of the full size, in which every patch and count is zero."""
    # Pages that can only be read are all the kernel's one page of zeros, and take no memory.
    zeros = mmap.mmap(-1, photos * shape.bytes_per_photo, mmap.MAP_PRIVATE, mmap.PROT_READ)
    flat = pa.array(np.frombuffer(zeros, np.float16))
    patches = pa.FixedSizeListArray.from_arrays(flat, shape.patches * shape.width)
    _write_arrow(path, {"patches": patches, "count": pa.array(np.zeros(photos, np.int32))})


def _starts_of_columns(path: Path) -> list[int]:
    """The byte offsets in a grid file at which the patches and the counts begin."""
    with pa.memory_map(str(path)) as file:
        whole = file.read_buffer()
        columns = pa.ipc.open_file(whole).get_batch(0).columns
        return [column.buffers()[-1].address - whole.address for column in columns]

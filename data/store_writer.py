"""Writing a store, whole or not at all."""

import logging
import re
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from data import store, tokens
from data.doubts import doubts_about
from data.errors import InputError, first_few
from data.files import FORMAT_VERSION, contents, digest_of, new_folder, write_json
from data.grid import Grid, PatchesByRow
from data.grid_file import write_grid
from data.sources.caption_set import CaptionedImage
from data.store import Encoder, Features, FileRecord, Manifest, SplitCounts, Store
from data.tokens import tokenize

log = logging.getLogger(__name__)

_STORE_FILES = {store.MANIFEST, store.CAPTIONS, store.FEATURES, store.TOKENS}
_STORE_FILES |= {store.THUMBNAILS, store.VAL_THUMBNAILS, store.IDS, store.GRID}
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # as JSON writes one, and within an int64


def check_destination(out: Path) -> None:
    """Refuse a folder whose replacement would lose anything but an earlier store."""
    present = contents(out)
    foreign = present - _STORE_FILES if store.is_store(out) else present
    if foreign:
        raise InputError(
            f"{out} holds files that are not a store's ({first_few(sorted(foreign))}), "
            "so it was left as it is. Choose another --out."
        )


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
) -> Store:
    """Write `images`, each with its split set, and their rows of `features` to `out`."""
    check_destination(out)
    files = {
        store.CAPTIONS: {
            "image": pa.array([image.name for image in images]),
            "split": pa.array([image.split for image in images]),
            "captions": pa.array([image.captions for image in images]),
        },
        store.FEATURES: {
            "features": pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
        },
        store.TOKENS: {"tokens": _token_column(images)},
    }
    if any(image.source_id for image in images):
        files[store.IDS] = {"id": _id_column(images)}
    for split, file in (("test", store.THUMBNAILS), ("val", store.VAL_THUMBNAILS)):
        in_split = {image.name for image in images if image.split == split}
        if jpegs := {name: jpeg for name, jpeg in (thumbnails or {}).items() if name in in_split}:
            files[file] = {"image": pa.array(list(jpegs)), "jpeg": pa.array(list(jpegs.values()))}
    names, splits = [image.name for image in images], [str(image.split) for image in images]
    doubts = [] if demo else doubts_about(features, names, splits)
    for doubt in doubts:
        log.warning("%s", doubt)
    with new_folder(out) as draft:
        for name, columns in files.items():
            _write_arrow(draft / name, columns)
        if encoder.grid:
            by_row = grid.by_row() if isinstance(grid, Grid) else grid or ()
            write_grid(draft / store.GRID, len(images), encoder.grid, by_row)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            name=out.resolve().name,
            source=source,
            demo=demo,
            encoder=encoder,
            counts={split: _count(images, split) for split in store.SPLITS},
            files={file.name: _record_of(file) for file in sorted(draft.iterdir())},
            doubts=doubts,
            tokenizer=tokens.VERSION,
            understood=dict(understood or {}),
            arguments=arguments,
        )
        write_json(draft / store.MANIFEST, manifest.model_dump())
    return Store(out)


def _id_column(images: Sequence[CaptionedImage]) -> pa.Array:
    ids = [image.source_id for image in images]
    are_numbers = all(_WHOLE_NUMBER.fullmatch(own) for own in ids if own is not None)
    if not are_numbers or any(image.has_text_id for image in images):
        return pa.array(ids)
    return pa.array([None if own is None else int(own) for own in ids])


def _token_column(images: Sequence[CaptionedImage]) -> pa.Array:
    """Lists of lists of words, dictionary-encoded so that a trial reads plain integers."""
    positions: dict[str, int] = {}
    ids, caption_starts, image_starts = array("i"), [0], [0]
    for image in images:
        for caption in image.captions:
            ids.extend(positions.setdefault(word, len(positions)) for word in tokenize(caption))
            caption_starts.append(len(ids))
        image_starts.append(len(caption_starts) - 1)
    words = pa.DictionaryArray.from_arrays(pa.array(ids, pa.int32()), list(positions))
    return pa.ListArray.from_arrays(image_starts, pa.ListArray.from_arrays(caption_starts, words))


def _count(images: Sequence[CaptionedImage], split: store.Split) -> SplitCounts:
    captions = [len(image.captions) for image in images if image.split == split]
    return SplitCounts(images=len(captions), captions=sum(captions))


def _write_arrow(path: Path, columns: Mapping[str, pa.Array]) -> None:
    batch = pa.record_batch(columns)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


def _record_of(path: Path) -> FileRecord:
    return FileRecord(size=path.stat().st_size, sha256=digest_of(path))

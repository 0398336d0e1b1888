"""Caption sources: one small reader per form, chosen by content."""

from pathlib import Path

from data.members import Member, is_container
from data.sources.caption_set import CaptionSet, ReadOptions
from data.sources.folder import read_folder
from data.sources.single_file import read_file
from data.sources.split_lists import apply_split_lists
from data.store import SPLITS, Store, is_store


def read_captions(source: Path, options: ReadOptions | None = None) -> CaptionSet:
    """Read a caption file, a folder or zip that holds some, or a store."""
    options = options or ReadOptions()
    found = _read(source, options)
    if options.ignores_splits:  # whichever way the source gave them
        for image in found.images:
            image.split = None
    return found


def _read(source: Path, options: ReadOptions) -> CaptionSet:
    if is_store(source):
        return _read_store(Store(source))
    if is_container(source):
        return read_folder(source, options)
    found = read_file(Member.of_file(source), options)
    beside = (
        Member.of_file(path) for path in sorted(source.parent.glob("*.txt")) if path.is_file()
    )
    apply_split_lists(found, beside, options)
    return found


def _read_store(store: Store) -> CaptionSet:
    found = CaptionSet("store")
    for split in SPLITS:
        for name, captions in zip(store.image_names(split), store.captions(split), strict=True):
            found.add(name, captions, str(store.path), split)
    return found

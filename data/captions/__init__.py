"""Reading captions from a file, a folder, a zip or a store, whose form is told by its content.

`folder` finds the caption files, and `single_file` picks a reader for each. Most readers parse
their file into records, which `records` turns into the `CaptionSet` that all of them return.
Then `markup` reduces each caption to its words, and `checks` refuses what are no captions at all.
"""

from itertools import islice
from pathlib import Path

from data.captions.caption_set import CaptionSet, ReadOptions
from data.captions.checks import check_captions
from data.captions.folder import read_folder
from data.captions.markup import clean_captions
from data.captions.single_file import read_file
from data.captions.split_lists import SUFFIXES, apply_split_lists, split_lists_in
from data.errors import InputError, counted
from data.io.archives import Member, is_container
from data.store.reader import SPLITS, Store, is_store


def read_captions(source: Path, options: ReadOptions | None = None) -> CaptionSet:
    """Read a caption file, a folder or zip that holds some, or a store."""
    options = options or ReadOptions()
    found = _read(source, options)
    if options.ignores_splits:  # whichever way the source gave them
        for image in found.images:
            image.split = None
    if options.group_column:
        _require_groups(found, options.group_column, source)
    if not is_store(source):  # Its captions are what its models learned and were scored on.
        _clean(found, str(source))
        check_captions(found, str(source), is_asked_for=bool(options.caption_column))
    found.left_out.report_all()
    return found


def _read(source: Path, options: ReadOptions) -> CaptionSet:
    """Read a source of any kind. A single file gets its splits from the lists beside it."""
    if is_store(source):
        return _read_store(Store(source))
    if is_container(source):
        return read_folder(source, options)
    found = read_file(Member.of_file(source), options)
    found.join_spellings(str(source))
    folders = [source.parent, *source.parent.glob("*[Ss]plit*/")]
    paths = sorted(path for folder in folders for path in folder.glob("*.*"))
    beside = (
        Member.of_file(path)
        for path in paths
        if path.suffix.lower() in SUFFIXES and path != source and path.is_file()
    )
    lists = (listed for file in beside for listed in split_lists_in(file, options))
    apply_split_lists(found, lists, options)
    return found


def _read_store(store: Store) -> CaptionSet:
    found = CaptionSet("store")
    for split in SPLITS:
        rows = store.image_names(split), store.captions(split), store.image_ids(split)
        for name, captions, source_id in zip(*rows, strict=True):
            image = found.add(name, captions, str(store.path), split)
            if source_id is not None:
                image.source_id, image.has_text_id = str(source_id), isinstance(source_id, str)
    found.fields = dict.fromkeys(("photo", "caption", "split", "id"), "the store's")
    return found


def _require_groups(found: CaptionSet, column: str, source: Path) -> None:
    """Refuse a --group-column that puts no image in a group."""
    if not found.fields.get("group"):
        raise InputError(
            f"{source} ({found.form}) has no fields, so none is {column!r}. Leave out "
            "--group-column, or give the captions as a table or JSON with that field."
        )
    if not any(image.group for image in found.images):
        raise InputError(
            f"The column {found.fields['group']} of {source} is empty. "
            "Give --group-column another, or leave it out."
        )


def _clean(found: CaptionSet, label: str) -> None:
    """Remove the markup from all captions, in place."""
    given = [caption for image in found.images for caption in image.captions]
    cleaned, changed = clean_captions(given, label)
    remaining = iter(cleaned)
    for image in found.images:
        image.captions = list(islice(remaining, len(image.captions)))
    if changed:
        found.fields["caption"] += f", less the markers or markup in {counted(changed, 'caption')}"

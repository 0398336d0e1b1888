"""Finding the captions in a folder or zip as it was downloaded, among its other files."""

import logging
import re
from fnmatch import fnmatch
from pathlib import Path

from data.errors import InputError, first_few
from data.members import Member, list_members
from data.names import has_photo_extension, without_extension
from data.sources import sidecars
from data.sources.caption_set import (
    SPLIT_WORDS,
    CaptionSet,
    NotCaptionsError,
    ReadOptions,
    split_named_in,
)
from data.sources.lines import DESCRIPTIONS
from data.sources.parquet import renamed
from data.sources.single_file import KNOWN_FORMS, read_file
from data.sources.split_lists import apply_split_lists, is_split_list

log = logging.getLogger(__name__)

_SUFFIXES = (".txt", ".token", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
# Skipped by name: Flickr8k's lemmas look just like its captions, and COCO's other files are slow to
# parse.
_DECOY = re.compile(
    r"readme.*|licen[cs]e.*|.*\.lemma\..*|(expert|crowdflower)annotations\.txt"
    r"|(instances|person_keypoints|image_info|stuff|panoptic)_.*\.json",
    re.IGNORECASE,
)
_PART_OF_A_NAME = re.compile(
    "|".join([r"\d+-of-\d+(-[0-9a-f]+)?", r"\d+(?=\.parquet)", *sorted(SPLIT_WORDS, reverse=True)])
)
# With this many text files, assume one for each photo, and try only the large ones as caption
# files.
_MANY_TEXT_FILES = 50
_LARGE_TEXT_FILE = 20_000


def read_folder(folder: Path, options: ReadOptions) -> CaptionSet:
    members = list_members(folder)
    candidates = [m for m in members if _is_candidate(m, options) and not is_split_list(m, options)]
    texts = [file for file in candidates if file.suffix == ".txt"]
    beside_photos = _beside_photos(texts, members)
    unlikely = set(beside_photos)
    if len(texts) > _MANY_TEXT_FILES:
        unlikely.update(file for file in texts if file.size < _LARGE_TEXT_FILE)
    parts, refusals = _read_each([file for file in candidates if file not in unlikely], options)
    # A sidecar that starts with a number looks like a descriptions file, so go by the majority.
    if all(part.form == DESCRIPTIONS.name for part in parts.values()) and (
        len(texts) > max(2, 2 * len(parts)) or (beside_photos and not parts)
    ):
        found = sidecars.read(texts, options)
    elif parts:
        _require_one_set(folder, list(parts))
        found = _joined(parts, options)
        log.info("Reading %s (%s).", first_few(file.name for file in parts), found.form)
        if passed_over := [file.name for file in candidates if file not in parts]:
            log.info("No captions were taken from %s.", first_few(passed_over))
    else:
        reason = refusals[0] if refusals else KNOWN_FORMS
        raise InputError(f"No captions were found in {folder}. {reason}")
    apply_split_lists(found, members, options)
    return found


def _is_candidate(file: Member, options: ReadOptions) -> bool:
    if options.match:
        return fnmatch(file.name, options.match) or fnmatch(file.path.name, options.match)
    return file.suffix in _SUFFIXES and not _DECOY.fullmatch(file.path.name)


def _beside_photos(texts: list[Member], members: list[Member]) -> list[Member]:
    photos = {without_extension(m.name) for m in members if has_photo_extension(m.name)}
    return [file for file in texts if without_extension(file.name[:-4]) in photos]


def _read_each(
    files: list[Member], options: ReadOptions
) -> tuple[dict[Member, CaptionSet], list[str]]:
    parts, refusals = {}, []
    for file in files:
        try:
            parts[file] = read_file(file, options)
        except NotCaptionsError as refusal:
            refusals.append(str(refusal))
    return parts, refusals


def _require_one_set(folder: Path, files: list[Member]) -> None:
    """Files belong together if their names differ only by split or by shard."""
    families = {_PART_OF_A_NAME.sub("*", file.path.name.lower()): file for file in files}
    if len(families) > 1:
        names = [file.name for file in families.values()]
        example = re.sub(r"\*[*-]*", "*", _PART_OF_A_NAME.sub("*", files[0].path.name))
        raise InputError(
            f"{folder} holds more than one set of captions: {first_few(names, 5)}. "
            f"Give one file as the source, or pick files with --match, as in --match '{example}'."
        )


def _joined(parts: dict[Member, CaptionSet], options: ReadOptions) -> CaptionSet:
    found = CaptionSet(next(iter(parts.values())).form)
    for file, part in parts.items():
        path = file.path
        named = next(filter(None, map(split_named_in, [path.stem, *path.parts[-2::-1]])), None)
        if options.ignores_splits or len(parts) == 1 or any(i.split for i in part.images):
            named = None
        # Hugging Face's metadata files name photos from their own folder.
        prefix = f"{path.parent}/" if path.stem == "metadata" and path.parent.name else ""
        for image in part.images:
            name, photo = prefix + image.name, image.photo
            earlier = found.by_name.get(name)
            if photo and earlier and earlier.photo and earlier.photo.version != photo.version:
                name = renamed(name, photo)
            joined = found.add(name, [], file.label, image.split or named)
            joined.captions += image.captions
            joined.source_id, joined.feature_index = image.source_id, image.feature_index
            joined.photo = photo
    return found

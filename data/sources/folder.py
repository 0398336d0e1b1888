"""Finding the captions in a folder or zip as it was downloaded, among its other files."""

import logging
import re
from pathlib import Path

from data.errors import InputError, first_few
from data.members import WORKBOOKS, Member, list_members, refuse_tar
from data.names import has_photo_extension, without_extension
from data.sources import parallel, sidecars
from data.sources.caption_set import CaptionSet, NotCaptionsError, ReadOptions
from data.sources.lines import DESCRIPTIONS
from data.sources.parts import joined, matches, require_one_set
from data.sources.sidecars import stem_of
from data.sources.single_file import KNOWN_FORMS, read_file
from data.sources.split_lists import apply_split_lists, is_split_list
from data.store import SPLITS

log = logging.getLogger(__name__)

_SUFFIXES = (".txt", ".token", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
# Skipped by name: Flickr8k's lemmas look just like its captions, and COCO's other files are slow to
# parse. Excel keeps a ~$ file beside a workbook that is open.
_DECOY = re.compile(
    r"readme.*|licen[cs]e.*|.*\.lemma\..*|(expert|crowdflower)annotations\.txt|~\$.*"
    r"|(instances|person_keypoints|image_info|stuff|panoptic)_.*\.json|\d+_stats\.json",
    re.IGNORECASE,
)
# With this many text files, assume one for each photo, and try only the large ones as caption
# files.
_MANY_TEXT_FILES = 50
_LARGE_TEXT_FILE = 20_000


def read_folder(folder: Path, options: ReadOptions) -> CaptionSet:
    members = list_members(folder)
    candidates = [member for member in members if _is_candidate(member, options)]
    texts, records = _files_for_each_photo(candidates, members)
    beside_photos = dict.fromkeys(texts + records)
    others = [member for member in members if member not in beside_photos]
    # img2dataset writes both for each photo, and a table of the addresses that it was given.
    if texts and records:
        found = _read_sidecars(folder, texts, records, options)
    else:
        lists = {
            file for file in set(candidates).intersection(others) if is_split_list(file, options)
        }
        files = [file for file in candidates if file not in lists]
        found = _read_files(folder, files, beside_photos, members, options)
    if found.form != parallel.FORM:  # Its lists have been read.
        apply_split_lists(found, others, options)
    return found


def _read_files(
    folder: Path,
    files: list[Member],
    beside_photos: dict[Member, None],
    members: list[Member],
    options: ReadOptions,
) -> CaptionSet:
    texts = [file for file in files if file.suffix == ".txt"]
    unlikely = set(beside_photos)
    if len(texts) > _MANY_TEXT_FILES:
        unlikely.update(file for file in texts if file.size < _LARGE_TEXT_FILE)
    # A workbook is passed over for the CSV that was saved from it.
    saved = {stem_of(file) for file in files if file.suffix not in WORKBOOKS}
    unlikely.update(f for f in files if f.suffix in WORKBOOKS and stem_of(f) in saved)
    parts, refusals = _read_each([file for file in files if file not in unlikely], options)
    if not parts and not beside_photos and (sets := parallel.read(members, options)):
        return joined(sets, str(folder), options)
    # A sidecar that starts with a number looks like a descriptions file, so go by the majority.
    if all(part.form == DESCRIPTIONS.name for part in parts.values()) and (
        len(texts) > max(2, 2 * len(parts)) or (beside_photos and not parts)
    ):
        records = [file for file in beside_photos if file.suffix == ".json"]
        return _read_sidecars(folder, [] if records else texts, records, options)
    if not parts:
        for member in members[:_MANY_TEXT_FILES]:
            refuse_tar(member)
        raise InputError(f"No captions were found in {folder}. {[*refusals, KNOWN_FORMS][0]}")
    require_one_set(parts, str(folder))
    found = joined(parts, str(folder), options)
    log.info("Reading %s (%s).", first_few(parts), found.form)
    if passed_over := [file.name for file in files if file.name not in parts]:
        log.info("No captions were taken from %s.", first_few(passed_over))
    return found


def _read_sidecars(
    folder: Path, texts: list[Member], records: list[Member], options: ReadOptions
) -> CaptionSet:
    if records and (options.caption_column or not texts):
        return sidecars.read_json(records, str(folder), options)
    return sidecars.read(texts, options)


def _is_candidate(file: Member, options: ReadOptions) -> bool:
    if options.match:
        return matches(file.name, options.match)
    return file.suffix in _SUFFIXES + WORKBOOKS and not _DECOY.fullmatch(file.path.name)


def _files_for_each_photo(
    files: list[Member], members: list[Member]
) -> tuple[list[Member], list[Member]]:
    """The .txt and the .json files that are named after a photo, or that come in pairs."""
    photos = {without_extension(m.name) for m in members if has_photo_extension(m.name)}
    texts, records = ([f for f in files if f.suffix == suffix] for suffix in (".txt", ".json"))
    shared = set(map(stem_of, texts)).intersection(map(stem_of, records))
    pairs = shared if len(shared) > len(SPLITS) else set()

    def is_for_a_photo(file: Member) -> bool:
        return without_extension(stem_of(file)) in photos or stem_of(file) in pairs

    return list(filter(is_for_a_photo, texts)), list(filter(is_for_a_photo, records))


def _read_each(
    files: list[Member], options: ReadOptions
) -> tuple[dict[str, CaptionSet], list[str]]:
    parts, refusals = {}, []
    for file in files:
        try:
            parts[file.name] = read_file(file, options)
        except NotCaptionsError as refusal:
            refusals.append(str(refusal))
    return parts, refusals

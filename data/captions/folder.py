"""Finding the captions in a folder or zip as it was downloaded, among its other files.

They may be laid out in three ways:
- caption files, each of many photos, such as one for each split or shard;
- sidecars: a .txt or a .json for each photo, named after it;
- parallel text, as in Multi30k: line n of each caption file goes with line n of a list of names.
"""

import logging
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

from data.captions.caption_set import (
    SPLIT_WORDS,
    CaptionSet,
    NotCaptionsError,
    ReadOptions,
    merge_one_set,
    merge_sets,
    split_named_in,
)
from data.captions.cells import is_prose
from data.captions.fields import SAMPLE_SIZE
from data.captions.lines import DESCRIPTIONS
from data.captions.names import has_photo_extension, matches, without_extension
from data.captions.records import RecordReader
from data.captions.single_file import KNOWN_FORMS, read_file
from data.captions.split_lists import apply_split_lists, names_in, split_lists_in
from data.errors import InputError, first_few
from data.io.archives import WORKBOOKS, Member, list_members, refuse_tar
from data.io.text import filled_lines, parse_json, read_text, split_lines
from data.store.reader import SPLITS, Split

log = logging.getLogger(__name__)

_FILE_NAME, _TEXT_FILE = "the file's name", "the text file"

# Parallel text ends in .txt, or a language's code, perhaps after a caption's number: val.1.en
_TEXT_SUFFIX = re.compile(r"\.(txt|lst|list|[a-z]{2})")
_NOT_TEXT = (".md", ".py", ".sh", ".gz", ".xz", ".pt", ".db")
_NAMES_OR_CAPTIONS = re.compile(
    r"images?|imgs?|photos?|(file)?names?|files?|ids|list|captions?|caps|\.txt$|\.\d(?=\.|$)|[._-]"
)
_MOST_PARALLEL_FILES = 200

_SUFFIXES = (".txt", ".token", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
# Skipped by name: Flickr8k's lemmas look just like its captions, and COCO's other files are slow to
# parse. Excel keeps a ~$ file beside a workbook that is open.
_NOT_CAPTIONS = re.compile(
    r"readme.*|licen[cs]e.*|.*\.lemma\..*|(expert|crowdflower)annotations\.txt|~\$.*"
    r"|(instances|person_keypoints|image_info|stuff|panoptic)_.*\.json|\d+_stats\.json",
    re.IGNORECASE,
)
# Above this many text files, most are taken for sidecars: only the large ones are tried.
_MANY_TEXT_FILES = 50
_LARGE_TEXT_FILE = 20_000


def read_folder(folder: Path, options: ReadOptions) -> CaptionSet:
    """Read the captions in a folder or zip, with their splits from any lists that it holds."""
    members, label = list_members(folder), str(folder)
    candidates = [member for member in members if _is_candidate(member, options)]
    texts, records = _find_sidecars(candidates, members)
    sidecars = {*texts, *records}
    lists_in = cache(partial(split_lists_in, options=options))
    if texts and records:
        # img2dataset writes both for each photo, beside a table of addresses that is not read.
        found = _read_both_sidecars(texts, records, label, options)
    else:
        files = [file for file in candidates if file in sidecars or not lists_in(file)]
        texts = [file for file in files if file.suffix == ".txt"]
        parts, refusals = _read_each(_likely_caption_files(files, sidecars), options)
        if not parts and not sidecars and (sets := _read_parallel(members, options)):
            return merge_sets(sets, label, options)  # Its lists of names have given the splits.
        if (sidecars and not parts) or _are_mostly_sidecars(texts, parts):
            found = _read_sidecars(texts, records, label, options)
        elif parts:
            found = merge_one_set(parts, label, options)
            log.info("Reading %s (%s).", first_few(parts), found.form)
            if passed_over := [file.name for file in files if file.name not in parts]:
                log.info("No captions were taken from %s.", first_few(passed_over))
        else:
            for member in members[:_MANY_TEXT_FILES]:
                refuse_tar(member)
            raise InputError(f"No captions were found in {folder}. {[*refusals, KNOWN_FORMS][0]}")
    others = (member for member in members if member not in sidecars)
    apply_split_lists(found, chain.from_iterable(map(lists_in, others)), options)
    return found


def _is_candidate(file: Member, options: ReadOptions) -> bool:
    """Whether the file could hold captions, going by its name."""
    if options.match:
        return matches(file.name, options.match)
    return file.suffix in _SUFFIXES + WORKBOOKS and not _NOT_CAPTIONS.fullmatch(file.path.name)


def _likely_caption_files(files: list[Member], sidecars: set[Member]) -> list[Member]:
    """The files that are worth trying as caption files of many photos."""
    texts = [file for file in files if file.suffix == ".txt"]
    unlikely = set(sidecars)
    if len(texts) > _MANY_TEXT_FILES:
        unlikely.update(file for file in texts if file.size < _LARGE_TEXT_FILE)
    # A workbook is passed over for the CSV that was saved from it.
    saved = {_without_suffix(file) for file in files if file.suffix not in WORKBOOKS}
    unlikely.update(f for f in files if f.suffix in WORKBOOKS and _without_suffix(f) in saved)
    return [file for file in files if file not in unlikely]


def _read_each(
    files: list[Member], options: ReadOptions
) -> tuple[dict[str, CaptionSet], list[str]]:
    """The caption set of each file that has one, by name; and why the others were refused."""
    parts, refusals = {}, []
    for file in files:
        try:
            parts[file.name] = read_file(file, options)
        except NotCaptionsError as refusal:
            refusals.append(str(refusal))
    return parts, refusals


def _find_sidecars(files: list[Member], members: list[Member]) -> tuple[list[Member], list[Member]]:
    """The .txt and the .json files that are named after a photo, or that come in pairs."""
    photos = {without_extension(m.name) for m in members if has_photo_extension(m.name)}
    texts, records = ([f for f in files if f.suffix == suffix] for suffix in (".txt", ".json"))
    shared = set(map(_without_suffix, texts)).intersection(map(_without_suffix, records))
    pairs = shared if len(shared) > len(SPLITS) else set()

    def is_for_a_photo(file: Member) -> bool:
        return without_extension(_without_suffix(file)) in photos or _without_suffix(file) in pairs

    return list(filter(is_for_a_photo, texts)), list(filter(is_for_a_photo, records))


def _are_mostly_sidecars(texts: list[Member], parts: dict[str, CaptionSet]) -> bool:
    """Whether the text files are one for each photo, even if a few were read as caption files.

    A sidecar that starts with a number looks like a descriptions file, so the majority decides.
    """
    only_descriptions = all(part.form == DESCRIPTIONS.name for part in parts.values())
    return only_descriptions and len(texts) > max(2, 2 * len(parts))


def _read_both_sidecars(
    texts: list[Member], records: list[Member], label: str, options: ReadOptions
) -> CaptionSet:
    """Read the captions from `texts`, and from `records` only the fields that a flag names."""
    if options.caption_column:
        return _read_json_sidecars(records, label, options)
    found = _read_sidecars(texts, [], label, options)
    if not options.group_column:
        return found
    given = {image.name: image.captions for image in found.images}
    return _read_json_sidecars(records, label, replace(options, caption_column=_TEXT_FILE), given)


def _read_sidecars(
    texts: list[Member], records: list[Member], label: str, options: ReadOptions
) -> CaptionSet:
    """Read the JSON sidecars `records` if there are any, or else the lines of `texts`."""
    if records:
        return _read_json_sidecars(records, label, options)
    found = CaptionSet("a text file for each photo")
    for file in texts:
        captions = [line for _, line in filled_lines(read_text(file, options.encoding))]
        found.add(_without_suffix(file), captions, file.label, _split_of(file))
    found.fields = {"photo": _FILE_NAME, "caption": "each line", "split": "the folders' names"}
    return found


def _read_json_sidecars(
    files: Sequence[Member],
    label: str,
    options: ReadOptions,
    texts: dict[str, list[str]] | None = None,
) -> CaptionSet:
    records = []
    for file in files:
        content = parse_json(read_text(file, options.encoding), file.label)
        record = content if isinstance(content, dict) else {"caption": content}
        name = _without_suffix(file)
        records.append(
            record | {_FILE_NAME: name} | ({_TEXT_FILE: texts.get(name)} if texts else {})
        )
    named = replace(options, image_column=_FILE_NAME, id_column=options.id_column or "none")
    reader = RecordReader("a JSON file for each photo", records[:SAMPLE_SIZE], named, label)
    for file, record in zip(files, records, strict=True):
        if (image := reader.add(record, file.name)) and not image.split:
            image.assign_split(_split_of(file), file.label)
    reader.found.fields["split"] = reader.found.fields["split"] or "the folders' names"
    return reader.found


def _without_suffix(file: Member) -> str:
    return file.name.rpartition(".")[0]


def _split_of(file: Member) -> Split | None:
    """The split that one of the file's folders is named after."""
    folders = (SPLIT_WORDS.get(folder.lower()) for folder in file.path.parent.parts)
    return next(filter(None, folders), None)


def _read_parallel(members: Sequence[Member], options: ReadOptions) -> dict[str, CaptionSet]:
    """A caption set for each list of names that has parallel caption files, by the list's name."""
    texts = [m for m in members if _TEXT_SUFFIX.fullmatch(m.suffix) and m.suffix not in _NOT_TEXT]
    if len(texts) > _MOST_PARALLEL_FILES:
        return {}
    lists = [file for file in texts if names_in(file, options)]
    groups: dict[Member, list[Member]] = {}
    for file in texts:
        is_asked = not options.match or matches(file.name, options.match)
        if file not in lists and is_asked and (names := _list_for(file, lists)):
            lines = list(filter(None, _parallel_lines(file, options)))
            if 2 * sum(map(is_prose, lines)) > len(lines):
                groups.setdefault(names, []).append(file)
    return {
        names.name: _read_parallel_set(names, files, options) for names, files in groups.items()
    }


def _list_for(file: Member, lists: list[Member]) -> Member | None:
    """The list of names that a caption file goes with: val_images.txt for val.1.en."""
    set_name = _set_name(file)
    if set_name.startswith(("readme", "licen")):
        return None
    split = split_named_in(file.path.name)
    fitting = [
        names
        for names in lists
        if set_name.startswith(_set_name(names)) and split_named_in(names.path.name) == split
    ]
    return max(
        fitting, key=lambda n: (len(_set_name(n)), n.path.parent == file.path.parent), default=None
    )


def _set_name(file: Member) -> str:
    """A file's name without words such as `images` or `captions`: `val` for val_images.txt."""
    return _NAMES_OR_CAPTIONS.sub("", file.path.name.lower())


def _read_parallel_set(names: Member, files: list[Member], options: ReadOptions) -> CaptionSet:
    """Pair the list `names` with the lines of each of `files`, which must be of one language."""
    kinds = {re.sub(r"\d+", "*", file.path.name): file for file in files}
    if len(kinds) > 1:
        first, *others = kinds.values()
        # Suggest a glob that matches the first kind of file in every split, and no other kind.
        is_apart = any(other.path.parent != first.path.parent for other in others)
        endings = (f"*{first.suffix}", "*" + "".join(first.path.suffixes))
        globs = [f"{first.path.parent}/{ending}" for ending in endings] if is_apart else endings
        fitting = (glob for glob in globs if not any(matches(o.name, glob) for o in others))
        example = next(fitting, next(iter(kinds)))
        raise InputError(
            f"{names.label} has more than one set of parallel captions: "
            f"{first_few(file.name for file in kinds.values())}. "
            f"Pick one with --match, as in --match {shlex.quote(example)}."
        )
    found, listed = CaptionSet("parallel text files"), _parallel_lines(names, options)
    for file in files:
        captions = _parallel_lines(file, options)
        if len(captions) != len(listed):
            raise InputError(
                f"{file.label} has {len(captions):,} lines, but {names.name} has {len(listed):,}. "
                "Give parallel files the same number, so that line n of each is the same photo's."
            )
        for number, (name, caption) in enumerate(zip(listed, captions, strict=True), start=1):
            if name or caption:
                found.add(name, [caption], f"{names.label}, line {number}")
    found.fields = {"photo": names.name, "caption": first_few(file.name for file in files)}
    return found


def _parallel_lines(file: Member, options: ReadOptions) -> list[str]:
    """The file's lines. Blank ones are kept, so that line n stays the caption of photo n."""
    return [line.strip() for line in split_lines(read_text(file, options.encoding).rstrip())]

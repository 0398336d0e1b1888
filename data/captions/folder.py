"""Finding the captions in a folder or zip as it was downloaded, among its other files.

They may be laid out in three ways:
- caption files, each of many photos, such as one for each split or shard;
- sidecars: a .txt, a .caption or a .json for each photo, named after it;
- parallel text, as in Multi30k: line n of each caption file goes with line n of a list of names.
"""

import logging
import re
import shlex
from collections.abc import Collection, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path

from data.captions.caption_set import (
    CaptionSet,
    NotCaptionsError,
    ReadOptions,
    family_of,
    merge_one_set,
    merge_sets,
    split_named_in,
)
from data.captions.cells import is_prose
from data.captions.lines import DESCRIPTIONS
from data.captions.names import matches
from data.captions.sidecars import TEXT_SUFFIXES, find_sidecars, read_sidecars, without_suffix
from data.captions.single_file import KNOWN_FORMS, read_file
from data.captions.split_lists import apply_split_lists, names_in, split_lists_in
from data.errors import InputError, first_few
from data.io.archives import WORKBOOKS, Member, list_members, named_as_decompressed, refuse_tar
from data.io.other_forms import form_by_suffix
from data.io.text import read_text, split_lines
from data.store.reader import SPLITS

log = logging.getLogger(__name__)

# Parallel text ends in .txt, or a language's code, perhaps after a caption's number: val.1.en
_TEXT_SUFFIX = re.compile(r"\.(txt|lst|list|[a-z]{2})")
_NOT_TEXT = (".md", ".py", ".sh", ".gz", ".xz", ".pt", ".db")
_NAMES_OR_CAPTIONS = re.compile(
    r"images?|imgs?|photos?|(file)?names?|files?|ids|list|captions?|caps|\.txt$|\.\d(?=\.|$)|[._-]"
)
_MOST_PARALLEL_FILES = 200

_SUFFIXES = (*TEXT_SUFFIXES, ".token", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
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
    members, label = named_as_decompressed(list_members(folder)), str(folder)
    candidates = [member for member in members if _is_candidate(member, options)]
    texts, records = find_sidecars(candidates, members)
    sidecars = {*texts, *records}
    lists_in = cache(partial(split_lists_in, options=options))
    if texts and records:
        # img2dataset writes both for each photo, beside a table of addresses that is not read.
        found = read_sidecars(texts, records, label, options)
    else:
        files = [file for file in candidates if file in sidecars or not lists_in(file)]
        texts = [file for file in files if file.suffix in TEXT_SUFFIXES]
        parts, refusals = _read_each(_likely_caption_files(files, sidecars), options)
        if not parts and not sidecars and (sets := _read_parallel(members, options)):
            return merge_sets(sets, label, options)  # Its lists of names have given the splits.
        if (sidecars and not parts) or _are_mostly_sidecars(texts, parts):
            found = read_sidecars([] if records else texts, records, label, options)
        elif parts:
            found = merge_one_set(parts, label, options)
            _report_files(found, [file.name for file in files], parts)
        elif len(records := [file for file in files if file.suffix == ".json"]) > len(SPLITS):
            found = read_sidecars([], records, label, options)  # Their photos are elsewhere.
        else:
            raise _no_captions(folder, members, refusals)
    found.join_spellings(label)
    others = (member for member in members if member not in sidecars)
    apply_split_lists(found, chain.from_iterable(map(lists_in, others)), options)
    return found


def _report_files(found: CaptionSet, names: list[str], parts: Collection[str]) -> None:
    """Say which files were read. Another split or shard that was not counts as left out."""
    log.info("Reading %s (%s).", first_few(parts), found.form)
    if passed_over := [name for name in names if name not in parts]:
        log.info("No captions were taken from %s.", first_few(passed_over))
    family = family_of(next(iter(parts)))
    found.left_out.add(
        "file", "with no captions", [n for n in passed_over if family_of(n) == family]
    )


def _no_captions(folder: Path, members: list[Member], refusals: list[str]) -> InputError:
    """The error for a folder or zip in which nothing could be read, naming what it does hold."""
    if folder.is_file() and (form := form_by_suffix(folder.suffix.lower())):
        return InputError(f"{folder} is {form}")
    for member in members[:_MANY_TEXT_FILES]:
        refuse_tar(member)
    others = (f"{m.label} is {form}" for m in members if (form := form_by_suffix(m.suffix)))
    return InputError(
        f"No captions were found in {folder}. {next(chain(refusals, others), KNOWN_FORMS)}"
    )


def _is_candidate(file: Member, options: ReadOptions) -> bool:
    """Whether the file could hold captions, going by its name."""
    if options.match:
        return _is_matched(file, options.match)
    return file.suffix in _SUFFIXES + WORKBOOKS and not _NOT_CAPTIONS.fullmatch(file.path.name)


def _is_matched(file: Member, glob: str) -> bool:
    """Whether --match picks the file, by its name with or without a suffix such as .gz."""
    return matches(file.name, glob) or matches(
        file.name + file.label.rpartition(file.name)[2], glob
    )


def _likely_caption_files(files: list[Member], sidecars: set[Member]) -> list[Member]:
    """The files that are worth trying as caption files of many photos."""
    texts = [file for file in files if file.suffix in TEXT_SUFFIXES]
    unlikely = set(sidecars)
    if len(texts) > _MANY_TEXT_FILES:
        unlikely.update(file for file in texts if file.size < _LARGE_TEXT_FILE)
    # A workbook is passed over for the CSV that was saved from it.
    saved = {without_suffix(file) for file in files if file.suffix not in WORKBOOKS}
    unlikely.update(f for f in files if f.suffix in WORKBOOKS and without_suffix(f) in saved)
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


def _are_mostly_sidecars(texts: list[Member], parts: dict[str, CaptionSet]) -> bool:
    """Whether the text files are one for each photo, even if a few were read as caption files.

    A sidecar that starts with a number looks like a descriptions file, so the majority decides.
    """
    only_descriptions = all(part.form == DESCRIPTIONS.name for part in parts.values())
    return only_descriptions and len(texts) > max(2, 2 * len(parts))


def _read_parallel(members: Sequence[Member], options: ReadOptions) -> dict[str, CaptionSet]:
    """A caption set for each list of names that has parallel caption files, by the list's name."""
    texts = [m for m in members if _TEXT_SUFFIX.fullmatch(m.suffix) and m.suffix not in _NOT_TEXT]
    if len(texts) > _MOST_PARALLEL_FILES:
        return {}
    lists = [file for file in texts if names_in(file, options)]
    groups: dict[Member, list[Member]] = {}
    for file in texts:
        is_asked = not options.match or _is_matched(file, options.match)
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

"""Files beside the captions that list each split's images, such as Flickr_8k.trainImages.txt."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from data.captions.caption_set import SPLIT_WORDS, CaptionSet, ReadOptions, split_named_in
from data.captions.cells import image_name, is_photo, looks_like_name
from data.captions.headings import IMAGES, letters
from data.captions.keys import Readings, choose_key_type
from data.errors import InputError, first_few
from data.io.archives import Member
from data.io.text import filled_lines, is_json, parse_whole, read_text
from data.store.reader import Split

SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".json")

_USUAL_NAME = re.compile(
    r"(flickr.*[._-])?(train|val|valid|validation|dev|test)[._-]?(images|ids|list|split)?\.txt",
    re.IGNORECASE,
)
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)))
_MOST_BYTES = 2**26
_CLASS_NUMBER = re.compile(r"(?<=[a-zA-Z])\s+\d+$")  # as in a classifier's list: "photo.jpg 3"


class SplitList(NamedTuple):
    """The names or ids that one file lists for one split."""

    file: Member
    split: Split
    names: list[str]


def split_lists_in(file: Member, options: ReadOptions) -> list[SplitList]:
    """The lists in a file: one if it is named after a split, or several if it covers them all."""
    if file.suffix not in SUFFIXES:
        return []
    stem = file.path.stem
    # The split's word may be joined to others, as in flickr8ktrain.
    inside = {SPLIT_WORDS[word] for word in _SPLIT_WORD.findall(stem.lower())}
    split = split_named_in(stem) or (inside.pop() if len(inside) == 1 else None)
    if split and (names := names_in(file, options)):
        return [SplitList(file, split, names)]
    by_split: dict[Split, list[str]] = {}
    if "split" in stem.lower():
        with suppress(InputError):
            for name, split in _pairs(read_text(file, options.encoding, _MOST_BYTES), file.label):
                by_split.setdefault(split, []).append(name)
    return [SplitList(file, split, names) for split, names in by_split.items()]


def apply_split_lists(
    found: CaptionSet, candidates: Iterable[SplitList], options: ReadOptions
) -> None:
    """Set the images' splits from lists, unless the source gave splits or the user wants none.

    `candidates` is consumed only if the lists are needed, so a lazy one spares reading the files.
    """
    images = found.images
    if options.ignores_splits or any(image.split for image in images):
        return
    if not (lists := list(candidates)):
        return
    usual = {listed.split for listed in lists if _has_usual_name(listed.file)}
    readings = Readings.of((name for listed in lists for name in listed.names), images)
    # --keyed-by may be meant for the features, so it counts only where the lists are ambiguous.
    asked = options.keyed_by if readings.conflict else None
    keyed_by = choose_key_type(readings, asked, first_few(listed.file.label for listed in lists))
    positions = readings.ids if keyed_by == "ids" else readings.names
    # A list with an unusual name must name some of the images: it may be another data set's, or
    # have a split's word by chance, as latest.txt does.
    lists = [
        listed
        for listed in lists
        if _has_usual_name(listed.file)
        or (listed.split not in usual and any(name in positions for name in listed.names))
    ]
    if not usual and len({listed.split for listed in lists}) < 2:
        return
    for file, split, names in lists:
        for name in names:
            if name in positions:
                images[positions[name]].assign_split(split, file.label)
            else:
                found.skip("image", f"of {file.label} with no captions", name)
    found.fields["split"] = first_few(dict.fromkeys(listed.file.name for listed in lists))


def names_in(file: Member, options: ReadOptions) -> list[str]:
    """The names in a file that is a plain or a JSON list of them. Empty for any other file."""
    try:
        if file.suffix == ".json" and b"{" in file.opening(100):
            return []  # It holds objects, not names, and may be slow to read.
        text = read_text(file, options.encoding, _MOST_BYTES)
    except InputError:
        if _has_usual_name(file) and file.size <= _MOST_BYTES:
            raise
        return []  # Any file may lie beside the captions.
    if is_json(text) or text.startswith("["):
        return _names_in_json(text, file.label)
    lines = [_CLASS_NUMBER.sub("", line.strip(',;"')) for _, line in filled_lines(text)]
    lines = lines[1:] if lines and letters(lines[0]) in IMAGES and lines[0][-1].isalpha() else lines
    bare = sum(looks_like_name(line) or re.fullmatch(r"[!-~]+", line) is not None for line in lines)
    is_table = 2 * sum(bool(re.search("[\t,;|]", line)) for line in lines) > len(lines)
    return lines if 2 * bare >= len(lines) and not is_table else []


def _names_in_json(text: str, label: str) -> list[str]:
    if "{" in text:
        return []
    with suppress(InputError):
        names = list(map(image_name, parse_whole(text, label)))
        return names if all(names) else []
    return []


def _pairs(text: str, label: str) -> list[tuple[str, Split]]:
    """The (name, split) pairs in one file for all splits.

    It may be {split: [names]}, {name: split}, or a table of two columns.
    """
    if not is_json(text):
        rows = [re.split(r'"?\s*[\t,;| ]\s*"?', line.strip('"')) for _, line in filled_lines(text)]
    elif isinstance(content := parse_whole(text, label), dict):
        lists = {
            key: value if isinstance(value, list) else [value] for key, value in content.items()
        }
        # A key such as train_images names a split; a photo's name such as train_01.jpg does not.
        words = {
            key: len(lists) < 10 and not is_photo(key) and split_named_in(key) for key in lists
        }
        rows = [[words[key] or key, image_name(v)] for key, values in lists.items() for v in values]
    else:
        return []
    pairs = [
        (name, split)
        for row in rows
        if len(row) == 2
        for name, word in (row, row[::-1])
        if name and (split := SPLIT_WORDS.get(word.lower()))
    ]
    return pairs if 2 * len(pairs) > len(rows) else []


def _has_usual_name(file: Member) -> bool:
    return _USUAL_NAME.fullmatch(file.path.name) is not None

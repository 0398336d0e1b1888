"""Which field of a file's records is the photo, the caption, the split and the id.

Flags come first, then the fields' names, then what a sample of the records holds.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Any

from data.errors import InputError, first_few
from data.names import base_name
from data.sources import headings
from data.sources.caption_set import SPLIT_WORDS, NotCaptionsError, ReadOptions
from data.sources.cells import (
    image_name,
    is_blank,
    is_number,
    is_photo,
    is_prose,
    is_yes,
    is_yes_or_no,
    looks_like_name,
)
from data.sources.headings import letters, split_flagged_by
from data.sources.paths import FieldPath, Record, cells_at, dotted, paths_in, values_at
from data.store import Split
from data.tokens import tokenize

SAMPLE_SIZE = 200

_MOST = 0.8
_MOST_FIELDS = 500
# In a script without spaces a word is a few tokens, and a caption is more.
_MOST_TOKENS_IN_A_WORD = 4


@dataclass(frozen=True)
class Fields:
    image: FieldPath
    captions: list[FieldPath]
    lists_words: bool
    """Whether a list in a caption field is one caption's words, and not several captions."""
    split: FieldPath | None
    split_flags: dict[FieldPath, Split]
    """In place of `split`: True/False fields, and the split that each stands for."""
    id: FieldPath | None


def choose_fields(records: Sequence[Record], options: ReadOptions, label: str) -> Fields:
    sample = _Sample(records, label)
    images = _image_fields(sample, options.image_column)
    captions = _caption_fields(sample, options.caption_column, images)
    if not images or not captions:
        raise NotCaptionsError(
            f"{label} has no column of {'captions' if images else 'image names'} that captune can "
            f"tell among {sample.listed}. Name them with --image-column and --caption-column."
        )
    for what, several, count in (
        ("image", images, len(images)),
        ("caption", captions, len(set(map(_kind, captions)))),
    ):
        if count > 1:
            raise InputError(
                f"{label}: the {what}s could be in any of the columns "
                f"{first_few(map(dotted, several), 10)}. Choose with --{what}-column."
            )
    split, flags = (None, {}) if options.ignores_splits else _splits(sample, options.split_column)
    lists_words = all(map(sample.lists_words, captions))
    return Fields(images[0], captions, lists_words, split, flags, _id(sample, options.id_column))


class _Sample:
    def __init__(self, records: Sequence[Record], label: str) -> None:
        self.records, self.label = records, label
        found = (path for record in records for path in paths_in(record) if path)
        paths = list(islice(dict.fromkeys(found), _MOST_FIELDS))
        parents = {path[:length] for path in paths for length in range(len(path))}
        self.paths = [path for path in paths if path not in parents]
        self.listed = first_few(map(dotted, self.paths), 10) or "none"
        self._values: dict[FieldPath, list[Any]] = {}

    def values(self, path: FieldPath) -> list[Any]:
        if path not in self._values:
            every = (value for record in self.records for value in values_at(record, path))
            self._values[path] = [value for value in every if not is_blank(value)]
        return self._values[path]

    def mostly(self, test: Callable[[Any], bool], among: Iterable[FieldPath]) -> list[FieldPath]:
        filled = filter(self.values, among)
        return [p for p in filled if sum(map(test, self.values(p))) >= _MOST * len(self.values(p))]

    def lists_words(self, path: FieldPath) -> bool:
        cells = (cell for record in self.records for cell in cells_at(record, path))
        lists = [cell for cell in cells if isinstance(cell, list)]
        items = [str(item).strip() for cell in lists for item in cell]
        return (
            len(items) > len(lists)
            and sum(" " not in item for item in items) >= _MOST * len(items)
            and median(len(tokenize(item)) for item in items) <= _MOST_TOKENS_IN_A_WORD
        )

    def repeats(self, path: FieldPath, image: FieldPath) -> bool:
        """Whether a few texts serve all the images, as an instruction to a model does."""
        texts, images = ({str(value) for value in self.values(p)} for p in (path, image))
        return 0 < 2 * len(texts) <= len(images)

    def asked(self, typed: str, flag: str) -> list[FieldPath]:
        """The fields that a flag can mean: `en` is `en` itself, or `en.text`, or `text.en`."""
        wanted = typed.strip().casefold()
        names = {path: dotted(path).casefold() for path in self.paths}
        tests: list[Callable[[str], bool]] = [
            lambda name: name == wanted,
            lambda name: name.rstrip("0123456789_- ") == wanted,
            lambda name: name.startswith(f"{wanted}."),
            lambda name: f".{wanted}." in f"{name}.",
        ]
        for test in tests:
            if found := [path for path, name in names.items() if test(name)]:
                return found
        keys = re.findall(r"[^.\[\]]+", typed.strip())
        indexed: FieldPath = tuple(int(key) if key.isdecimal() else key for key in keys)
        plain = tuple(key for key in indexed if isinstance(key, str))
        if plain in self.paths and self.values(indexed):
            return [indexed]
        raise NotCaptionsError(
            f"{self.label} has no column {typed!r}. Give {flag} one of: {self.listed}."
        )


def _image_fields(sample: _Sample, typed: str | None) -> list[FieldPath]:
    paths = sample.asked(typed, "--image-column") if typed else sample.paths
    if photos := sample.mostly(is_photo, paths):
        # Label Studio gives each photo twice: without its folder, and with it, which counts.
        by_length = sorted(photos, key=lambda path: len(str(sample.values(path)[0])))
        distinct = {tuple(base_name(image_name(v)) for v in sample.values(p)): p for p in by_length}
        return _first_known(photos, headings.IMAGES) or [
            p for p in photos if p in distinct.values()
        ]
    found = _first_known(paths, headings.IMAGES) or sample.mostly(looks_like_name, paths)
    return found or (paths if typed else [])


def _caption_fields(sample: _Sample, typed: str | None, images: list[FieldPath]) -> list[FieldPath]:
    if typed and len(asked := sample.asked(typed, "--caption-column")) == 1:
        return asked
    others = asked if typed else [path for path in sample.paths if path not in images]
    prose = sample.mostly(is_prose, others)
    texts = prose + [path for path in others if path not in prose and sample.lists_words(path)]
    plain = [path for path in others if not sample.mostly(is_number, [path])]
    named = _named(headings.CAPTION, plain, texts)
    if not any("caption" in _kind(path) for path in named):
        named += [path for path in _named(headings.ANSWER, prose, prose) if path not in named]
    prompts = _named(headings.PROMPT, plain, texts)
    stock = [path for path in texts if images and sample.repeats(path, images[0])]
    for candidates in (named, prompts):
        if varied := {_kind(path) for path in candidates if path not in stock}:
            return [path for path in candidates if _kind(path) in varied]
        if named:  # Their text repeats, so any other text that varies raises a doubt.
            return named + [path for path in prose if path not in stock]
    unnamed = [path for path in prose or texts if path not in prompts]
    return unnamed or (others if typed else [])


def _named(
    name: re.Pattern[str], paths: list[FieldPath], texts: list[FieldPath]
) -> list[FieldPath]:
    """Of `sentences.raw`, `sentences.tokens` and `meta.text`, the first is the plainest."""
    marks = {path: [bool(name.fullmatch(letters(key))) for key in path] for path in paths}
    ranks = {
        path: (mark[0], mark[-1])
        for path, mark in marks.items()
        if all(mark) or (any(mark) and path in texts)
    }
    return [path for path, rank in ranks.items() if rank == max(ranks.values())]


def _splits(sample: _Sample, typed: str | None) -> tuple[FieldPath | None, dict[FieldPath, Split]]:
    paths = sample.asked(typed, "--split-column") if typed else sample.paths
    if known := _first_known([p for p in paths if len(p) == 1], headings.SPLITS):
        return known[0], {}
    named = {path: split for path in paths if (split := split_flagged_by(path[-1]))}
    flags = {p: split for p, split in named.items() if all(map(is_yes_or_no, sample.values(p)))}
    # An `is_valid` that most rows have speaks of their quality.
    is_of_quality = [*flags.values()] == ["val"] and sample.mostly(is_yes, flags)
    if any(map(sample.values, flags)) and (typed or not is_of_quality):
        return None, flags
    words = sample.mostly(lambda cell: str(cell).strip().lower() in SPLIT_WORDS, paths)
    return next(iter(paths if typed else words), None), {}


def _id(sample: _Sample, typed: str | None) -> FieldPath | None:
    if typed:
        return None if typed.strip().lower() == "none" else sample.asked(typed, "--id-column")[0]
    filled = [path for path in sample.paths if len(path) == 1 and sample.values(path)]
    bare = [path for path in filled if not any(map(is_photo, sample.values(path)))]
    return next(iter(_first_known(bare, headings.IDS)), None)


def _kind(path: FieldPath) -> str:
    """The same for fields that differ only by a number, as caption_0 and caption_1 do."""
    return letters(dotted(path))


def _first_known(paths: Sequence[FieldPath], known: Sequence[str]) -> list[FieldPath]:
    """The field with the best of the `known` names. One at the top goes before any inside it."""
    names = {path: (_kind(path), letters(path[-1])) for path in paths}
    return [p for part in (0, 1) for word in known for p in paths if names[p][part] == word][:1]

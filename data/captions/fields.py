"""Which field of a file's records is the photo, the caption, the split, the id and the group.

Flags come first, then the fields' names, then what a sample of the records holds.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Any

from data.captions.caption_set import SPLIT_WORDS, NotCaptionsError, ReadOptions
from data.captions.cells import (
    FieldPath,
    Record,
    cells_at,
    dotted,
    image_name,
    is_blank,
    is_number,
    is_photo,
    is_prose,
    is_yes,
    is_yes_or_no,
    looks_like_name,
    paths_in,
    values_at,
)
from data.captions.names import base_name
from data.errors import InputError, first_few
from data.store.reader import Split
from data.store.tokenizer import tokenize

SAMPLE_SIZE = 200

_MAJORITY = 0.8
_MOST_FIELDS = 500
_USUAL_CAPTIONS = 5

# The names that people give fields, as `letters` writes them. In each tuple, earlier is better.
IMAGES = (
    *("filename", "imagename", "imagefile", "imagefilename", "imagepath", "image", "images", "img"),
    *("imgname", "imgpath", "photo", "picture", "file", "filepath", "path", "cocourl", "imageid"),
    *("imgid", "photoid", "imagekey", "name", "key", "id"),
)
_IDS = ("cocoid", "imageid", "imgid", "photoid", "id", "key")
_SPLITS = ("split", "subset", "set", "partition")

_CAPTION = re.compile("(caption|comment|sentence|description|text|alttext|raw)s?")
_ANSWER = re.compile("(response|answer|output|completion|assistant|conversation|message)s?")
_PROMPT = re.compile("(prompt|instruction|question|user)s?")


@dataclass(frozen=True)
class Fields:
    """The paths at which a file's records hold the photo, captions, split, id and group."""

    image: FieldPath
    captions: list[FieldPath]
    lists_words: bool
    """Whether a list in a caption field is one caption's words, and not several captions."""
    split: FieldPath | None
    split_flags: dict[FieldPath, Split]
    """In place of `split`: True/False fields, and the split that each stands for."""
    id: FieldPath | None
    group: FieldPath | None


def choose_fields(records: Sequence[Record], options: ReadOptions, label: str) -> Fields:
    """Choose the fields from a sample of the records. An ambiguous choice is left to the user."""
    sample = _Sample(records, label, options.group_column)
    images = _image_fields(sample, options.image_column)
    captions = _caption_fields(sample, options.caption_column, images)
    if not images or not captions:
        raise NotCaptionsError(
            f"{label} has no column of {'captions' if images else 'image names'} that captune can "
            f"tell among {sample.listed}. Name them with --image-column and --caption-column."
        )
    for what, several, count in (
        ("image", images, len(images)),
        ("caption", captions, len(set(map(_family, captions)))),
    ):
        if count > 1:
            raise InputError(
                f"{label}: the {what}s could be in any of the columns "
                f"{first_few(map(dotted, several), 10)}. Choose with --{what}-column."
            )
    split, flags = (
        (None, {}) if options.ignores_splits else _split_fields(sample, options.split_column)
    )
    lists_words = all(map(sample.lists_words, captions))
    source_id = _id_field(sample, options.id_column, images[0])
    group = sample.one_asked(options.group_column, "group") if options.group_column else None
    return Fields(images[0], captions, lists_words, split, flags, source_id, group)


def is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether a row names both an image column and a caption column."""
    words = [cell.strip().casefold() for cell in cells if cell.strip() and not is_photo(cell)]
    # An image's heading has no digit, since `img01` is a photo's name. A caption's may: `caption1`.
    images = (letters(word) in IMAGES and not re.search(r"\d", word) for word in words)
    asked_image, asked_caption = (
        {text, text.partition(".")[0]}
        for text in ((f or "").casefold() for f in (options.image_column, options.caption_column))
    )
    return (any(images) or not asked_image.isdisjoint(words)) and any(
        names_captions(word) or {word, word.rstrip("0123456789_- ")} & (asked_caption - {""})
        for word in words
    )


def names_captions(heading: str) -> bool:
    """Whether a heading is a usual one for captions, answers or prompts."""
    return any(kind.fullmatch(letters(heading)) for kind in (_CAPTION, _ANSWER, _PROMPT))


def letters(heading: object) -> str:
    """A heading as its lower-case letters alone, which is how headings are compared."""
    return "".join(filter(str.isalpha, str(heading).casefold()))


class _Sample:
    """Some of a file's records, with the paths of their fields and the values at each."""

    def __init__(self, records: Sequence[Record], label: str, group_column: str | None) -> None:
        self.records, self.label = records, label
        found = (path for record in records for path in paths_in(record) if path)
        paths = list(islice(dict.fromkeys(found), _MOST_FIELDS))
        parents = {path[:length] for path in paths for length in range(len(path))}
        self.paths = [path for path in paths if path not in parents]
        self.listed = first_few(map(dotted, self.paths), 10) or "none"
        self._values: dict[FieldPath, list[Any]] = {}
        groups = self._matching(group_column) if group_column else []
        self.free = [path for path in self.paths if path not in groups]
        """The fields whose part may be inferred, which are all but the group's."""

    def values(self, path: FieldPath) -> list[Any]:
        """The values at `path` in all records, without the blank ones."""
        if path not in self._values:
            every = (value for record in self.records for value in values_at(record, path))
            self._values[path] = [value for value in every if not is_blank(value)]
        return self._values[path]

    def mostly(self, test: Callable[[Any], bool], among: Iterable[FieldPath]) -> list[FieldPath]:
        """Those of the paths `among` whose values nearly all pass `test`."""
        filled = filter(self.values, among)
        return [
            p for p in filled if sum(map(test, self.values(p))) >= _MAJORITY * len(self.values(p))
        ]

    def lists_words(self, path: FieldPath) -> bool:
        """Whether the lists at `path` each hold one caption's words, and not several captions."""
        cells = (cell for record in self.records for cell in cells_at(record, path))
        lists = [cell for cell in cells if isinstance(cell, list)]
        items = [str(item).strip() for cell in lists for item in cell]
        single_words = sum(" " not in item for item in items)
        if len(items) <= len(lists) or single_words < _MAJORITY * len(items):
            return False
        # Scripts without spaces have a token for each character, so a word may be a few tokens.
        # Allow more where the lists are longer than lists of captions usually are.
        most_tokens = 4 if len(items) > _USUAL_CAPTIONS * len(lists) else 2
        return median(len(tokenize(item)) for item in items) <= most_tokens

    def repeats(self, path: FieldPath, image: FieldPath) -> bool:
        """Whether a few texts serve all the images, as an instruction to a model does."""
        texts, images = ({str(value) for value in self.values(p)} for p in (path, image))
        return 0 < 2 * len(texts) <= len(images)

    def asked(self, typed: str, role: str) -> list[FieldPath]:
        """The fields that `typed`, the value of --ROLE-column, can mean. Refuses it if none."""
        if found := self._matching(typed):
            return found
        # In a folder, a file without the photo or the caption is some other file, and is passed
        # over. One that has both and lacks another column has a fault.
        refusal = NotCaptionsError if role in ("image", "caption") else InputError
        raise refusal(
            f"{self.label} has no column {typed!r}. Give --{role}-column one of: {self.listed}."
        )

    def one_asked(self, typed: str, role: str) -> FieldPath:
        """As `asked`, but refuses a value that can mean several fields."""
        if len(found := self.asked(typed, role)) > 1:
            raise InputError(
                f"{self.label}: {typed!r} could be any of the columns "
                f"{first_few(map(dotted, found), 10)}. Give --{role}-column one of them."
            )
        return found[0]

    def _matching(self, typed: str) -> list[FieldPath]:
        """The fields that a flag can mean: `en` is `en` itself, or `en.text`, or `text.en`."""
        wanted, keys = typed.strip().casefold(), re.findall(r"[^.\[\]]+", typed.strip())
        tests: list[Callable[[str, FieldPath], bool]] = [
            lambda name, _: name == wanted,
            lambda name, _: name.rstrip("0123456789_- ") == wanted,
            lambda name, _: name.startswith(f"{wanted}."),
            lambda _, path: bool(keys) and _has_in_order(keys, path),
        ]
        for test in tests:
            if found := [path for path in self.paths if test(dotted(path).casefold(), path)]:
                return found
        indexed: FieldPath = tuple(int(key) if key.isdecimal() else key for key in keys)
        plain = [key for key in indexed if isinstance(key, str)]
        if plain and any(_has_in_order(plain, p) for p in self.paths) and self.values(indexed):
            return [indexed]
        return []


def _has_in_order(keys: Iterable[object], path: FieldPath) -> bool:
    """Whether `keys` are a subsequence of `path`, ignoring case."""
    rest = (str(key).casefold() for key in path)
    return all(str(key).casefold() in rest for key in keys)


def _split_flagged_by(heading: object) -> Split | None:
    """The split of a True/False column such as `train` or `is_valid`."""
    return SPLIT_WORDS.get(re.sub("^(is|in|split)|(set|split|image)$", "", letters(heading)))


def _image_fields(sample: _Sample, typed: str | None) -> list[FieldPath]:
    """The fields that could name the photo. `typed` is the value of --image-column."""
    paths = sample.asked(typed, "image") if typed else sample.free
    if photos := sample.mostly(is_photo, paths):
        # Label Studio names each photo twice, with and without its folder. Keep the longer name.
        by_length = sorted(photos, key=lambda path: len(str(sample.values(path)[0])))
        distinct = {tuple(base_name(image_name(v)) for v in sample.values(p)): p for p in by_length}
        return _first_known(photos, IMAGES) or [p for p in photos if p in distinct.values()]
    found = _first_known(paths, IMAGES) or sample.mostly(looks_like_name, paths)
    return found or (paths if typed else [])


def _caption_fields(sample: _Sample, typed: str | None, images: list[FieldPath]) -> list[FieldPath]:
    """The fields that could hold the captions. `typed` is the value of --caption-column.

    Fields with a caption's or an answer's heading come first, if their text varies. Otherwise all
    fields of prose are returned, so that the caller asks the user if there are several.
    """
    if typed and len(asked := sample.asked(typed, "caption")) == 1:
        return asked
    others = asked if typed else [path for path in sample.free if path not in images]
    # A nested `type` only describes the text beside it, as in {"type": "text", "text": ...}.
    others = [path for path in others if path[1:][-1:] != ("type",)]
    prose = sample.mostly(is_prose, others)
    texts = prose + [path for path in others if path not in prose and sample.lists_words(path)]
    plain = [path for path in others if not sample.mostly(is_number, [path])]
    named = _named(_CAPTION, plain, texts)
    if not any("caption" in _family(path) for path in named):
        named += [path for path in _named(_ANSWER, prose, prose) if path not in named]
    prompts = _named(_PROMPT, plain, texts)
    named = [path for path in named if path not in prompts]
    repeated = [path for path in texts if images and sample.repeats(path, images[0])]
    if varied := {_family(path) for path in named if path not in repeated}:
        return [path for path in named if _family(path) in varied]
    # Text that repeats, or a prompt, is the caption only if no other text could be.
    fallback = named or [path for path in prompts if path not in repeated]
    rest = [path for path in prose or texts if path not in (*named, *prompts)]
    if fallback:
        rivals = [path for path in rest if path in prose and path not in repeated]
        return fallback + [path for path in rivals if "negat" not in _family(path)]
    return rest or (others if typed else [])


def _named(
    name: re.Pattern[str], paths: list[FieldPath], texts: list[FieldPath]
) -> list[FieldPath]:
    """The paths whose keys match `name` best: at the first key, and then at the last.

    So `sentences.raw` beats `sentences.tokens`, which beats `meta.text`. A path with a key that
    does not match must be among `texts`.
    """
    marks = {path: [bool(name.fullmatch(letters(key))) for key in path] for path in paths}
    ranks = {
        path: (mark[0], mark[-1])
        for path, mark in marks.items()
        if all(mark) or (any(mark) and path in texts)
    }
    return [path for path, rank in ranks.items() if rank == max(ranks.values())]


def _split_fields(
    sample: _Sample, typed: str | None
) -> tuple[FieldPath | None, dict[FieldPath, Split]]:
    """The field that names each record's split, or else the True/False fields for each split."""
    paths = sample.asked(typed, "split") if typed else sample.free
    if known := _first_known([p for p in paths if len(p) == 1], _SPLITS):
        return known[0], {}
    named = {path: split for path in paths if (split := _split_flagged_by(path[-1]))}
    flags = {p: split for p, split in named.items() if all(map(is_yes_or_no, sample.values(p)))}
    if any(map(sample.values, flags)) and (
        typed or len(flags) > 1 or _is_plausible_split(sample, flags)
    ):
        return None, flags
    words = sample.mostly(lambda cell: str(cell).strip().lower() in SPLIT_WORDS, paths)
    return next(iter(paths if typed else words), None), {}


def _is_plausible_split(sample: _Sample, flags: dict[FieldPath, Split]) -> bool:
    """Whether a lone flag leaves most rows for training. If not, `valid` may be about quality."""
    [(path, split)] = flags.items()
    share = sum(map(is_yes, sample.values(path))) / len(sample.records)
    return share >= 0.5 if split == "train" else share <= 0.5


def _id_field(sample: _Sample, typed: str | None, image: FieldPath) -> FieldPath | None:
    """The field of the image's id, if there is one. `typed` is the value of --id-column."""
    if typed:
        return None if typed.strip().lower() == "none" else sample.asked(typed, "id")[0]
    for parent in (image[:-1], ()):  # An id beside the photo's name is most likely the photo's.
        filled = [path for path in sample.free if path[:-1] == parent and sample.values(path)]
        bare = [path for path in filled if not any(map(is_photo, sample.values(path)))]
        if known := _first_known(bare, _IDS):
            return known[0]
    return None


def _family(path: FieldPath) -> str:
    """A name that fields share if they differ only by a number, as caption_0 and caption_1 do."""
    return letters(dotted(path))


def _first_known(paths: Sequence[FieldPath], known: Sequence[str]) -> list[FieldPath]:
    """The field with the best of the `known` names. One at the top goes before any inside it."""
    names = {path: (_family(path), letters(path[-1])) for path in paths}
    return [p for part in (0, 1) for word in known for p in paths if names[p][part] == word][:1]

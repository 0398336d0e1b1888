"""A sample of a file's records, from which its fields are chosen."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from statistics import median
from typing import Any

from data.captions.caption_set import NotCaptionsError
from data.captions.cells import FieldPath, Record, cells_at, dotted, is_blank, paths_in, values_at
from data.errors import InputError, first_few
from data.store.tokenizer import tokenize

SAMPLE_SIZE = 200

_MAJORITY = 0.8
_MOST_FIELDS = 500
_USUAL_CAPTIONS = 5


class Sample:
    """Some of a file's records, with the paths of their fields and the values at each."""

    def __init__(self, records: Sequence[Record], label: str, group_column: str | None) -> None:
        self.records, self.label = records, label
        found = (path for record in records for path in paths_in(record) if path)
        paths = list(islice(dict.fromkeys(found), _MOST_FIELDS))
        parents = {path[:length] for path in paths for length in range(len(path))}
        self.paths = [path for path in paths if path not in parents]
        self.listed = first_few(map(dotted, self.paths), 10) or "none"
        self._values: dict[FieldPath, list[Any]] = {}
        groups = self.matching(group_column) if group_column else []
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
        if 2 * sum(any(map(str.isalpha, item)) for item in items) <= len(items):
            return False  # These are boxes, or the numbers of tokens.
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
        if found := self.matching(typed):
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

    def matching(self, typed: str) -> list[FieldPath]:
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

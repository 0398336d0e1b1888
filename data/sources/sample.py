"""Some of a file's records, and what each of their fields holds."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from statistics import median
from typing import Any

from data.errors import first_few
from data.sources.caption_set import NotCaptionsError
from data.sources.cells import is_blank
from data.sources.paths import FieldPath, Record, cells_at, dotted, paths_in, values_at
from data.tokens import tokenize

SAMPLE_SIZE = 200

_MOST = 0.8
_MOST_FIELDS = 500
_USUAL_CAPTIONS = 5


class Sample:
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
        if len(items) <= len(lists) or sum(" " not in item for item in items) < _MOST * len(items):
            return False
        # In a script without spaces a word is a few tokens too, and a short caption hardly more.
        most_tokens = 4 if len(items) > _USUAL_CAPTIONS * len(lists) else 2
        return median(len(tokenize(item)) for item in items) <= most_tokens

    def repeats(self, path: FieldPath, image: FieldPath) -> bool:
        """Whether a few texts serve all the images, as an instruction to a model does."""
        texts, images = ({str(value) for value in self.values(p)} for p in (path, image))
        return 0 < 2 * len(texts) <= len(images)

    def asked(self, typed: str, flag: str) -> list[FieldPath]:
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
        raise NotCaptionsError(
            f"{self.label} has no column {typed!r}. Give {flag} one of: {self.listed}."
        )


def _has_in_order(keys: Iterable[object], path: FieldPath) -> bool:
    rest = (str(key).casefold() for key in path)
    return all(str(key).casefold() in rest for key in keys)

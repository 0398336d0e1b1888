"""Matching image names that differ by a folder, an extension or letter case."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

_PHOTO_EXTENSION = re.compile(r"\.(jpe?g|jfif|png|webp|avif|bmp|gif|tiff?)$", re.IGNORECASE)


def has_photo_extension(name: str) -> bool:
    return _PHOTO_EXTENSION.search(name) is not None


def without_extension(name: str) -> str:
    return _PHOTO_EXTENSION.sub("", name)


def base_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


class NameIndex:
    """Finds the one name that shares the longest ending with another."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact: dict[str, int] = {}
        self._by_ending: dict[str, int | None] = {}
        for position, name in enumerate(names):
            self._exact.setdefault(name, position)
            for ending in {ending for ending, _ in _endings(name)}:
                self._by_ending[ending] = None if ending in self._by_ending else position

    def find(self, name: str) -> int | None:
        return self.find_with_closeness(name)[0]

    def find_with_closeness(self, name: str) -> tuple[int | None, int]:
        """The position, or None if no name fits or several do; and how close the match is."""
        if name in self._exact:
            return self._exact[name], 2 * len(name) + 2
        for ending, closeness in _endings(name):
            if ending in self._by_ending:
                return self._by_ending[ending], closeness
        return None, 0


def _endings(name: str) -> Iterator[tuple[str, int]]:
    """'a/B.jpg' gives 'a/b.jpg', 'a/b', 'b.jpg' and 'b', each less close than the one before."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    for start in range(len(parts)):
        ending, depth = "/".join(parts[start:]), len(parts) - start
        yield ending, 2 * depth + 1
        yield without_extension(ending), 2 * depth
    # COCO's photo 000000000139.jpg is often called 139.
    if (stem := without_extension(parts[-1])).isdecimal():
        yield stem.lstrip("0"), 1

"""Matching image names that differ by a folder, an extension or letter case."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatch
from urllib.parse import unquote

from data.io.photo_formats import EXTENSIONS

# An address may go on after the extension, as in photo.jpg?w=640.
_PHOTO_EXTENSION = re.compile(rf"\.({EXTENSIONS})(\?[^\s?]+)?$", re.IGNORECASE)
# COCO's photos 000000000139.jpg and COCO_val2014_000000000139.jpg are often called 139.
_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)", re.IGNORECASE)
# Label Studio puts 8 hex digits before the name of an upload, and serves other files by ?d=.
_LABEL_STUDIO = re.compile(r"(?:upload/(?:\d+/)?[0-9a-f]{8}-|local-files/\?d=)(.+)")


def has_photo_extension(name: str) -> bool:
    return _PHOTO_EXTENSION.search(name) is not None


def without_extension(name: str) -> str:
    return _PHOTO_EXTENSION.sub("", name)


def base_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def matches(name: str, glob: str) -> bool:
    """Whether a path, or its last part, matches the glob of --match."""
    return fnmatch(name, glob) or fnmatch(name.rpartition("/")[2], glob)


def number_in(name: str) -> str | None:
    """The number that a name consists of, without leading zeros: 139 for a/000139.jpg."""
    match = _NUMBER.fullmatch(without_extension(base_name(name)))
    return match[1] if match else None


def fuller_names(names: Collection[str]) -> dict[str, list[str]]:
    """For each of `names` that is another spelling of some, those: img01.jpg for img01."""
    photos: dict[str, str] = {}
    fuller: dict[str, list[str]] = {}
    for name in filter(has_photo_extension, names):
        if (first := photos.setdefault(_as_path(name), name)) != name:
            fuller[name] = [first]
    bare = [name for name in names if not has_photo_extension(name)]
    by_path: dict[str, list[str]] = {}
    by_base_name: dict[str, list[str]] = {}
    for path, name in photos.items() if bare else ():
        by_path.setdefault(without_extension(path), []).append(name)
        by_base_name.setdefault(without_extension(base_name(path)), []).append(name)
    for name in bare:
        if found := by_path.get(_as_path(name)) or by_base_name.get(name):
            fuller[name] = found
    return fuller


def _as_path(name: str) -> str:
    """A name in the one spelling that all systems' ways of writing its path share."""
    path = unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
    return _PHOTO_EXTENSION.sub(lambda found: f".{found[1].lower()}{found[2] or ''}", path)


class NameIndex:
    """An index of names, which finds the one that shares the longest ending with a given name."""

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
    """Yield the forms in which a name may be matched, each with its closeness.

    'a/B.jpg' gives 'a/b.jpg', 'a/b', 'b.jpg' and 'b', each less close than the one before.
    """
    if "://" in name or name.startswith("/data/"):
        name = unquote(_PHOTO_EXTENSION.sub(r".\1", name))
    name = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    parts = name.split("/")
    for start in range(len(parts)):
        ending, depth = "/".join(parts[start:]), len(parts) - start
        yield ending, 2 * depth + 1
        yield (stem := without_extension(ending)), 2 * depth
    if len(parts) > 1 and (uploaded := _LABEL_STUDIO.search(name)):
        yield from ((ending, 1) for ending, _ in _endings(uploaded[1]))
    elif number := _NUMBER.fullmatch(stem):
        yield number[1], 1

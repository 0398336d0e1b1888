"""Matching image names that differ by a folder or an extension."""

import re
from collections.abc import Iterable

_PHOTO_EXTENSION = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?)$", re.IGNORECASE)


class NameIndex:
    """Finds a name's position exactly, or else by its bare stem when only one name has it."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: position for position, name in enumerate(names)}
        self._by_stem: dict[str, int | None] = {}
        for name, position in self._exact.items():
            stem = _stem(name)
            self._by_stem[stem] = None if stem in self._by_stem else position

    def find(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        return self._by_stem.get(_stem(name))


def _stem(name: str) -> str:
    return _PHOTO_EXTENSION.sub("", name.replace("\\", "/").rsplit("/", 1)[-1])

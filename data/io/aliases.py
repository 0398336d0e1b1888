"""Aliases for paths in files that people share, such as `glove.txt@path:3fa9c2d1`.

A parameter of a custom architecture may be a full path, which tells of the user's folders. Its
alias does not, and the cache of a machine that has used the path leads from the alias back to it.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from data.io.cache import cache_folder
from data.io.files import new_file

_PATH = re.compile(r"(?:/[^/\n]+|~[\w.-]*|\.\.)/.+")
_ALIAS = re.compile(r"[^/]*@path:([0-9a-f]{8})")
_LOCATIONS = "locations"

_Content = TypeVar("_Content")
"""A plain value, or lists and dicts of them."""


def with_aliases(content: _Content) -> _Content:
    """`content` with an alias for each text that is a path from outside the current folder."""
    return cast(_Content, _mapped(content, _alias_of))


def with_paths(content: _Content, known: object = None) -> _Content:
    """`content` with each alias undone, if its path occurs in `known` or has been remembered."""
    paths = {_alias_of(text): text for text in _texts(known) if _PATH.fullmatch(text)}

    def path_of(text: str) -> str:
        match = _ALIAS.fullmatch(text)
        return (match and (paths.get(text) or recall(match[1]))) or text

    return cast(_Content, _mapped(content, path_of))


def aliases_in(content: object) -> list[str]:
    return [text for text in _texts(content) if _ALIAS.fullmatch(text)]


def remember_paths(content: object) -> None:
    """Let `with_paths` undo the aliases of the paths in `content`, on this machine."""
    for text in filter(_PATH.fullmatch, _texts(content)):
        remember(_digest(text), text)


def remember(key: str, path: str) -> None:
    """Note a path in the cache. One that cannot be written to must not stop a training."""
    with suppress(OSError):
        (folder := cache_folder() / _LOCATIONS).mkdir(parents=True, exist_ok=True)
        with new_file(folder / key) as draft:
            draft.write_bytes(os.fsencode(path))


def recall(key: str) -> str | None:
    with suppress(OSError):
        return os.fsdecode((cache_folder() / _LOCATIONS / key).read_bytes())
    return None


def _alias_of(text: str) -> str:
    if not _PATH.fullmatch(text):
        return text
    name = "" if Path(text).parent.name in ("home", "Users") else Path(text).name
    return f"{name}@path:{_digest(text)}"


def _digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:8]


def _mapped(content: Any, change: Callable[[str], str]) -> Any:
    if isinstance(content, dict):
        return {_mapped(key, change): _mapped(value, change) for key, value in content.items()}
    if isinstance(content, list):
        return [_mapped(item, change) for item in content]
    return change(content) if isinstance(content, str) else content


def _texts(content: object) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, dict | list | tuple):
        for part in content.items() if isinstance(content, dict) else content:
            yield from _texts(part)

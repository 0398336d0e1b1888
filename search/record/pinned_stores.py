"""Naming a store by its content, as in `mine@sha256:3fa9c2d1e0b47a65`, and finding it again.

The configs that a run writes name their stores so. That tells nothing of the user's folders, holds
wherever the files are moved, and cannot be taken for another store of the same name.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from data.errors import InputError
from data.io import aliases
from data.io.cache import COPIES, cache_folder, cache_path
from data.prepare.demo import DEMO
from data.store.reader import Store
from search.record.description import DataRecord
from search.record.folder import RunFolder

_DIGITS = 16
_PINNED = re.compile(rf"([^/]+)@sha256:([0-9a-f]{{{_DIGITS}}})")


def pinned(data: DataRecord) -> str | dict[str, str]:
    """A run's stores, as a config's `data`. The demo set is not pinned: any machine draws it."""

    def pin(store: DataRecord) -> str:
        name = Path(store.path).name
        return DEMO if store.path == DEMO else f"{name}@sha256:{store.hash[:_DIGITS]}"

    return {label: pin(store) for label, store in data.stores.items()} or pin(data)


def find_pinned(source: str, config_folder: Path) -> str | None:
    """The path of a pinned store, or None if `source` is not one. Refuses one that is gone."""
    if not (match := _PINNED.fullmatch(source)):
        return None
    name, digits = match.groups()
    if store := _find(name, digits, config_folder):
        return str(store.path)
    raise InputError(
        f"The config is for the store {source}, and no store with that content was found here. "
        "Give it, or any other, with --data STORE, or with --data LABEL=STORE for each of several."
    )


def store_of(data: DataRecord, run: Path) -> Store | None:
    """One of a run's stores, if it is to be found on this machine."""
    return _find(Path(data.path).name, data.hash[:_DIGITS], run)


def remember(store: Store) -> None:
    """Note in the cache where a store lies, so that a config finds it away from its run."""
    aliases.remember(store.content_hash[:_DIGITS], str(store.path))


def stores_named(name: str, near: Path, content_hash: str | None) -> Iterator[Store]:
    """The stores where one of this name may lie: with this hash, or with any if it is unknown."""
    digits = (content_hash or "")[:_DIGITS]
    for place in _places(name, digits, near):
        with suppress(InputError, OSError):
            if (store := Store(place)).content_hash.startswith(digits):
                yield store


def _find(name: str, digits: str, config_folder: Path) -> Store | None:
    return next(stores_named(name, config_folder, digits), None)


def _places(name: str, digits: str, config_folder: Path) -> Iterator[Path]:
    """Where the store may lie, the likeliest first."""
    with suppress(InputError):  # The config may have left its run.
        stores = RunFolder(config_folder).description().data.by_label.values()
        yield from (Path(store.path) for store in stores if store.hash.startswith(digits))
    yield cache_path(name)
    if remembered := aliases.recall(digits):
        yield Path(remembered)
    yield from (cache_folder() / COPIES).glob(f"{digits}*")
    for folder in (Path.cwd(), config_folder):
        with suppress(OSError):
            yield from (inner / name for inner in (folder, *sorted(folder.iterdir())))

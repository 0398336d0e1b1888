"""Data sets by name, and the cache in which their stores are kept."""

import fcntl
import os
from pathlib import Path

from data.demo import write_demo_store
from data.errors import InputError
from data.store import Store, is_store

DEMO = "demo"
PUBLIC_SETS = ("flickr8k", "coco2014")


def cache_path(name: str) -> Path:
    """Where the store of a named data set lives."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "captune"
    return Path(os.environ.get("CAPTUNE_CACHE") or default) / "stores" / name


def is_name(data: str) -> bool:
    """Whether `data` names a data set. A store of that name in the current folder comes first."""
    return data in (DEMO, *PUBLIC_SETS) and not is_store(Path(data))


def is_unprepared(data: str) -> bool:
    return is_name(data) and data != DEMO and not is_store(cache_path(data))


def open_data(data: str) -> Store:
    """Open a store by its path or by a data set's name."""
    if not is_name(data):
        return Store(Path(data).expanduser())
    if is_unprepared(data):
        raise InputError(
            f"The data set {data} is not in the cache. Prepare it with "
            f"`captune prepare CAPTIONS --features FILE.npz --out {cache_path(data)}`."
        )
    return _demo_store() if data == DEMO else Store(cache_path(data))


def _demo_store() -> Store:
    path = cache_path(DEMO)
    if is_store(path):
        return Store(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Two commands may start at once; the second waits, and finds the first one's store.
        with (path.parent / ".demo.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return Store(path) if is_store(path) else write_demo_store(path)
    except OSError as error:
        raise InputError(
            f"The demo set cannot be written to {path}: {error.strerror}. "
            "Set CAPTUNE_CACHE to a folder that you can write to."
        ) from error

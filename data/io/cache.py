"""The folder in which captune keeps downloads, named stores and unfinished extractions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data.errors import InputError
from data.io.locks import locking

COPIES = "copies"
"""The cache's folder of stores that came from another machine, each under its hash."""
BASE_MODELS = "base-models"
"""The same for the files of vision-language models."""


def cache_folder() -> Path:
    if chosen := os.environ.get("CAPTUNE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "captune"


def cache_path(name: str) -> Path:
    """Where the store of a named data set lives."""
    return cache_folder() / "stores" / name


@contextmanager
def taking_turns(name: str) -> Iterator[None]:
    """Hold the cache's lock of this name, waiting for it if another process has it.

    Of two commands that need the same download or store, the second waits and then finds it made.
    """
    lock = cache_folder() / f".{name}.lock"
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        lock.open("a").close()
    except OSError as error:
        raise InputError(
            f"The cache {cache_folder()} cannot be written to: {error.strerror}. "
            "Set CAPTUNE_CACHE to a folder that can."
        ) from error
    with locking(lock, wait=True):
        yield

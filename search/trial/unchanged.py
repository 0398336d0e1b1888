"""A worker's checks that the data and the user's code are those that the run began with.

A change raises `MachineError`, which stops the run and counts against no configuration.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from data.errors import InputError, MachineError, first_few
from data.store.reader import Store
from models.architectures import find_architecture, look_for_architectures_in
from models.metrics.custom import find_metric
from models.metrics.registry import Metric
from models.plugins import code_hashes, edited_files


@cache
def open_same_store(path: Path, content_hash: str) -> Store:
    """Open and verify a store. It is cached, so that a worker does so once for all its trials."""
    with _as_changed_since_the_start():
        if (store := Store(path)).content_hash != content_hash:
            raise MachineError(f"{path} now holds other data than the run's. Put the store back.")
        store.verify()
    return store


def import_same_code(
    architecture: str, objective: Metric, hashes: dict[str, str], folders: list[Path]
) -> None:
    """Import the architecture and the metric, and check that their files have these hashes."""
    for folder in folders:
        look_for_architectures_in(folder)
    with _as_changed_since_the_start():
        find_architecture(architecture)
        if objective.is_custom:
            find_metric(objective.name)
    if edited := edited_files(hashes, code_hashes([architecture, objective.name], folders)):
        raise MachineError(
            f"{first_few(edited)} was edited while the run was going. "
            "Undo that, or choose a new --out."
        )


@contextmanager
def on_unchanged(store: Store) -> Iterator[None]:
    """Check the store before and after the block: on changed data no result or failure counts."""
    with _as_changed_since_the_start():
        store.require_unchanged()
    try:
        yield
    finally:
        with _as_changed_since_the_start():
            store.require_unchanged()


@contextmanager
def _as_changed_since_the_start() -> Iterator[None]:
    """Turn an `InputError` into a `MachineError`, since the driver found these inputs in order."""
    try:
        yield
    except InputError as error:
        raise MachineError(f"{error} It was in order when the run began: put it back.") from error

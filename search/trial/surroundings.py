"""Keeping a trial to the data and the code that its run began with.

A change in them raises `MachineError`, which stops the run and fails no configuration.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from data.errors import InputError, MachineError, first_few
from data.store import Store
from models.architectures import find_architecture, look_for_architectures_in
from models.own_code import code_hashes, edited_files
from models.scoring.metrics import Metric
from models.scoring.own_metric import find_metric


@cache
def open_same_store(path: Path, content_hash: str) -> Store:
    """A reused worker keeps each store's mapping and word counts from one trial to the next."""
    with _as_changed_since_the_start():
        if (store := Store(path)).content_hash != content_hash:
            raise MachineError(f"{path} now holds other data than the run's. Put the store back.")
        store.verify()
    return store


def import_same_code(
    architecture: str, objective: Metric, hashes: dict[str, str], folders: list[Path]
) -> None:
    for folder in folders:
        look_for_architectures_in(folder)
    with _as_changed_since_the_start():
        find_architecture(architecture)
        if objective.is_own:
            find_metric(objective.name)
    if edited := edited_files(hashes, code_hashes([architecture, objective.name], folders)):
        raise MachineError(
            f"{first_few(edited)} was edited while the run was going. "
            "Undo that, or choose a new --out."
        )


@contextmanager
def on_unchanged(store: Store) -> Iterator[None]:
    """Neither a result nor a failure counts if the data changed under it."""
    with _as_changed_since_the_start():
        store.require_unchanged()
    try:
        yield
    finally:
        with _as_changed_since_the_start():
            store.require_unchanged()


@contextmanager
def _as_changed_since_the_start() -> Iterator[None]:
    """The driver has checked these inputs, so what is wrong with them now has happened since."""
    try:
        yield
    except InputError as error:
        raise MachineError(f"{error} It was in order when the run began: put it back.") from error

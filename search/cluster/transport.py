"""Getting a store to a node, and checkpoints to the driver, with no shared file system."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from data.cache import COPIES, cache_folder, taking_turns
from data.errors import InputError, MachineError
from data.files import new_folder
from data.store import MANIFEST, Manifest, Store
from data.stores import Stores
from models.training.loop import Training
from search.cluster.depot import CHUNK_BYTES, Depot
from search.cluster.placement import on_node
from search.record.folder import LOCK, RunFolder
from search.trial.worker import Order, Storage


@contextmanager
def serving(stores: Stores, folder: RunFolder) -> Iterator["ClusterStorage"]:
    """Run a depot beside this driver, and yield the workers' way to it."""
    name = f"depot-{secrets.token_hex(8)}"
    here = on_node(ray.get_runtime_context().get_node_id())
    actor: Any = ray.remote(Depot)
    depot = actor.options(name=name, max_restarts=-1, max_task_retries=0, **here).remote(
        {store.content_hash: store.path for store in stores.values()}, folder.checkpoints
    )
    try:
        yield ClusterStorage(name, (folder.path / LOCK).read_text())
    finally:
        ray.kill(depot)


@dataclass(frozen=True)
class ClusterStorage(Storage):
    """Uses the driver's paths where this node sees them, and the depot where it does not."""

    depot: str
    lock_text: str

    def store(self, order: Order) -> Store:
        with _as_machine_error("the store cannot be copied to this node"):
            return _store_on_this_node(self, order.store, order.store_hash)

    def restore(self, training: Training, checkpoint: Path, owner: str) -> None:
        if self._sees(checkpoint):
            super().restore(training, checkpoint, owner)
            return
        with (
            _as_machine_error(f"{checkpoint} cannot be fetched"),
            tempfile.TemporaryDirectory() as scratch,
            suppress(FileNotFoundError),
        ):
            copy = self.fetch("checkpoints", Path(scratch, checkpoint.name))
            super().restore(training, copy, owner)

    def save(self, training: Training, checkpoint: Path, owner: str) -> None:
        if self._sees(checkpoint):
            super().save(training, checkpoint, owner)
            return
        with (
            _as_machine_error(f"{checkpoint} cannot be written on the head"),
            tempfile.TemporaryDirectory() as scratch,
        ):
            super().save(training, copy := Path(scratch, checkpoint.name), owner)
            depot, draft = ray.get_actor(self.depot), secrets.token_hex(8)
            with copy.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    ray.get(depot.append.remote(draft, chunk))
            ray.get(depot.commit.remote(draft, checkpoint.name))

    def fetch(self, folder: str, destination: Path) -> Path:
        """Copy the depot's file that has the name of `destination`."""
        depot: Any = ray.get_actor(self.depot)
        with destination.open("wb") as file:
            for offset in count(step=CHUNK_BYTES):
                chunk: Any = ray.get(depot.read.remote(folder, destination.name, offset))
                if file.write(chunk) < CHUNK_BYTES:
                    break
        return destination

    def _sees(self, checkpoint: Path) -> bool:
        with suppress(OSError):
            return (checkpoint.parent.parent / LOCK).read_text() == self.lock_text
        return False


@cache
def _store_on_this_node(storage: ClusterStorage, drivers_path: Path, content_hash: str) -> Store:
    """A node gets a store when a trial there first needs it."""
    if store := _verified(drivers_path, content_hash):
        return store
    copy = cache_folder() / COPIES / content_hash
    with taking_turns(content_hash):
        if store := _verified(copy, content_hash):
            return store
        with new_folder(copy) as draft:
            manifest = storage.fetch(content_hash, draft / MANIFEST)
            for name in Manifest.model_validate_json(manifest.read_bytes()).files:
                storage.fetch(content_hash, draft / name)
            if not _verified(draft, content_hash):
                raise InputError(f"{drivers_path} now holds other data than the run's")
    return Store(copy)


def _verified(path: Path, content_hash: str) -> Store | None:
    with suppress(InputError, OSError):
        if (store := Store(path)).content_hash == content_hash:
            store.verify()
            return store
    return None


@contextmanager
def _as_machine_error(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RayError, InputError) as error:
        raise MachineError(f"{what} ({getattr(error, 'cause', error)}).") from error

"""Getting a store and its base model to a node, and checkpoints back, with no shared disk."""

import secrets
import shutil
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

from data.errors import InputError, MachineError
from data.io.cache import BASE_MODELS, COPIES, cache_folder, taking_turns
from data.io.publishing import publishing
from data.store.base_model import base_files, files_key, note_copy
from data.store.encoder import Encoder
from data.store.output import STORE
from data.store.reader import MANIFEST, Manifest, Store
from data.store.stores import Stores
from models.training.trainer import Trainer
from search.cluster.file_server import CHUNK_BYTES, FileServer
from search.cluster.placement import on_node
from search.record.folder import LOCK, RunFolder
from search.record.state import is_pretrained
from search.trial.worker import Storage, TrialSpec


@contextmanager
def serving(
    stores: Stores, folder: RunFolder, with_bases: bool = False
) -> Iterator["ClusterStorage"]:
    """Run a file server beside this driver, and yield the workers' way to it.

    `with_bases` adds the files of the stores' vision-language models, which only this node fetches.
    """
    encoders = (store.manifest.encoder for store in stores.values())
    bases = {files_key(e): base_files(e) for e in encoders if with_bases and e.language_model}
    folders = {store.content_hash: store.path for store in stores.values()}
    folders |= {key: files[0].parent for key, files in bases.items()}
    names = tuple((key, file.name) for key, files in bases.items() for file in files)
    name = f"files-{secrets.token_hex(8)}"
    here = on_node(ray.get_runtime_context().get_node_id())
    actor: Any = ray.remote(FileServer)
    file_server = actor.options(name=name, max_restarts=-1, max_task_retries=0, **here).remote(
        folders, folder.checkpoints
    )
    try:
        yield ClusterStorage(name, (folder.path / LOCK).read_text(), names)
    finally:
        ray.kill(file_server)


@dataclass(frozen=True)
class ClusterStorage(Storage):
    """Uses the driver's paths where this node sees them, and the file server where it does not."""

    file_server: str
    lock_text: str
    """The content of the run's lock file, by which a worker knows that it sees the same folder."""
    base_files: tuple[tuple[str, str], ...] = ()
    """The key of each base model that is served, with the name of each of its files."""

    def store(self, spec: TrialSpec) -> Store:
        with _as_machine_error("the store cannot be copied to this node"):
            store = _store_on_this_node(self, spec.store, spec.store_hash)
        if is_pretrained(spec.parameters):
            with _as_machine_error("the base model cannot be copied to this node"):
                _bring_base_model(self, store)
        return store

    def restore(self, trainer: Trainer, checkpoint: Path, owner: str) -> None:
        if self._sees(checkpoint):
            super().restore(trainer, checkpoint, owner)
            return
        with (
            _as_machine_error(f"{checkpoint} cannot be fetched"),
            tempfile.TemporaryDirectory() as scratch,
            suppress(FileNotFoundError),
        ):
            copy = self.fetch("checkpoints", Path(scratch, checkpoint.name))
            super().restore(trainer, copy, owner)

    def save(self, trainer: Trainer, checkpoint: Path, owner: str) -> None:
        if self._sees(checkpoint):
            super().save(trainer, checkpoint, owner)
            return
        with (
            _as_machine_error(f"{checkpoint} cannot be written on the head"),
            tempfile.TemporaryDirectory() as scratch,
        ):
            super().save(trainer, copy := Path(scratch, checkpoint.name), owner)
            file_server, draft = ray.get_actor(self.file_server), secrets.token_hex(8)
            with copy.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    ray.get(file_server.append.remote(draft, chunk))
            ray.get(file_server.commit.remote(draft, checkpoint.name))

    def fetch(self, folder: str, destination: Path) -> Path:
        """Copy the server's file that has the name of `destination`."""
        file_server: Any = ray.get_actor(self.file_server)
        with destination.open("wb") as file:
            for offset in count(step=CHUNK_BYTES):
                chunk: Any = ray.get(file_server.read.remote(folder, destination.name, offset))
                if file.write(chunk) < CHUNK_BYTES:
                    break
        return destination

    def _sees(self, checkpoint: Path) -> bool:
        with suppress(OSError):
            return (checkpoint.parent.parent / LOCK).read_text() == self.lock_text
        return False


@cache
def _store_on_this_node(storage: ClusterStorage, drivers_path: Path, content_hash: str) -> Store:
    """Open the driver's store if this node sees it, or else a copy in the node's cache."""
    if store := _verified(drivers_path, content_hash):
        return store
    copy = cache_folder() / COPIES / content_hash
    with taking_turns(content_hash):
        if store := _verified(copy, content_hash):
            return store
        with publishing(copy, STORE) as draft:
            manifest = storage.fetch(content_hash, draft / MANIFEST)
            for name in Manifest.model_validate_json(manifest.read_bytes()).files:
                storage.fetch(content_hash, draft / name)
            if not _verified(draft, content_hash):
                raise InputError(f"{drivers_path} now holds other data than the run's")
    return Store(copy)


@cache
def _bring_base_model(storage: ClusterStorage, store: Store) -> None:
    """Copy the files of the store's model into this node's cache, unless the node has them."""
    key = files_key(encoder := store.manifest.encoder)
    with taking_turns(key):
        if _has_base_model(encoder):
            return
        (models := cache_folder() / BASE_MODELS).mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=models) as scratch:
            (draft := Path(scratch, key)).mkdir()
            for name in (name for its_key, name in storage.base_files if its_key == key):
                storage.fetch(key, draft / name)
            shutil.rmtree(models / key, ignore_errors=True)  # A copy that was damaged.
            note_copy(encoder, draft.rename(models / key))


def _has_base_model(encoder: Encoder) -> bool:
    with suppress(InputError):
        return bool(base_files(encoder, download=False))
    return False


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

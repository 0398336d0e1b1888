"""A run's folder: its identity, its lock, and the checkpoints in it."""

import fcntl
import os
import secrets
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pydantic import BaseModel

from data.cache import cache_path
from data.errors import InputError, first_few
from data.files import contents, read_versioned, write_json
from data.store import Store
from models.scoring.metrics import OBJECTIVES, Metric
from search.record.journal import Key
from search.record.versions import installed_versions

if TYPE_CHECKING:
    from search.space import Space

FORMAT_VERSION = 1
DESCRIPTION, LOCK = "run.json", ".lock"
REMEDY = "Restore the file, or start a new run with another --out."
# These may change when a run continues, since they alter no trial that is already recorded.
_MAY_CHANGE = ("data", "trials", "startup_trials", "finalists")


class DataRecord(BaseModel):
    name: str
    path: str
    """What `--data` takes on the user's machine: a path, or the name of a cached set."""
    hash: str
    demo: bool
    encoder: str | None
    images: dict[str, int]

    @classmethod
    def of(cls, store: Store) -> "DataRecord":
        about = store.manifest
        cached = store.path == cache_path(about.name).resolve()
        return cls(
            name=about.name,
            path=about.name if cached else str(store.path),
            hash=store.content_hash,
            demo=about.demo,
            encoder=about.encoder.name,
            images={split: counts.images for split, counts in about.counts.items()},
        )


class RunDescription(BaseModel):
    format_version: int
    space: dict[str, Any]
    seed: int
    data: DataRecord
    versions: dict[str, str]

    @property
    def objective(self) -> Metric:
        return OBJECTIVES[self.space["objective"]]

    @property
    def parameter_names(self) -> list[str]:
        return list(self.space["parameters"])


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def description(self) -> RunDescription:
        if not (self.path / DESCRIPTION).is_file():
            raise InputError(f"{self.path} is not a run: it has no {DESCRIPTION}. Check the path.")
        return read_versioned(self.path / DESCRIPTION, RunDescription, FORMAT_VERSION, REMEDY)

    def checkpoint(self, key: Key) -> Path:
        return self.checkpoints / f"{key.file_name}.safetensors"

    def keep_checkpoints(self, keys: Collection[Key]) -> None:
        for file in set(self.checkpoints.glob("trial-*")) - set(map(self.checkpoint, keys)):
            file.unlink(missing_ok=True)

    def holder(self) -> tuple[str, int] | None:
        """The host and the id of the process that has the run open, if any has."""
        with (self.path / LOCK).open("a+") as lock:
            if _take(lock):
                return None
            lock.seek(0)
            host, process, *_ = [*lock.read().split(), "", "0"]
            return host, int(process or 0)

    def remove_drafts(self) -> None:
        """Delete what workers were writing when they were stopped. None may be running."""
        for draft in self.checkpoints.glob(".*"):
            draft.unlink()


@contextmanager
def open_run(path: Path, space: "Space", data: DataRecord, seed: int) -> Iterator[RunFolder]:
    """Lock a new run, or an earlier one of the same search."""
    present = contents(path) - {LOCK}
    if present and DESCRIPTION not in present:
        raise InputError(
            f"{path} is not a run, and holds other files ({first_few(sorted(present))}), "
            "so it was left as it is. Choose another --out."
        )
    description = RunDescription(
        format_version=FORMAT_VERSION,
        space=space.to_plain(),
        seed=seed,
        data=data,
        versions=installed_versions(),
    )
    path.mkdir(parents=True, exist_ok=True)
    with (path / LOCK).open("a") as lock:
        if not _take(lock):
            raise InputError(
                f"Another process is running {path}. Wait for it, end it with `captune stop "
                f"{path}`, or choose another --out."
            )
        # The random part lets a worker tell this very folder from one of the same path.
        lock.truncate(0)
        print(socket.gethostname(), os.getpid(), secrets.token_hex(8), file=lock, flush=True)
        if (path / DESCRIPTION).exists():
            _require_same_search(path, description, space.defaults | {"start_with": []})
        write_json(path / DESCRIPTION, description.model_dump())
        folder = RunFolder(path.resolve())
        folder.checkpoints.mkdir(exist_ok=True)
        folder.remove_drafts()
        yield folder


def _take(lock: IO[str]) -> bool:
    """The system drops this lock when its holder dies, so it never goes stale."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _require_same_search(path: Path, now: RunDescription, defaults: dict[str, Any]) -> None:
    before = RunFolder(path).description()
    # A key that a later release adds has its default in the runs that went before.
    old = _settings(defaults) | _settings(before.space) | {"--seed": before.seed}
    new = _settings(now.space) | {"--seed": now.seed}
    changes = [f"{k} was {old.get(k)}, and is now {new[k]}" for k in new if old.get(k) != new[k]]
    if before.data.hash != now.data.hash:
        changes.append(f"the store {now.data.path} differs from the run's data, {before.data.name}")
    if changes:
        raise InputError(
            f"{path} holds another search: {'; '.join(changes)}. "
            "Repeat the earlier settings to continue it, or choose another --out."
        )


def _settings(space: dict[str, Any]) -> dict[str, Any]:
    whole_grid = space["finalists"] != "none" and space["finalists"]["top"] == "all"
    flat: dict[str, Any] = {"`finalists.top: all`": "on" if whole_grid else "off"}
    for key, value in space.items():
        if key in _MAY_CHANGE:
            continue
        if isinstance(value, dict):
            flat |= {key: "on"} | {f"{key}.{name}": entry for name, entry in value.items()}
        else:
            flat[key] = value
    return flat

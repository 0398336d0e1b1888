"""A run's folder: its identity, its lock, and the checkpoints in it."""

import fcntl
import platform
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from data.errors import InputError, first_few
from data.files import contents, read_versioned, write_json
from data.store import Store
from search.space import Space

FORMAT_VERSION = 1
_DESCRIPTION, _LOCK = "run.json", ".lock"
_LIBRARIES = ("captune", "ray", "optuna", "torch", "pyarrow", "numpy", "pycocoevalcap")
# These may change when a run continues, since they alter no trial that is already recorded.
_MAY_CHANGE = ("data", "trials", "finalists")


class DataRecord(BaseModel):
    name: str
    path: str
    hash: str
    demo: bool


class RunDescription(BaseModel):
    format_version: int
    space: dict[str, Any]
    seed: int
    data: DataRecord
    versions: dict[str, str]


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
        remedy = "Restore the file, or start a new run with another --out."
        return read_versioned(self.path / _DESCRIPTION, RunDescription, FORMAT_VERSION, remedy)

    def checkpoint(self, trial: int) -> Path:
        return self.checkpoints / f"trial-{trial}.safetensors"

    def keep_checkpoints(self, trials: Collection[int]) -> None:
        kept = {self.checkpoint(trial) for trial in trials}
        for file in set(self.checkpoints.glob("trial-*.safetensors")) - kept:
            file.unlink()

    def remove_drafts(self) -> None:
        """Delete what workers were writing when they were stopped. None may be running."""
        for draft in self.checkpoints.glob(".*"):
            draft.unlink()


@contextmanager
def open_run(path: Path, space: Space, store: Store, seed: int) -> Iterator[RunFolder]:
    """Lock a new run, or an earlier one of the same search."""
    present = contents(path) - {_LOCK}
    if present and _DESCRIPTION not in present:
        raise InputError(
            f"{path} is not a run, and holds other files ({first_few(sorted(present))}), "
            "so it was left as it is. Choose another --out."
        )
    description = RunDescription(
        format_version=FORMAT_VERSION,
        space=space.to_plain(),
        seed=seed,
        data=DataRecord(
            name=store.manifest.name,
            path=str(store.path),
            hash=store.content_hash,
            demo=store.manifest.demo,
        ),
        versions=_versions(),
    )
    path.mkdir(parents=True, exist_ok=True)
    with (path / _LOCK).open("w") as lock:
        try:
            # The system drops this lock when its holder dies, so it never goes stale.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(
                f"Another process is running {path}. Wait for it, or choose another --out."
            ) from error
        if (path / _DESCRIPTION).exists():
            _require_same_search(path, description)
        write_json(path / _DESCRIPTION, description.model_dump())
        folder = RunFolder(path.resolve())
        folder.checkpoints.mkdir(exist_ok=True)
        folder.remove_drafts()
        yield folder


def _require_same_search(path: Path, now: RunDescription) -> None:
    before = RunFolder(path).description()
    old, new = _settings(before), _settings(now)
    changes = [f"{k} was {old.get(k)}, and is now {new[k]}" for k in new if old.get(k) != new[k]]
    if before.data.hash != now.data.hash:
        changes.append(f"the store {now.data.path} differs from the run's data, {before.data.name}")
    if changes:
        raise InputError(
            f"{path} holds another search: {'; '.join(changes)}. "
            "Repeat the earlier settings to continue it, or choose another --out."
        )


def _settings(description: RunDescription) -> dict[str, Any]:
    flat: dict[str, Any] = {"--seed": description.seed}
    for key, value in description.space.items():
        if key in ("parameters", "decoding"):
            flat |= {f"{key}.{name}": entry for name, entry in value.items()}
        elif key not in _MAY_CHANGE:
            flat[key] = value
    return flat


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions

"""A run's folder: opening and locking it, its checkpoints, and reading it as it stands."""

import logging
import os
import re
import secrets
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from data.errors import InputError, first_few
from data.io.files import read_versioned, require_plain, write_json
from data.io.locks import lease_of, locking
from data.io.ownership import contents, keep_aside
from data.io.publishing import adopt, check_output
from search.record.description import DataRecord, RunDescription
from search.record.distributions import Bounds
from search.record.journal import Key, read_journal
from search.record.migrate import RUN_VERSION, migrate_description
from search.record.outputs import CHARTS, OF_A_RUN
from search.record.state import RunState
from search.record.summary import Summary
from search.record.versions import changed_versions, installed_versions

log = logging.getLogger(__name__)


DESCRIPTION, LOCK = "run.json", ".lock"
LEASE = lease_of(Path(LOCK)).name
REMEDY = "Restore the file, or start a new run with another --out."
_LOCK_TEXT = re.compile(rb"(\S+ \d+ [0-9a-f]+\n)?")
# The random names under which captune, a cluster's file server and safetensors write a checkpoint.
_CHECKPOINT_DRAFT = re.compile(r"\.(.+\.draft-[0-9a-f]{8}|[0-9a-f]{16}|tmp[0-9A-Za-z]{6})")


class OtherSearchError(InputError):
    """The folder holds a run that this one cannot continue, though it could reuse it."""

    def __init__(self, message: str, path: Path, refused: RunDescription) -> None:
        super().__init__(message)
        self.path, self.refused = path, refused


class ResolvedSpace(Protocol):
    """What run.json records of a `Space`, which this layer may not import."""

    @property
    def code(self) -> dict[str, str]: ...

    @property
    def defaults(self) -> dict[str, Any]: ...

    @property
    def bounds(self) -> dict[str, list[Bounds]]: ...

    def to_plain(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class RunFolder:
    """The paths of a run's files."""

    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def kept_out(self) -> Path:
        return self.path / "kept_out.jsonl"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def is_run(self) -> bool:
        return (self.path / DESCRIPTION).is_file()

    def description(self) -> RunDescription:
        if not self.is_run:
            raise InputError(f"{self.path} is not a run: it has no {DESCRIPTION}. Check the path.")
        file = self.path / DESCRIPTION
        about = read_versioned(file, RunDescription, REMEDY, RUN_VERSION, migrate_description)
        return about.found_from(self.path)

    def checkpoint(self, key: Key) -> Path:
        return self.checkpoints / f"{key.file_name}.safetensors"

    def delete_checkpoints(self, keys: Iterable[Key]) -> None:
        """Delete the checkpoints of these trainings, which the journal records as the run's."""
        for file in set(self.checkpoints.glob("*")) & set(map(self.checkpoint, keys)):
            file.unlink(missing_ok=True)

    def make_room_for(self, key: Key) -> None:
        """Free the checkpoint's name for a training that the journal does not have yet.

        A file there is the user's, or is left from lines that they have cut from the journal.
        """
        if os.path.lexists(file := self.checkpoint(key)):
            keep_aside(file)

    def checkpoint_sizes(self, keys: Iterable[Key]) -> dict[Key, int]:
        """The bytes of each of these trainings' checkpoints, where it has one."""
        sizes = {}
        for key in keys:
            with suppress(FileNotFoundError):
                sizes[key] = self.checkpoint(key).stat().st_size
        return sizes

    def holder(self) -> tuple[str, int] | None:
        """The host and the id of the process that has the run open, if any has."""
        require_plain([lock := self.path / LOCK])
        if not lock.exists():
            return None
        with locking(lock) as is_free:
            if is_free:
                return None
        host, process, *_ = [*lock.read_text().split(), "", "0"]
        return host, int(process or 0)

    def require_no_links(self) -> None:
        """Refuse links among what is written in place, which would change the links' targets."""
        written_in_place = [self.journal, self.checkpoints, self.tensorboard, self.path / CHARTS]
        require_plain([*written_in_place, self.kept_out, self.path / LOCK, self.path / "model"])

    def remove_drafts(self) -> None:
        """Delete what workers were writing when they were stopped. None may be running."""
        for file in self.checkpoints.glob(".*"):
            if _CHECKPOINT_DRAFT.fullmatch(file.name) and file.is_file():
                file.unlink()


CodeCheck = Callable[[RunFolder], list[str]]


def check_run_folder(path: Path) -> None:
    """Refuse, before any work, a folder that is not free for a run and is not a run's."""
    check_output(path)
    (folder := RunFolder(path)).require_no_links()
    present = {name for name in contents(path) if not name.startswith(LEASE)}
    if (path / LOCK).is_file() and _LOCK_TEXT.fullmatch((path / LOCK).read_bytes()):
        present.discard(LOCK)
    if folder.is_run:
        folder.description()  # Another tool's run.json is refused.
    elif present:
        raise InputError(
            f"{path} is not a run, and holds other files ({first_few(sorted(present))}), "
            "so it was left as it is. Choose another --out."
        )
    check_output(path, *OF_A_RUN)


@contextmanager
def open_run(
    path: Path,
    space: ResolvedSpace,
    data: DataRecord,
    seed: int,
    changed_code: CodeCheck = lambda folder: [],
) -> Iterator[RunFolder]:
    """Create and lock a run's folder, or lock one that holds the same search, to continue it.

    `changed_code` tests the user's code against what the run has recorded, which needs torch.
    """
    check_run_folder(path)
    description = RunDescription(
        format_version=RUN_VERSION,
        space=space.to_plain(),
        defaults=space.defaults,
        bounds=space.bounds,
        seed=seed,
        data=data,
        code=space.code,
        versions=installed_versions(),
    )
    path.resolve().mkdir(parents=True, exist_ok=True)
    with (path / LOCK).open("a") as lock, locking(path / LOCK) as is_ours:
        if not is_ours:
            raise InputError(
                f"Another process is running {path}. Wait for it, end it with `captune stop "
                f"{path}`, or choose another --out."
            )
        # The random part lets a worker check that it sees this folder, and not another at the same
        # path.
        lock.truncate(0)
        print(socket.gethostname(), os.getpid(), secrets.token_hex(8), file=lock, flush=True)
        if (path / DESCRIPTION).exists():
            description = _continued(RunFolder(path), description, changed_code)
        adopt(path, *OF_A_RUN)
        write_json(path / DESCRIPTION, description.model_dump())
        folder = RunFolder(path.resolve())
        folder.checkpoints.mkdir(exist_ok=True)
        folder.remove_drafts()
        yield folder


def _continued(folder: RunFolder, now: RunDescription, changed_code: CodeCheck) -> RunDescription:
    """The description of a run that goes on. Refuses it if `now` is another search."""
    before = folder.description()
    if changes := before.changes_in(now) or changed_code(folder):
        raise OtherSearchError(
            f"{folder.path} holds another search: {'; '.join(changes)}. "
            "Undo that to continue it, or choose another --out.",
            folder.path,
            now,
        )
    if changed := changed_versions(before.latest_versions, now.versions):
        log.warning(
            "The run goes on under other versions (%s), which its report will say.", changed
        )
    return before.continued_as(now, len(read_journal(folder.journal)))


def read_state(folder: RunFolder) -> RunState:
    return RunState(folder.description().objective, read_journal(folder.journal))


def read_summary(folder: RunFolder) -> Summary:
    """A finished run's summary. One that the run has gone on from is refused as out of date."""
    if summary := Summary.read_if_current(folder.path, len(read_state(folder).events)):
        return summary
    raise InputError(
        f"{folder.path} is unfinished, so it has no winner yet. Wait for it, or continue it with "
        "the command or call that started it."
    )

"""Which files in an output folder are captune's: those that its record lists, while unchanged.

A file's name proves nothing, since other tools write a model.json or a metrics.json too.
"""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from data.errors import InputError, first_few
from data.io.files import digest_of, read_versioned, require_plain, write_json

log = logging.getLogger(__name__)

PREFIX = ".captune."
"""Begins the names of the record, and of the lock and the draft that a writer keeps beside it."""
RECORD = f"{PREFIX}json"
_RECORD_VERSION = 1
# What disks, file browsers, Jupyter and git leave in a folder that its user takes for empty.
_LITTER = ("lost+found", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints", ".gitkeep", ".gitignore")

Files = dict[str, str | None]
"""Each file's SHA-256, by its path within the folder. With None, any content is ours."""


@dataclass(frozen=True)
class Output:
    """A set of files that is replaced as one, such as a store or a run's report.

    Attributes:
        name: What the record and the user's messages call it.
        files: The names that it needs free. Readers know it by the first ones, so those are the
            first to go and the last to come.
        described: Its files by its own description, in a folder whose record does not have it:
            one from before there were records, or one that was copied without hidden files.
        shares_a_folder: Whether it may be written into a folder that holds other things.
        outdates: The outputs that are made from it, and so go when it is replaced.
        marks: For a name that users often take for a file of their own, a text that captune's
            file holds. A file without it stays in place, and the output does without that one.
    """

    name: str
    files: tuple[str, ...]
    described: Callable[[Path], Files]
    shares_a_folder: bool = False
    outdates: tuple["Output", ...] = ()
    marks: Mapping[str, str] = field(default_factory=dict, hash=False)


class Record(BaseModel):
    """The content of a folder's record: the files of each output that captune wrote there."""

    format_version: int = _RECORD_VERSION
    outputs: dict[str, Files] = {}

    @classmethod
    def read(cls, folder: Path) -> "Record":
        file, remedy = folder / RECORD, "Delete it, and give the command again."
        return read_versioned(file, cls, remedy, _RECORD_VERSION) if file.exists() else cls()

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, self.model_dump())


def recorded_files(folder: Path, output: Output) -> Files:
    """The files that captune wrote as `output` and that are still there, edited or not."""
    files = Record.read(folder).outputs.get(output.name)
    if files is None:
        files = output.described(folder)
    return {
        name: digest
        for name, digest in files.items()
        if lies_in(folder, name) and os.path.lexists(folder / name)
    }


def is_unchanged(file: Path, digest: str | None) -> bool:
    """Whether a recorded file is as captune wrote it, and so may be deleted."""
    is_plain = file.is_file() and not file.is_symlink()
    return is_plain and (digest is None or digest == digest_of(file))


def taken_names(folder: Path, output: Output) -> list[str]:
    """Those of the output's `marks` under which the user has something of their own."""

    def is_marked(file: Path, mark: str) -> bool:
        return file.is_file() and not file.is_symlink() and mark.encode() in file.read_bytes()

    present = (n for n in output.marks if lies_in(folder, n) and os.path.lexists(folder / n))
    return [name for name in present if not is_marked(folder / name, output.marks[name])]


def record_growing(folder: Path, output: Output, names: Iterable[str]) -> None:
    """Record files that will grow in place, and so have no hash, before they are made."""
    record = Record.read(folder)
    record.outputs.setdefault(output.name, {}).update(dict.fromkeys(names))
    record.write(folder)


def delete(folder: Path, output: Output) -> None:
    """Delete the output's unchanged files, and the subfolders that this leaves empty."""
    for name, digest in recorded_files(folder, output).items():
        if is_unchanged(file := folder / name, digest):
            file.unlink()
            if file.parent != folder and not any(file.parent.iterdir()):
                file.parent.rmdir()
    record = Record.read(folder)
    record.outputs[output.name] = {}
    record.write(folder)


def lies_in(folder: Path, name: str) -> bool:
    """Whether `name` stays in the folder, through no link. A record may come from anyone."""
    place, parent = folder.resolve(), (folder / name).parent
    is_relative = not Path(name).is_absolute() and ".." not in Path(name).parts
    return is_relative and parent.resolve() == (place / name).parent


def require_ours(folder: Path, output: Output) -> None:
    """Refuse a folder that is someone else's, or in which their file has a name that we need."""
    ours = recorded_files(folder, output)
    needed = {entry_for(folder, name) for name in output.files} - ours.keys()
    require_plain(folder / name for name in sorted(needed))
    if not (ours or output.shares_a_folder) and (present := contents(folder)):
        raise InputError(
            f"{folder} holds files that are not a {output.name}'s ({first_few(sorted(present))}), "
            "so it was left as it is. Choose another --out."
        )
    if taken := sorted(name for name in needed if (folder / name).exists()):
        raise InputError(
            f"The {output.name} would replace {first_few(taken)} in {folder}, which captune did "
            "not write, so the folder was left as it is. Move that away, or choose another --out."
        )


def contents(folder: Path) -> set[str]:
    """The names in an output folder, without captune's bookkeeping and other tools' litter."""
    return set(filter(is_content, (entry.name for entry in folder.glob("*"))))


def is_content(name: str) -> bool:
    return not (name.startswith(PREFIX) or name in _LITTER or Path(name).match(".*.draft-*"))


def entry_for(folder: Path, name: str) -> str:
    """What must be put into the folder for `name` to be there: itself, or a folder above it."""
    for parent in reversed(Path(name).parents[:-1]):
        if (folder / parent).is_symlink() or not (folder / parent).is_dir():
            return parent.as_posix()
    return name


def spare_name(folder: Path, name: str) -> str:
    """A free name for a user's file that is in the way: notes.kept.md for notes.md."""
    return next(spare for spare in spare_names(name) if not os.path.lexists(folder / spare))


def spare_names(name: str) -> Iterator[str]:
    path = Path(name)
    tags = (f"kept-{number}" if number > 1 else "kept" for number in count(1))
    return (path.with_name(f"{path.stem}.{tag}{path.suffix}").as_posix() for tag in tags)


def keep_aside(file: Path) -> None:
    """Give a user's file that is in the way its `spare_name`."""
    file.rename(file.with_name(spare := spare_name(file.parent, file.name)))
    tell_of_kept(file.parent, {file.name: spare})


def tell_of_kept(folder: Path, kept_as: Mapping[str, str]) -> None:
    for name, spare in kept_as.items():
        log.warning("%s is not as captune recorded it, so it is kept as %s.", folder / name, spare)


def json_with(file: Path, keys: Iterable[str]) -> dict[str, Any]:
    """The object in a JSON file if it has all the keys, or else an empty one.

    It tells captune's descriptions from other tools' files of the same name.
    """
    with suppress(OSError, ValueError, RecursionError):
        content = json.loads(file.read_bytes()) if file.is_file() else None
        if isinstance(content, dict) and content.keys() >= set(keys):
            return content
    return {}

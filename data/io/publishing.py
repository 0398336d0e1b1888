"""Replacing an output in the user's folder, whole or not at all.

The folder itself is never replaced, and nothing is written outside it. The new files are written
to a hidden draft in it. Then all the old files are renamed out and all the new ones in, so that at
no moment does it hold some of each. Those renames are listed on disk first: an error undoes them,
and after a kill the next writer does.
"""

import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from data.errors import InputError
from data.io.cache import cache_folder
from data.io.files import digest_of, require_plain, sync, write_text
from data.io.locks import locking_a_new_file
from data.io.ownership import (
    PREFIX,
    RECORD,
    Files,
    Output,
    Record,
    entry_for,
    is_unchanged,
    lies_in,
    recorded_files,
    require_ours,
    spare_name,
    taken_names,
    tell_of_kept,
)

log = logging.getLogger(__name__)

_LOCK, _DRAFT = f"{PREFIX}lock", f"{PREFIX}draft"
WHILE_WRITING = (_LOCK, _DRAFT)
"""The names that a folder holds only while an output is being written to it."""
_NEW, _OLD, _RENAMES = (f"{_DRAFT}/{name}" for name in ("new", "old", "renames.json"))
# Ray unpacks each job's --working-dir under a folder of this name.
_RAY_UPLOADS = "working_dir_files"


def check_output(folder: Path, *outputs: Output) -> None:
    """Refuse, before any work, a folder that the outputs cannot be written to.

    What a killed writer left there is mended first. Otherwise nothing is written.
    """
    _require_writable(folder)
    if os.path.lexists(folder / _LOCK) or os.path.lexists(folder / _DRAFT):
        with _sole_writer(folder, wait=False):
            pass
    for output in outputs:
        require_ours(folder, output)
        for subfolder in {(folder / name).parent for name in output.files} - {folder}:
            _require_open_to_renames(subfolder)


@contextmanager
def publishing(folder: Path, output: Output, *, check: bool = False) -> Iterator[Path]:
    """Yield an empty draft folder, whose files replace `output` in `folder` if the block succeeds.

    Finished work is never refused: this waits for another writer, and a user's file that is in the
    way is kept under another name. With `check`, which is for a block that does the work itself,
    both are refused on entering, as by `check_output`.
    """
    with _sole_writer(folder, wait=not check):
        if check:
            require_ours(folder, output)
        (folder / _DRAFT).mkdir(mode=0o700)  # The files may be bound for a private subfolder.
        try:
            (folder / _NEW).mkdir()
            yield folder / _NEW
            _swap(folder, output)
        finally:
            _clear_draft(folder)


def adopt(folder: Path, *outputs: Output) -> None:
    """Enter the outputs that the folder's record lacks, so that no later file passes for theirs."""
    with _sole_writer(folder, wait=True):
        record = Record.read(folder)
        if missing := [output for output in outputs if output.name not in record.outputs]:
            for output in missing:
                record.outputs[output.name] = {
                    name: digest or digest_of(folder / name)
                    for name, digest in recorded_files(folder, output).items()
                    if (folder / name).is_file()
                }
            record.write(folder)


def is_in_a_ray_upload(path: Path) -> bool:
    """Whether `path` is in a job's copy of --working-dir, which Ray deletes after the job."""
    return _RAY_UPLOADS in path.resolve().parts


def _require_writable(folder: Path) -> None:
    place = Path(os.path.realpath(folder))
    nearest = next(path for path in (place, *place.parents) if os.path.lexists(path))
    shown = folder if nearest == place else nearest
    # Weights at such a path could not be read back.
    if (readable := bytes(place).decode(errors="replace")) != str(place):
        raise InputError(f"The path {readable} is not valid UTF-8. Choose another --out.")
    if not nearest.is_dir():
        raise InputError(f"{shown} is a file, where a folder is needed. Choose another --out.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(
            f"{shown} cannot be written to. Change its permissions, or choose another --out."
        )
    if is_in_a_ray_upload(place) and not place.is_relative_to(cache_folder().resolve()):
        raise InputError(
            f"{folder} is in this Ray job's copy of --working-dir, which Ray deletes after the "
            f"job. Give --out an absolute path, such as {Path.home() / 'captune' / place.name}."
        )


def _require_open_to_renames(subfolder: Path) -> None:
    if subfolder.is_mount():
        raise InputError(
            f"{subfolder} is a mount point, and a result can be replaced whole only on one disk. "
            f"Mount {subfolder.parent} instead, or choose another --out."
        )
    if subfolder.is_dir():
        _require_writable(subfolder)


@contextmanager
def _sole_writer(folder: Path, wait: bool) -> Iterator[None]:
    """Make the folder, lock it and mend it. A new one is removed again if it stays empty."""
    require_plain(folder / name for name in (_LOCK, _DRAFT, RECORD))
    is_new = not folder.exists()
    try:
        with locking_a_new_file(folder.resolve() / _LOCK, wait=wait) as is_ours:
            if not is_ours:
                raise InputError(
                    f"Another process is writing to {folder}. Wait for it, or choose another --out."
                )
            _clear_draft(folder)
            yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _swap(folder: Path, output: Output) -> None:
    """Put the draft's files in the place of the output's earlier ones."""
    for name in (taken := taken_names(folder, output)):
        (folder / _NEW / name).unlink(missing_ok=True)
        log.warning("%s is your own, so it stays, and captune wrote none.", folder / name)
    record, new = Record.read(folder), _seal(folder / _NEW)
    earlier: Files = {}
    for each in (*output.outdates, output):
        files = recorded_files(folder, each)
        earlier |= {name: files[name] for name in in_order(files, each) if name not in taken}
        record.outputs[each.name] = new if each is output else {}
    record.write(folder / _NEW)
    arriving = dict.fromkeys(entry_for(folder, name) for name in reversed(in_order(new, output)))
    leaving = [*earlier, *(n for n in arriving if n not in earlier and os.path.lexists(folder / n))]
    kept: dict[str, str] = {}
    for name in leaving:
        # Nothing is lost with a file that is as we wrote it, or as we write it now.
        digests = (files[name] for files in (earlier, new) if name in files)
        if not any(is_unchanged(folder / name, digest) for digest in digests):
            kept[name] = spare_name(folder, name)
        elif name in new:  # A file that the user has made private stays so.
            shutil.copymode(folder / name, folder / _NEW / name)
    (folder / _OLD).mkdir()
    leaving += [RECORD] if (folder / RECORD).exists() else []
    renames = [(name, kept.get(name, f"{_OLD}/{place}")) for place, name in enumerate(leaving)]
    renames += [(f"{_NEW}/{name}", name) for name in (RECORD, *arriving)]
    write_text(folder / _RENAMES, json.dumps(renames))
    for source, target in renames:
        (folder / source).rename(folder / target)
    (folder / _RENAMES).unlink()  # From here on, the new files stand.
    tell_of_kept(folder, kept)


def _seal(draft: Path) -> Files:
    """Flush the draft's files to disk, and hash them."""
    files = sorted(path for path in draft.rglob("*") if path.is_file())
    for file in files:
        sync(file)
    return {file.relative_to(draft).as_posix(): digest_of(file) for file in files}


def in_order(names: Iterable[str], output: Output) -> list[str]:
    """The names, beginning with those by which readers know the output."""
    places = {name: place for place, name in enumerate(output.files)}
    return sorted(names, key=lambda name: places.get(name, len(places)))


def _clear_draft(folder: Path) -> None:
    """Undo the renames of a swap that did not end, and delete the draft."""
    if (folder / _RENAMES).is_file():
        for source, target in reversed(json.loads((folder / _RENAMES).read_bytes())):
            was_done = os.path.lexists(folder / target) and not os.path.lexists(folder / source)
            if was_done and lies_in(folder, source) and lies_in(folder, target):
                (folder / target).rename(folder / source)
        (folder / _RENAMES).unlink()
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / _DRAFT)

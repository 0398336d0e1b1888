"""Copies of what lies in S3, in the cache. Each use checks them against the bucket first."""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from data.errors import InputError
from data.io.addresses import is_s3, require_local
from data.io.cache import taking_turns
from data.io.files import new_file, write_json
from data.io.ownership import PREFIX
from data.io.s3 import Listed, Prefix

log = logging.getLogger(__name__)

_VERSIONS = f"{PREFIX}versions.json"
_ANNOUNCED_BYTES = 50 * 10**6
_MOST_PASSES = 3


class NothingThereError(InputError):
    """An address does not hold the kind of folder that was asked for."""


class Synced(NamedTuple):
    """An object and its local file, as they were when they last had the same content."""

    version: str | None = None
    stamp: str | None = None


def stamp_of(file: Path) -> str | None:
    """A text that changes whenever the file does. None if there is no such file."""
    with suppress(FileNotFoundError, NotADirectoryError):
        about = file.stat()
        return f"{about.st_ino} {about.st_size} {about.st_mtime_ns}"
    return None


def is_safe(name: str) -> bool:
    """Whether a key, which anyone may have chosen, stays in a folder and off its hidden files."""
    stays_inside = {"", ".", ".."}.isdisjoint(name.split("/"))
    return stays_inside and name.isprintable() and not name.startswith(".")


class LocalCopy:
    """A folder with some of a prefix's objects, and a record of their versions.

    Attributes:
        synced: The record, by name. `save` writes it.
    """

    def __init__(self, prefix: Prefix, folder: Path) -> None:
        self._prefix, self._folder = prefix, folder
        self.synced: dict[str, Synced] = {}
        with suppress(OSError, ValueError):  # Without the record, everything is fetched again.
            saved = json.loads((folder / _VERSIONS).read_bytes())
            self.synced = {name: Synced(*entry) for name, entry in saved.items()}

    def save(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_json(self._folder / _VERSIONS, self.synced)

    def is_current(self, name: str) -> bool:
        """Whether the local file has the content that its object has now."""
        known = self.synced.get(name, Synced())
        is_untouched = known.stamp is not None and known.stamp == stamp_of(self._folder / name)
        return is_untouched and known.version == self._prefix.version(name)

    def pull(self, sizes: Mapping[str, int]) -> bool:
        """Download those of the objects that are not current. Returns whether there were any."""
        names = [name for name in sizes if not self.is_current(name)]
        if (size := sum(sizes[name] for name in names)) > _ANNOUNCED_BYTES:
            log.info("Fetching %s MB from %s.", f"{size / 1e6:,.0f}", self._prefix.address)
        for name in names:
            try:
                self._download(name)
            except FileNotFoundError:  # A run that is going has deleted it since the listing.
                self.remove(name)
        return bool(names)

    def _download(self, name: str) -> None:
        # Taken first, the version is too old if the object changes meanwhile, and never too new.
        version, file = self._prefix.version(name), self._folder / name
        self.synced[name] = Synced()
        self.save()
        file.parent.mkdir(parents=True, exist_ok=True)
        with new_file(file) as draft, draft.open("wb") as target:
            target.writelines(self._prefix.chunks(name))
        self.synced[name] = Synced(version, stamp_of(file))
        self.save()

    def remove(self, name: str) -> None:
        """Delete a local file, and the subfolders that this leaves empty."""
        (self._folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (self._folder / parent).rmdir()
        self.synced.pop(name, None)
        self.save()


def fetch(
    place: str | os.PathLike[str], what: str, needs: Mapping[str, str], *, or_file: bool = False
) -> Path:
    """A local path for `place`: itself, or a copy of what is needed from an S3 address.

    Args:
        what: What should be there, such as "a store", for the message if it is not.
        needs: For each file that marks a fitting folder, a pattern of the names to fetch from one.
        or_file: Whether the address may be that of a single object.
    """
    if not is_s3(place):
        require_local(os.fspath(place))
        return Path(place)
    prefix = Prefix(os.fspath(place))
    folder, present = prefix.place_in_cache("copy"), prefix.files(recursive=False)
    is_marked = (m for m in needs if m in present or ("/" in m and prefix.version(m)))
    with taking_turns(f"s3-{folder.parent.parent.name}"):
        if marker := next(is_marked, None):
            copy = LocalCopy(prefix, folder)
            # A second pass shows whether a writer replaced any file during the first.
            for _ in range(_MOST_PASSES):
                if not _refresh(copy, prefix.files(), needs[marker]):
                    break
            return folder
        if or_file and prefix.version(""):
            file, around = prefix.place_in_cache("file"), Prefix(prefix.address.rpartition("/")[0])
            LocalCopy(around, file.parent).pull({file.name: 0})
            return file
    raise NothingThereError(
        f"{prefix.address} is not {what}: it has no {' or '.join(needs)}. Check the address."
    )


def _refresh(copy: LocalCopy, present: Mapping[str, Listed], pattern: str) -> bool:
    """Fetch the objects that match, and drop outdated copies of others. Says if any was fetched."""
    needed = {n: o.size for n, o in present.items() if is_safe(n) and re.fullmatch(pattern, n)}
    for name in copy.synced.keys() - needed.keys():
        if not (name in present and copy.is_current(name)):
            copy.remove(name)
    return copy.pull(needed)

"""Listing and reading the files in a folder or a zip. A zip is read in place, never unpacked."""

import bz2
import gzip
import io
import lzma
import os
import re
import shlex
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from data.errors import InputError

# zipfile raises RuntimeError for a password, and its subclass for a compression that it lacks.
_READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
# Real captions shrink about tenfold in a zip, and photos hardly at all.
_BOMB_RATIO = 100
_SMALL_BYTES = 2**22
_ZIP_MAGIC, _OLD_OFFICE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
WORKBOOKS = (".xlsx", ".xlsm")
_SPREADSHEETS = (*WORKBOOKS, ".xls", ".xlsb", ".ods", ".numbers")
_PACKED_TAR = re.compile(r".*\.(tar\.\w+|tgz)", re.IGNORECASE)
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}


@dataclass(frozen=True, slots=True)
class Member:
    """A file on disk or inside an archive, which is opened only when it is read."""

    name: str
    """The path from the top of the folder or zip, with forward slashes."""
    label: str
    """How to name the file to the user."""
    size: int
    version: str
    """Changes when the content does."""
    opener: Callable[[], IO[bytes]]
    is_zip_bomb: bool = False
    """Whether it is part of a zip that unpacks to far more than real data would."""

    @classmethod
    def of_file(cls, path: Path, name: str | None = None) -> "Member":
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        version = f"{status.st_size}@{status.st_mtime_ns}"
        return cls(name or path.name, str(path), status.st_size, version, lambda: path.open("rb"))

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()  # noqa: PTH122 (five times as fast)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file. A failure to read it, within the block too, becomes an InputError."""
        try:
            with self.opener() as file:
                yield file
        except _READ_ERRORS as error:
            raise InputError(
                f"{self.label} cannot be read ({error}). Check it, or copy it again."
            ) from error

    def opening(self, count: int) -> bytes:
        """The first `count` bytes. A pipe gives none, since it can be read only once."""
        if not self.size:
            return b""
        with self.open() as file:
            return file.read(count)

    def read(self, most_bytes: int) -> bytes:
        """The whole content. Refuses a zip bomb, and a file of over `most_bytes`."""
        if self.is_zip_bomb:
            raise InputError(
                f"{self.label} unpacks to {self.size:,} bytes, over the limit of {_BOMB_RATIO} "
                "times its packed size. Check that it is the right file, or unpack it yourself."
            )
        if self.size <= most_bytes:
            with self.open() as file:
                # A pipe or a device has no size to go by, so the reading has a limit as well.
                content = file.read(self.size or most_bytes + 1)
            if len(content) <= most_bytes:
                return content
        raise InputError(
            f"{self.label} is over the limit of {most_bytes:,} bytes for such a file. "
            "Check that it is the right one, or split it."
        )


def is_container(path: Path) -> bool:
    """Whether `path` is a folder or a zip, other than a workbook."""
    if path.is_dir() or path.suffix.lower() == ".zip":
        return True
    if not path.is_file():
        return False
    file = Member.of_file(path)
    return file.opening(4) == _ZIP_MAGIC and not is_workbook(file)


def is_workbook(file: Member) -> bool:
    """Whether the file is a spreadsheet by both its suffix and its first bytes.

    The suffix is not enough: some programs save tab-separated text as .xls.
    """
    return file.suffix in _SPREADSHEETS and file.opening(4) in (_ZIP_MAGIC, _OLD_OFFICE_MAGIC)


def refuse_tar(file: Member) -> None:
    """If the file is a tar archive, raise an error that gives the command to unpack it."""
    if _PACKED_TAR.fullmatch(file.name) or file.opening(262)[257:] == b"ustar":
        folder = re.sub(r"(\.tar(\.\w+)?|\.tgz)?$", "-unpacked", file.label, count=1)
        tar, folder = shlex.quote(file.label), shlex.quote(folder)
        raise InputError(
            f"{file.label} is a tar archive, which cannot be read in place. Unpack it with "
            f"`mkdir -p {folder} && tar -xf {tar} -C {folder}`, and give that folder."
        )


def decompressed(raw: bytes, label: str, most_bytes: int) -> bytes:
    """What gzip, bzip2 or xz has packed into `raw`, or else `raw` itself. Refuses a bomb."""
    opener = next((o for magic, o in _DECOMPRESSORS.items() if re.match(magic, raw)), None)
    if opener is None:
        return raw
    limit = min(most_bytes, max(_SMALL_BYTES, _BOMB_RATIO * len(raw)))
    try:
        content: bytes = opener(io.BytesIO(raw)).read(limit + 1)
    except _READ_ERRORS as error:
        raise InputError(f"{label} cannot be decompressed ({error}). Download it again.") from error
    if len(content) > limit:
        raise InputError(
            f"{label} unpacks to over the limit of {most_bytes:,} bytes or of {_BOMB_RATIO} times "
            "its packed size. Check that it is the right file, or unpack it yourself."
        )
    return content


def named_as_decompressed(members: list[Member]) -> list[Member]:
    """The members, with captions.tsv.gz named captions.tsv, or left out if that is there too."""
    names, renamed = {member.name for member in members}, []
    for member in members:
        if member.suffix not in _COMPRESSED_SUFFIXES or _PACKED_TAR.fullmatch(member.name):
            renamed.append(member)
        elif (name := member.name.rpartition(".")[0]) not in names:
            renamed.append(replace(member, name=name))
    return renamed


def require_plausible_zip(content: IO[bytes], label: str, most_bytes: int) -> None:
    """Refuse a zip bomb, or a zip that unpacks to over `most_bytes`, before a library opens it."""
    with suppress(*_READ_ERRORS, ValueError):  # The library will say what is wrong with it.
        entries = zipfile.ZipFile(content).infolist()
        size = sum(entry.file_size for entry in entries)
        if size > most_bytes or _zip_bombs(entries):
            raise InputError(
                f"{label} unpacks to {size:,} bytes, over the limit of {most_bytes:,} or of "
                f"{_BOMB_RATIO} times its packed size. Check that it is the right file."
            )


def list_members(container: Path) -> list[Member]:
    """Every visible file under a folder or in a zip. A folder's own zips are looked into too."""
    if not container.is_dir():
        if container.is_file():
            refuse_tar(Member.of_file(container))
        return _zip_members(container)
    loose = list(_folder_members(container))
    # A zip often lies beside its own unpacked copy.
    unpacked = {(member.path.name, member.size) for member in loose}
    zipped = []
    for archive in (member for member in loose if member.suffix == ".zip"):
        try:
            inside = _zip_members(Path(archive.label))
        except InputError as error:
            if Path(archive.label).with_suffix("").is_dir():
                continue  # It has been unpacked, so nothing is lost with it.
            raise InputError(f"{error} If it is not needed, move it out of {container}.") from error
        zipped += [member for member in inside if (member.path.name, member.size) not in unpacked]
    return loose + zipped


def _folder_members(folder: Path) -> Iterator[Member]:
    """The visible files under a folder, in sorted order. Links are followed, but not in a loop."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = sorted(
            name
            for name in folders
            if _is_visible(name) and Path(parent, name).resolve() not in visited
        )
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in sorted(filter(_is_visible, files)):
            if (path := Path(parent, name)).is_file():
                yield Member.of_file(path, prefix + name)


def _zip_members(path: Path) -> list[Member]:
    try:
        archive = zipfile.ZipFile(path)  # It stays open for as long as its members are in use.
    except (*_READ_ERRORS, ValueError) as error:
        raise InputError(
            f"{path} cannot be opened as a zip ({error}). Check the path, or download it again."
        ) from error
    bombs, members = _zip_bombs(archive.infolist()), []
    for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
        parts = [p for p in entry.filename.replace("\\", "/").split("/") if p not in ("", ".")]
        if parts and not entry.is_dir() and all(map(_is_visible, parts)):
            name, opener = "/".join(parts), partial(archive.open, entry)
            label, version = f"{path}:{name}", str(entry.CRC)
            members.append(Member(name, label, entry.file_size, version, opener, entry in bombs))
    return members


def _zip_bombs(entries: list[zipfile.ZipInfo]) -> set[zipfile.ZipInfo]:
    """The entries that are compressed far more than real data is, unless their total is small."""
    dense = {entry for entry in entries if entry.file_size > _BOMB_RATIO * entry.compress_size}
    return dense if sum(entry.file_size for entry in dense) > _SMALL_BYTES else set()


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"

"""An actor beside the driver, which serves files to workers that do not see the driver's disk.

This module imports little, so that the actor starts quickly.
"""

import os
from pathlib import Path

# Well under any object store's size, however many workers ask at once.
CHUNK_BYTES = 2**25


class FileServer:
    """Reads stores, base models and checkpoints in chunks. It writes a checkpoint as a draft."""

    def __init__(self, folders_by_hash: dict[str, Path], checkpoints: Path) -> None:
        self._folders = folders_by_hash | {"checkpoints": checkpoints}

    def read(self, folder: str, name: str, offset: int) -> bytes:
        with self._path(folder, name).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def append(self, draft: str, chunk: bytes) -> None:
        with self._path("checkpoints", f".{draft}").open("ab") as file:
            file.write(chunk)
            file.flush()
            os.fsync(file.fileno())

    def commit(self, draft: str, name: str) -> None:
        self._path("checkpoints", f".{draft}").replace(self._path("checkpoints", name))

    def _path(self, folder: str, name: str) -> Path:
        return self._folders[folder] / Path(name).name

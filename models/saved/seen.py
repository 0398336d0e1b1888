"""The file in `model/` by which a model knows the photos that it was trained or chosen on."""

from collections.abc import Mapping
from pathlib import Path

from data.errors import InputError
from data.io.files import digest_of
from data.store.reader import Store
from data.store.seen import SeenPhotos

SEEN = "seen_photos.safetensors"


def write_seen_photos(folder: Path, store: Store) -> None:
    (folder / SEEN).write_bytes(SeenPhotos.of(store).to_bytes())


def read_seen_photos(folder: Path, hashes: Mapping[str, str]) -> SeenPhotos | None:
    """The model's record, or None if it has none. `hashes` are its description's `files`."""
    if SEEN not in hashes:
        return None
    if not (file := folder / SEEN).is_file() or digest_of(file) != hashes[SEEN]:
        raise InputError(f"{file} is missing or damaged. Copy the model's folder again.")
    return SeenPhotos.from_bytes(file.read_bytes())

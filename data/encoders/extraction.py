"""Running an encoder over many photos, so that an interruption loses seconds and not hours."""

import hashlib
import logging
import os
import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from data.encoders import PhotoEncoder
from data.encoders.image_tokens import TokenEncoder
from data.errors import InputError, first_few
from data.io.archives import Member
from data.io.files import new_file
from data.io.photo_formats import READ
from data.io.photos import BrokenPhotoError, open_photo
from data.io.progress import progress
from data.store.encoder import Probe
from data.store.grid import Patches
from data.store.reader import Features

log = logging.getLogger(__name__)

# On a CPU, a small batch keeps its activations in the cache.
_BATCH_SIZES = {"cpu": 8, "cuda": 64}
# A vision-language model's photos are larger, and each takes seconds on a CPU.
_BATCH_SIZES_FOR_TOKENS = {"cpu": 1, "cuda": 16}
_SECONDS_BETWEEN_SAVES = 3
_BYTES_BETWEEN_SAVES = 2**25


class Extraction:
    """Encodes photos, and saves the results in `folder` every few seconds so that it can resume.

    Saved results count only under the same weights and preprocessing, so that no store mixes two
    encoders. The methods take photos keyed by their rows in the result. `clean_up` deletes the
    folder.
    """

    def __init__(self, encoder: PhotoEncoder | TokenEncoder, folder: Path) -> None:
        self._encoder, self._folder = encoder, folder
        # The probe's last digits vary with the CPU, so it is saved with the results instead.
        self._encoder_id = encoder.record.model_dump_json(exclude={"probe"})
        assert encoder.record.probe
        self._probe = encoder.record.probe
        self._grid_arrays = ["patches"] if encoder.record.grid else []
        self.broken: dict[int, str] = {}
        """The reason for each row whose photo could not be used."""

    def count_done(self, photos: Mapping[int, Member]) -> int:
        """How many of the photos have saved results."""
        return len({row for row, _ in self._saved(photos, "keys")})

    def run(self, photos: Mapping[int, Member]) -> Features:
        """Encode the photos that are not saved yet, and return all features, [photos, width]."""
        record = self._encoder.record
        features, done = np.zeros((len(photos), record.feature_size), np.float32), set()
        # Patches are read too, so that the photos of a damaged file are done again.
        for row, (vector, *_) in self._saved(photos, "features", *self._grid_arrays):
            features[row] = vector
            done.add(row)
        if done:
            log.info("Continuing an earlier extraction, which did %s photos.", f"{len(done):,}")
        waiting = {row: photo for row, photo in photos.items() if row not in done}
        unsaved: list[tuple[str, Features, Patches | None]] = []
        saved_at, photo_bytes = time.monotonic(), record.grid.bytes_per_photo if record.grid else 0
        with progress("Encoding photos", len(photos), len(done)) as advance:
            try:
                for batch in self._batches(waiting):
                    if usable := {row: t for row, t in batch.items() if t is not None}:
                        features[list(usable)], grid = self._encode(list(usable.values()))
                        for index, row in enumerate(usable):
                            patches = None if grid is None else grid[index]
                            unsaved.append((self._key(photos[row]), features[row], patches))
                    advance(len(batch))
                    if (
                        time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES
                        or len(unsaved) * photo_bytes > _BYTES_BETWEEN_SAVES
                    ):
                        self._save(unsaved)
                        unsaved, saved_at = [], time.monotonic()
            finally:
                self._save(unsaved)
        if photos and len(self.broken) == len(photos):
            reasons = (f"{photos[row].name} ({why})" for row, why in sorted(self.broken.items()))
            raise InputError(f"No photo could be read: {first_few(reasons)}. Give {READ} files.")
        return features

    def patches(self, photos: Mapping[int, Member]) -> Iterator[tuple[int, Patches]]:
        """Yield the row and the saved patches of each encoded photo, reading one file at a time."""
        return ((row, patches) for row, (patches,) in self._saved(photos, "patches"))

    def clean_up(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _encode(self, transformed: list[Tensor]) -> tuple[Features, Patches | None]:
        features, grid = self._encoder.encode_with_grid(transformed)
        if not (np.isfinite(features).all() and (grid is None or np.isfinite(grid).all())):
            raise InputError("The encoder gives NaN features. Check --weights and --encoder.")
        return features, grid

    def _batches(self, photos: Mapping[int, Member]) -> Iterator[dict[int, Tensor | None]]:
        """Yield batches of transformed photos by row, decoded in threads. A broken one is None."""
        device = self._encoder.device.type
        sizes = _BATCH_SIZES_FOR_TOKENS if self._encoder.record.language_model else _BATCH_SIZES
        rows, size = list(photos), sizes[device]
        # A GPU is kept busy by decoding a batch ahead. On a CPU that would only stall its threads.
        ahead = 1 if device == "cuda" else 0
        queue: list[dict[int, Future[Tensor | None]]] = []
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            for start in range(0, len(rows) + ahead * size, size):
                group = rows[start : start + size]
                queue.append({row: pool.submit(self._decode, row, photos[row]) for row in group})
                if len(queue) > ahead:
                    yield {row: future.result() for row, future in queue.pop(0).items()}

    def _decode(self, row: int, photo: Member) -> Tensor | None:
        try:
            return self._encoder.transform(open_photo(photo))
        except BrokenPhotoError as error:
            self.broken[row] = str(error)
            return None

    def _key(self, photo: Member) -> str:
        """A saved result's key: a hash of the encoder's record, the photo's name and version."""
        identity = "\0".join([self._encoder_id, photo.name, photo.version])
        return hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32]

    def _save(self, done: list[tuple[str, Features, Patches | None]]) -> None:
        if done:
            columns: Any = zip(*done, strict=True)
            arrays = dict(zip(("keys", "features", *self._grid_arrays), columns, strict=False))
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"{secrets.token_hex(8)}.npz"
            with new_file(path) as draft, draft.open("wb") as file:
                np.savez(file, probe=self._probe.model_dump_json(), **arrays)

    def _saved(
        self, photos: Mapping[int, Member], *names: str
    ) -> Iterator[tuple[int, list[NDArray[Any]]]]:
        """Yield the row of each saved photo, and its entries in the arrays called `names`."""
        rows = defaultdict(list)
        for row, photo in photos.items():
            rows[self._key(photo)].append(row)
        for path in sorted(self._folder.glob("*.npz")):
            try:
                with np.load(path) as saved:
                    keys = saved["keys"].tolist()
                    made_by = Probe.model_validate_json(saved["probe"].item())
                    if rows.keys().isdisjoint(keys) or made_by.difference_from(self._probe):
                        continue
                    entries = list(zip(keys, *(saved[name] for name in names), strict=True))
            except Exception:  # Whatever is wrong with the file, its photos are just done again.
                continue
            for key, *parts in entries:
                yield from ((row, parts) for row in rows.pop(key, ()))

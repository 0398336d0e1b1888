"""Running an encoder over many photos, so that an interruption loses seconds and not hours."""

import hashlib
import logging
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from torch import Tensor

from data.encoders import PhotoEncoder
from data.errors import InputError
from data.files import new_file
from data.members import Member
from data.photos import BrokenPhotoError, open_photo
from data.progress import progress
from data.store import Features

log = logging.getLogger(__name__)

# On a CPU, a small batch keeps its activations in the cache.
_BATCH_SIZES = {"cpu": 8, "cuda": 64}
_SECONDS_BETWEEN_SAVES = 3


class Extraction:
    """Encodes photos, keeping what it has done in `folder` until `forget` is called."""

    def __init__(self, encoder: PhotoEncoder, folder: Path) -> None:
        self._encoder, self._folder = encoder, folder
        self._encoder_id = encoder.record.model_dump_json()
        self.broken: dict[int, str] = {}
        """The reason for each row whose photo could not be used."""

    def run(self, photos: Mapping[int, Member]) -> Features:
        """A matrix with each photo's features in the row that it is listed under."""
        features = np.zeros((len(photos), self._encoder.record.feature_size), np.float32)
        keys = {row: self._key(photo) for row, photo in photos.items()}
        done = self._restore(features, {key: row for row, key in keys.items()})
        if done:
            log.info("Continuing an earlier extraction, which did %s photos.", f"{len(done):,}")
        waiting = {row: photo for row, photo in photos.items() if row not in done}
        unsaved: list[int] = []
        saved_at = time.monotonic()
        with progress("Encoding photos", len(photos), len(done)) as advance:
            try:
                for batch in self._batches(waiting):
                    if usable := {row: t for row, t in batch.items() if t is not None}:
                        features[list(usable)] = self._encode(list(usable.values()))
                        unsaved += usable
                    advance(len(batch))
                    if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                        self._save([keys[row] for row in unsaved], features[unsaved])
                        unsaved, saved_at = [], time.monotonic()
            finally:
                self._save([keys[row] for row in unsaved], features[unsaved])
        return features

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _encode(self, transformed: list[Tensor]) -> Features:
        features = self._encoder.encode(transformed)
        if not np.isfinite(features).all():
            raise InputError("The encoder gives NaN features. Check --weights and --encoder.")
        return features

    def _batches(self, photos: Mapping[int, Member]) -> Iterator[dict[int, Tensor | None]]:
        device = self._encoder.device.type
        rows, size = list(photos), _BATCH_SIZES[device]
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
        """Differs for another photo, a changed photo, another encoder or another precision."""
        identity = "\0".join([self._encoder_id, photo.name, photo.version])
        return hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32]

    def _save(self, keys: list[str], features: Features) -> None:
        if keys:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"{secrets.token_hex(8)}.npz"
            with new_file(path) as draft, draft.open("wb") as file:
                np.savez(file, keys=keys, features=features)

    def _restore(self, features: Features, rows: Mapping[str, int]) -> set[int]:
        done = set()
        for path in self._folder.glob("*.npz"):
            try:
                with np.load(path) as saved:
                    pairs = list(zip(saved["keys"].tolist(), saved["features"], strict=True))
            except Exception:  # Whatever is wrong with the file, its photos are just done again.
                continue
            for key, vector in pairs:
                if key in rows:
                    features[rows[key]] = vector
                    done.add(rows[key])
        return done

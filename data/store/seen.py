"""The record that a model keeps of the photos which it was trained or chosen on.

A model is shared, so the record holds only hashes. A photo's hash is a universal quantization
(Boufounos, 2012) of its sketch: each bit says whether a random projection falls in an odd or an
even stripe. A near photo has nearly the same bits, and any other has bits like a coin's.
"""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from data.store.copies import (
    NEIGHBOURS,
    Points,
    Rows,
    Spacing,
    blocks,
    distinct,
    random_directions,
    sketch,
    telling_rows,
)
from data.store.reader import Split, Store
from data.store.twins import SIGNATURE_NOISE, Tie, long_captions

_BITS = 256
# A stripe is this many times as wide as the set's spacing.
_STRIPE = 2
# Hashes give distances only roughly, so a copy must stand out further than in `prepare`.
_MARGIN = 0.95
_BITS_OF_ROUNDING = 2
_NOISE = {"features": 0, "signatures": SIGNATURE_NOISE}


@dataclass(frozen=True)
class _Hashes:
    """The hashes of some photos' sketches, [photos, bytes], and how far apart those photos lie."""

    bits: NDArray[np.uint8]
    spacing: Spacing

    @classmethod
    def of(cls, sketches: Points, noise: float) -> "_Hashes":
        points, _ = distinct(sketches)
        spacing = Spacing.of(points, noise)
        # Sorting leaves no trace of the photos' order, and so of their names.
        return cls(np.unique(_hashed(points, spacing), axis=0), spacing)

    def has_copies_of(self, sketches: Points, noise: float) -> NDArray[np.bool_]:
        """[photos]: whether each passes the ratio test with any of these."""
        known, asked = _signs(self.bits), _signs(_hashed(sketches, self.spacing))
        count, found = min(NEIGHBOURS, len(known)), np.empty(len(asked), bool)
        for rows in blocks(len(asked), len(known) // 4 + 1):
            differing = (_BITS - asked[rows] @ known.T) / 2
            nearest = np.sort(np.partition(differing, count - 1)[:, :count])
            distances = _distances(nearest + 1) * self.spacing.distance
            passes = self.spacing.passes(self.spacing.ratios(distances) / _MARGIN, distances, noise)
            found[rows] = passes.any(axis=1) | (nearest[:, 0] <= _BITS_OF_ROUNDING)
        return found


@dataclass(frozen=True)
class SeenPhotos:
    """Hashes of a store's training and validation photos, by which their twins are known."""

    hashes: dict[str, _Hashes]
    """Those of the `features`, and of the `signatures` if the store was made with its photos."""
    reports: NDArray[np.uint64]
    """A hash of each long caption that is a photo's own."""

    @classmethod
    def of(cls, store: Store) -> "SeenPhotos":
        rows = np.concatenate([store.rows("train"), store.rows("val")])
        hashes = {
            kind: _Hashes.of(points[telling], _NOISE[kind])
            for kind, points in _sketches(store, rows).items()
            if len(telling := telling_rows(points))
        }
        reports = _reports(store.captions("train") + store.captions("val"))
        return cls(hashes, np.array(sorted(set().union(*reports)), np.uint64))

    @classmethod
    def from_bytes(cls, content: bytes) -> "SeenPhotos":
        arrays = load(content)
        hashes = {
            kind: _Hashes(arrays[kind], Spacing(*arrays[f"{kind}.spacing"].tolist()))
            for kind in _NOISE
            if kind in arrays
        }
        return cls(hashes, arrays["reports"])

    def to_bytes(self) -> bytes:
        arrays: dict[str, NDArray[Any]] = {"reports": self.reports}
        for kind, hashes in self.hashes.items():
            arrays[kind] = hashes.bits
            arrays[f"{kind}.spacing"] = np.array([hashes.spacing.distance, hashes.spacing.ratio])
        return save(arrays)

    def twins_in(self, store: Store, split: Split) -> Rows:
        """The rows of the split's photos that are among these, or are twins of any."""
        rows, known = store.rows(split), set(self.reports.tolist())
        is_seen = np.array([not known.isdisjoint(own) for own in _reports(store.captions(split))])
        for kind, points in _sketches(store, rows).items():
            if kind in self.hashes:
                is_seen |= self.hashes[kind].has_copies_of(points, _NOISE[kind])
        seen: Rows = rows[is_seen]
        return seen


def _sketches(store: Store, rows: Rows) -> dict[str, Points]:
    every = {"features": sketch(store.features), "signatures": store.signatures}
    return {kind: points[rows] for kind, points in every.items() if points is not None}


def _reports(captions: list[list[str]]) -> list[set[int]]:
    """For each photo, the hashes of the captions that would make another photo its twin."""

    def hashes(texts: Iterable[str]) -> set[int]:
        return {int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) for text in texts}

    return [hashes(t for t in own if own[t] is Tie.REPORT) for own in long_captions(captions)]


def _hashed(points: Points, spacing: Spacing) -> NDArray[np.uint8]:
    """[photos, bytes]. The last row of the directions shifts each projection's stripes."""
    directions = random_directions(points.shape[1] + 1, _BITS).astype(np.float64)
    scaled, shifts = directions[:-1] / (_STRIPE * spacing.distance), directions[-1]
    stripes = (points[rows] @ scaled + shifts for rows in blocks(len(points), _BITS))
    return np.concatenate([np.packbits(block % 2 < 1, axis=1) for block in stripes])


def _signs(bits: NDArray[np.uint8]) -> Points:
    return np.array([-1, 1], np.float32)[np.unpackbits(bits, axis=1)]


def _distances(differing_bits: NDArray[np.floating[Any]]) -> Points:
    """The distances, in units of the spacing, at which so many bits differ on average."""
    distances, odd = np.linspace(0, _STRIPE, 200), np.arange(1, 200, 2)[:, None]
    waves = np.exp(-((math.pi * odd * distances / _STRIPE) ** 2) / 2) / odd**2
    shares = 0.5 - 4 / math.pi**2 * waves.sum(axis=0)
    return np.interp(differing_bits / _BITS, shares, distances).astype(np.float32)

"""Finding what would make a store's scores meaningless: blind features, and photos that leak."""

import shlex
from collections.abc import Sequence

import numpy as np

from data.errors import InputError, counted
from data.store.copies import blocks
from data.store.reader import SPLITS, Features, Store
from data.store.twins import Tie, leaks_in

# One photo's features differ by less than this share of their size, from batch to batch.
_ROUNDING = 1e-4
# Any large set has a few doubtful near copies, and published splits have a few sure ones: in
# Flickr8k's, the two together are about 0.4% of the held-out photos.
_TOLERATED_LEAKS = 0.01
_REMEDY = "No model can tell those images apart. Compute them again."


def check_store(store: Store, *, is_new: bool) -> list[str]:
    """Refuse a store on which a new run would get wrong scores. Returns warnings of lesser faults.

    A run that has begun goes on with its store, and is only warned.
    """
    manifest = store.manifest
    faults = manifest.doubts
    if faults is None or (faults and manifest.twins_left_out is None):  # Those may be of leaks.
        splits = [split for _, split, _ in store.images()]
        faults = [] if manifest.demo else faults_of_features(store.features, splits)
    if faults and is_new:
        raise InputError(f"{store.path}: {faults[0]}")
    return faults or _check_leaks(store, is_new=is_new)


def _check_leaks(store: Store, *, is_new: bool) -> list[str]:
    if not (leaks := leaks_in(store)):
        return []
    images, counts = store.images(), store.manifest.counts
    leaked = {row for leak in leaks for row in leak.held_out}
    pair = (images[row] for row in (leaks[0].row, leaks[0].held_out[0]))
    fault = (
        f"Another split has a copy, or the long caption, of {counted(len(leaked), 'image')} that "
        f"should be held out, as with {' and '.join(f'{name} ({s})' for name, s, _ in pair)}. "
        "That makes scores too good."
    )
    are_many = len(leaked) > _TOLERATED_LEAKS * (counts["val"].images + counts["test"].images)
    surely = {images[r][1] for leak in leaks if leak.tie != Tie.NEAR_COPY for r in leak.held_out}
    if is_new and (are_many or surely.intersection(store.manifest.carved)):
        command = shlex.join(["captune", "prepare", str(store.path), "--out", "NEW_STORE"])
        raise InputError(f"{fault} `{command}` leaves them out of training, and needs no photos.")
    return [f"{fault} `captune prepare STORE --out NEW_STORE` leaves them out of training."]


def faults_of_features(features: Features, splits: Sequence[str]) -> list[str]:
    """The first fault of `features`, if any: norms that overflow, or a split all zero or alike."""
    with np.errstate(over="ignore"):
        parts = (features[rows].astype(np.float32) for rows in blocks(*features.shape))
        squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
    if overflowing := int(np.isinf(squares).sum()):
        return [
            f"The features of {counted(overflowing, 'image')} are so large that their norm "
            "overflows, so a model cannot see those images. Scale the features down."
        ]
    labels = np.asarray(splits)
    groups = {"": np.arange(len(labels))}
    groups |= {f" of the {split} split": np.flatnonzero(labels == split) for split in SPLITS}
    for where, rows in groups.items():
        if len(rows) > (1 if where else 0) and not squares[rows].any():
            return [f"The features{where} are all zero. {_REMEDY}"]
        # A small split may hold nothing but one photo and its copies.
        if len(rows) > (4 if where else 1) and all(
            _are_alike(features[rows[0]], features[row]) for row in rows
        ):
            return [f"The features{where} are all alike. {_REMEDY}"]
    return []


def _are_alike(one: Features, other: Features) -> bool:
    """Whether two vectors agree in each number. A distance would be ruled by one huge feature."""
    one, other = one.astype(np.float64), other.astype(np.float64)
    return np.allclose(one, other, rtol=100 * _ROUNDING, atol=_ROUNDING * np.median(np.abs(one)))

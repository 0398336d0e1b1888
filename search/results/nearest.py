"""The baseline that needs no training: a photo gets a caption of the training photos nearest to it.

Of all their captions it takes the *consensus* (Devlin and others, "Exploring Nearest Neighbor
Approaches for Image Captioning", 2015): the one that is most like the rest. Likeness is CIDEr's
cosine of TF-IDF vectors over n-grams. That is linear, so each caption is set against the weighted
sum of the others, and never against each one.

Features are cut to their principal components and n-grams are hashed, so that a set of COCO's size
takes little time and memory.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from data.store.copies import Points, Rows, blocks, random_directions
from data.store.reader import Split, Store
from models.metrics.scores import Sentence

Numbers = NDArray[np.integer]
Weights = NDArray[np.float64]

_COMPONENTS, _PHOTOS_FOR_COMPONENTS = 128, 4000
_MOST_NEIGHBOURS = 50
_LEAST_WEIGHT = 1e-9  # So that photos which are all equally near have a vote.
_NGRAM_SIZES = 4
_HASH_BITS, _MULTIPLIER = 21, np.uint64(0x9E3779B97F4A7C15)
_PHOTOS_FOR_IDF, _PHOTOS_AT_ONCE = 20_000, 500
_LENGTH_SIGMA = 6


class NearestPhotos:
    """Captions any split of a store from its training split."""

    def __init__(self, store: Store) -> None:
        self._store, self._tokens, self._train = store, store.tokens, store.rows("train")
        sample = self._centred(_at_most(_PHOTOS_FOR_COMPONENTS, self._train))
        self._components = _principal_components(sample)
        self._known = self._points(self._train)
        self._idf = self._inverse_frequencies(_at_most(_PHOTOS_FOR_IDF, self._train))
        self._sums = np.zeros(len(self._idf))

    def caption(self, split: Split) -> list[Sentence]:
        return [self._consensus(*near) for near in self._neighbours(self._store.rows(split))]

    def _neighbours(self, rows: Rows) -> Iterator[tuple[Rows, Weights]]:
        """For each photo, its nearest training photos and their weights.

        A weight is the margin of a photo's cosine over that of the farthest of them.
        """
        count = min(_MOST_NEIGHBOURS, math.ceil(math.sqrt(len(self._train))))
        asked = self._points(rows)
        for block in blocks(len(asked), len(self._known)):
            for cosines in asked[block] @ self._known.T:
                nearest = np.argpartition(cosines, -count)[-count:]
                nearest = nearest[np.argsort(-cosines[nearest], kind="stable")]
                margins = cosines[nearest].astype(float) - cosines[nearest[-1]]
                yield self._train[nearest], margins + _LEAST_WEIGHT

    def _consensus(self, rows: Rows, weights: Weights) -> Sentence:
        """The caption of these photos that agrees best with their others."""
        captions, photos = self._captions_of(rows)
        keys, owners, sizes = self._ngrams(captions)
        values, vectors = self._idf[keys], owners * _NGRAM_SIZES + sizes
        values /= np.sqrt(np.bincount(vectors, values**2))[vectors]
        votes = values * weights[photos[owners]]
        np.add.at(self._sums, keys, votes)
        agreement = np.bincount(owners, values * (self._sums[keys] - votes), len(captions))
        self._sums[keys] = 0
        starts, ends = (self._tokens.caption_starts[captions + shift] for shift in (0, 1))
        best = (agreement * _length_penalties(ends - starts, weights[photos])).argmax()
        return [self._tokens.words[index] for index in self._tokens.ids[starts[best] : ends[best]]]

    def _inverse_frequencies(self, rows: Rows) -> Weights:
        """Each hash's IDF over the captions of these photos. It is above 0."""
        counts = np.zeros(2**_HASH_BITS)
        for group in np.split(rows, range(_PHOTOS_AT_ONCE, len(rows), _PHOTOS_AT_ONCE)):
            captions, photos = self._captions_of(group)
            keys, owners, _ = self._ngrams(captions)
            once_a_photo = np.unique(keys * len(group) + photos[owners]) // len(group)
            np.add.at(counts, once_a_photo, 1.0)
        return np.log((len(rows) + 1) / np.maximum(counts, 1))

    def _captions_of(self, rows: Rows) -> tuple[Numbers, Numbers]:
        """These photos' captions, and for each one its photo's place among them."""
        return _members(self._tokens.image_starts, rows)

    def _ngrams(self, captions: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """For each n-gram of these captions: its hash, its caption's place, and its size less 1."""
        positions, owners = _members(self._tokens.caption_starts, captions)
        words = self._tokens.ids[positions].astype(np.uint64) + np.uint64(1)
        hashes, found = np.zeros_like(words), []
        for size in range(min(_NGRAM_SIZES, len(words))):
            hashes = (hashes[: len(words) - size] + words[size:]) * _MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
            is_whole = owners[: len(hashes)] == owners[size:]
            keys = (hashes[is_whole] >> np.uint64(64 - _HASH_BITS)).astype(np.intp)
            found.append((keys, owners[size:][is_whole], np.full(len(keys), size)))
        all_keys, all_owners, sizes = map(np.concatenate, zip(*found, strict=True))
        return all_keys, all_owners, sizes

    def _points(self, rows: Rows) -> Points:
        """[photos, components], of length 1."""
        parts = (self._centred(rows[part]) for part in blocks(len(rows), len(self._components)))
        return _normalised(np.concatenate([part @ self._components for part in parts]))

    def _centred(self, rows: Rows) -> Points:
        return _normalised(self._store.features[rows] - self._store.training_feature_mean)


def _length_penalties(lengths: Numbers, weights: Weights) -> Weights:
    """For each caption, CIDEr-D's penalty for a difference in length, summed over all of them."""
    distinct, places = np.unique(lengths, return_inverse=True)
    penalties = np.exp(-(np.subtract.outer(distinct, distinct) ** 2) / (2 * _LENGTH_SIGMA**2))
    sums: Weights = (penalties @ np.bincount(places, weights))[places]
    return sums


def _principal_components(points: Points) -> Points:
    """[width, components]: a basis of their span, by a randomized range finder (Halko, 2011)."""
    if (width := points.shape[1]) <= _COMPONENTS:
        return np.eye(width, dtype=np.float32)
    basis = random_directions(width, _COMPONENTS)
    for _ in range(2):
        basis = np.linalg.qr(points.T @ (points @ basis)).Q
    return basis


def _normalised(vectors: NDArray[np.floating]) -> Points:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    points: Points = (vectors / np.where(lengths, lengths, 1)).astype(np.float32)
    return points


def _at_most(count: int, rows: Rows) -> Rows:
    return rows[:: math.ceil(len(rows) / count)]


def _members(starts: Numbers, groups: Numbers) -> tuple[Numbers, Numbers]:
    """All from `starts[g]` up to `starts[g + 1]` for each group g, and each one's group's place."""
    lengths = starts[groups + 1] - starts[groups]
    places = np.repeat(np.arange(len(groups)), lengths)
    return (starts[groups + 1] - lengths.cumsum())[places] + np.arange(len(places)), places

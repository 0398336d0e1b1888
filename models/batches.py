"""Batches of captions, with their images.

On a CPU features are read from the mapped store. A GPU holds the pooled vectors, and gets the
patches with each batch: a grid may not fit on it, and a node's trials share the mapping.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data.store.reader import Split, Store
from data.store.vocabulary import BOS_ID, EOS_ID, Tokenizer
from models.network import Images, Network, Words, send

Rows = NDArray[np.intp]

_features_on_gpu: dict[tuple[Store, torch.device], Tensor] = {}


@dataclass(frozen=True)
class Batch:
    """Packed captions, longest first, with their images, on the network's device."""

    images: Rows
    """[captions]: the store's row for each."""
    features: Images | Tensor
    """As the network takes them."""
    words: Words
    """The start token, then each caption's words."""
    targets: Tensor
    """[positions]: each caption's words, then the end token."""


class CaptionBatches:
    """Cuts the captions of one split into batches, in a tokenizer's ids."""

    def __init__(self, store: Store, split: Split, vocabulary: Tokenizer, network: Network) -> None:
        # Only the captions' numbers are held. Their words stay in the mapped store.
        self._tokens, self._encode = store.tokens, vocabulary.encoder_of(store)
        in_split = np.zeros(len(store.features), bool)
        in_split[store.rows(split)] = True
        of_split = np.repeat(in_split, np.diff(self._tokens.image_starts))
        self._captions = np.flatnonzero(of_split).astype(np.int32)
        self.store, self.vocabulary = store, vocabulary
        self._network, self._device = network, network.device

    def __len__(self) -> int:
        return len(self._captions)

    @property
    def keeps_features(self) -> bool:
        """Whether the device holds a copy of all pooled vectors."""
        return self._device.type != "cpu"

    def keep_first(self, count: int) -> None:
        self._captions = self._captions[:count]

    def batch_count(self, size: int) -> int:
        return math.ceil(len(self) / size)

    def batches(
        self, size: int, shuffle: np.random.Generator | None = None, first: int = 0
    ) -> Iterator[Batch]:
        """One pass over the captions, from its batch with the index `first`."""
        return map(self._batch, self._cut(size, shuffle, first))

    def in_parts(
        self,
        size: int,
        shuffle: np.random.Generator | None = None,
        first: int = 0,
        *,
        with_gradients: bool = True,
    ) -> Iterator[list[Batch]]:
        """The same batches, each in as many parts as the network needs to fit in memory."""
        for captions in self._cut(size, shuffle, first):
            whole = self._batch(captions)
            images, positions = len(set(whole.images.tolist())), len(whole.targets)
            passes = self._network.passes_needed(images, positions, with_gradients=with_gradients)
            parts = np.array_split(captions, min(passes, len(captions)))
            yield [whole] if len(parts) == 1 else list(map(self._batch, parts))

    def features_of(self, images: Rows) -> Images | Tensor:
        """What the network is to see, given the store's row for each caption."""
        rows, owners = np.unique(images, return_inverse=True)
        grid = self.store.grid[rows] if self.store.grid and self._network.spec.grid else None
        vectors = (
            _all_features(self.store, self._device)[send(rows, self._device)]
            if self.keeps_features
            else self.store.features[rows]
        )
        return self._network.as_features(Images.of(vectors, grid, self._device, owners))

    def _cut(
        self, size: int, shuffle: np.random.Generator | None, first: int
    ) -> Iterator[NDArray[np.int32]]:
        """The numbers of each batch's captions."""
        order = np.arange(len(self)) if shuffle is None else self._shuffled(shuffle)
        for start in range(first * size, len(self), size):
            yield self._captions[order[start : start + size]]

    def _shuffled(self, rng: np.random.Generator) -> Rows:
        if not self._network.sees_grid:
            return rng.permutation(len(self))
        # An image's captions stay together, so that it is projected once for all of them.
        ranks = rng.permutation(len(self.store.features))
        return np.argsort(ranks[self._images_of(self._captions)], kind="stable")

    def _images_of(self, captions: NDArray[np.int32]) -> Rows:
        return np.searchsorted(self._tokens.image_starts, captions, side="right") - 1

    def _batch(self, captions: NDArray[np.int32]) -> Batch:
        """Pack the captions with these numbers in the store."""
        tokens, lengths = self._encode(captions)
        order = np.argsort(-lengths, kind="stable")
        captions, lengths, end = captions[order], lengths[order], lengths.cumsum()[order]
        steps, owners, step_sizes = packed_order(lengths + 1)
        places = (end - lengths)[owners] + steps  # [positions]: where each target lies in `tokens`
        given, following = tokens.take([places - 1, places], mode="clip")
        given[steps == 0] = BOS_ID
        following[places == end[owners]] = EOS_ID
        rows, ids, targets = send(np.stack([owners, given, following]), self._device)
        images = self._images_of(captions)
        return Batch(images, self.features_of(images), Words(rows, step_sizes, ids), targets)


def packed_order(lengths: NDArray[np.integer]) -> tuple[Rows, Rows, list[int]]:
    """Each position's step and caption, and `step_sizes`, for `lengths` that come longest first."""
    going = np.arange(lengths[0])[:, None] < lengths
    steps, captions = np.nonzero(going)
    return steps, captions, going.sum(axis=1).tolist()


def _all_features(store: Store, device: torch.device) -> Tensor:
    """A worker's one copy, which stays on the GPU until a trial needs another store's."""
    if (store, device) not in _features_on_gpu:
        _features_on_gpu.clear()  # First, so that the GPU never holds two.
        _features_on_gpu[store, device] = torch.tensor(store.features, device=device)
    return _features_on_gpu[store, device]

"""Batches of captions. On a CPU features are read from the mapped store; a GPU holds its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data.store import Features, Split, Store
from data.vocabulary import EDGE, Vocabulary
from models.packing import Words


@dataclass(frozen=True)
class Batch:
    images: NDArray[np.int64]
    """The store's row for each caption."""
    features: Tensor
    words: Words
    """The start token, then each caption's words."""
    targets: Tensor
    """Each caption's words, then the end token."""


def to_tensor(features: Features, device: torch.device) -> Tensor:
    return torch.tensor(features).to(device, torch.float32)


class CaptionBatches:
    """The captions of one split, in a vocabulary's token numbers."""

    def __init__(
        self, store: Store, split: Split, vocabulary: Vocabulary, device: torch.device
    ) -> None:
        tokens = store.tokens
        captions_per_image, lengths = np.diff(tokens.image_starts), np.diff(tokens.caption_starts)
        image_rows = np.repeat(np.arange(len(captions_per_image)), captions_per_image)
        in_split = np.isin(image_rows, store.rows(split))
        self._image_rows, self._lengths = image_rows[in_split], lengths[in_split]
        words = vocabulary.encode(tokens.words)[tokens.ids[np.repeat(in_split, lengths)]]
        # All captions in one array. A single EDGE ends one caption and starts the next.
        bounds = np.concatenate([[0], self._lengths.cumsum()])
        self._tokens = torch.tensor(
            np.insert(words, bounds, EDGE), dtype=torch.int32, device=device
        )
        self._starts = bounds + np.arange(len(bounds))
        self._store, self._device = store, device

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def keeps_features(self) -> bool:
        return self._device.type != "cpu"

    def keep_first(self, count: int) -> None:
        self._lengths = self._lengths[:count]

    def batches(self, size: int, shuffle: np.random.Generator | None = None) -> Iterator[Batch]:
        order = np.arange(len(self)) if shuffle is None else shuffle.permutation(len(self))
        for start in range(0, len(self), size):
            yield self._batch(order[start : start + size])

    def _batch(self, captions: NDArray[np.int64]) -> Batch:
        captions = captions[np.argsort(-self._lengths[captions], kind="stable")]
        lengths, images = self._lengths[captions], self._image_rows[captions]
        going = np.arange(lengths[0] + 1)[:, None] <= lengths
        steps, owners = np.nonzero(going)
        numbers = torch.from_numpy(
            np.concatenate([images, owners, self._starts[captions][owners] + steps])
        )
        if self._device.type == "cuda":  # From pinned memory, the host does not wait for the copy.
            numbers = numbers.pin_memory().to(self._device, non_blocking=True)
        image_rows, rows, positions = numbers.split([len(images), len(steps), len(steps)])
        if self.keeps_features:
            features = _all_features(self._store, self._device)[image_rows].float()
        else:
            features = to_tensor(self._store.features[images], self._device)
        words = Words(rows, going.sum(axis=1).tolist(), self._tokens[positions].long())
        return Batch(images, features, words, self._tokens[positions + 1].long())


@lru_cache(maxsize=1)
def _all_features(store: Store, device: torch.device) -> Tensor:
    """A worker's one copy, which stays on the GPU from one trial to the next."""
    return torch.tensor(store.features, device=device)

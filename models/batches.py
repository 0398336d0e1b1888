"""Batches of captions, cut from the mapped store as they are needed."""

from collections.abc import Iterator
from dataclasses import dataclass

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
        captions_per_image = np.diff(tokens.image_starts)
        image_rows = np.repeat(np.arange(len(captions_per_image)), captions_per_image)
        in_split = np.isin(image_rows, store.rows(split))
        self._image_rows = image_rows[in_split]
        self._starts = tokens.caption_starts[:-1][in_split]
        self._lengths = np.diff(tokens.caption_starts)[in_split]
        self._token_numbers = vocabulary.encode(tokens.words)
        self._store = store
        self._device = device

    def __len__(self) -> int:
        return len(self._lengths)

    def batches(self, size: int, shuffle: np.random.Generator | None = None) -> Iterator[Batch]:
        order = np.arange(len(self)) if shuffle is None else shuffle.permutation(len(self))
        for start in range(0, len(self), size):
            yield self._batch(order[start : start + size])

    def _batch(self, captions: NDArray[np.int64]) -> Batch:
        captions = captions[np.argsort(-self._lengths[captions], kind="stable")]
        lengths = self._lengths[captions]
        going = np.arange(lengths[0] + 1)[:, None] <= lengths
        steps, rows = np.nonzero(going)
        positions = self._starts[captions][rows] + steps
        inputs = self._tokens_at(positions - 1, is_word=steps > 0)
        words = Words(torch.tensor(rows, device=self._device), going.sum(axis=1).tolist(), inputs)
        images = self._image_rows[captions]
        return Batch(
            images,
            to_tensor(self._store.features[images], self._device),
            words,
            self._tokens_at(positions, is_word=steps < lengths[rows]),
        )

    def _tokens_at(self, positions: NDArray[np.int64], is_word: NDArray[np.bool_]) -> Tensor:
        tokens = np.full(len(positions), EDGE)
        tokens[is_word] = self._token_numbers[self._store.tokens.ids[positions[is_word]]]
        return torch.from_numpy(tokens).to(self._device)

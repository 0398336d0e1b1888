"""Captions of different lengths side by side, with no padding."""

from dataclasses import dataclass

import torch
from torch import Tensor

State = dict[str, Tensor]
"""What a network remembers about its captions. By default each tensor has a row per caption."""


@dataclass(frozen=True)
class Packing:
    """The layout of torch's packed sequences: all first steps, then all second steps, and so on.

    Captions are ordered longest first, so those still going at a step are always the first rows.
    """

    rows: Tensor
    """The caption that each position belongs to."""
    step_sizes: list[int]
    """How many captions are still going at each step."""

    @property
    def steps(self) -> Tensor:
        """The step that each position belongs to."""
        return (self.rows == 0).cumsum(0) - 1

    def spread(self, per_caption: Tensor) -> Tensor:
        """Repeat each caption's row at every one of its positions."""
        if len(self.step_sizes) == 1:
            return per_caption
        # Not plain indexing, whose backward pass is not deterministic across threads.
        return per_caption.index_select(0, self.rows)

    def last(self, per_position: Tensor) -> Tensor:
        """Pick each caption's row at its last step."""
        if len(self.step_sizes) == 1:
            return per_position
        positions: list[int] = []
        end = len(self.rows)
        for size in reversed(self.step_sizes):
            positions += range(end - size + len(positions), end)
            end -= size
        return per_position.index_select(0, self.rows.new_tensor(positions))


@dataclass(frozen=True)
class Words(Packing):
    """The words that a network is to read: whole captions in training, one each in decoding."""

    ids: Tensor

    @classmethod
    def one_each(cls, ids: Tensor) -> "Words":
        return cls(torch.arange(len(ids), device=ids.device), [len(ids)], ids)

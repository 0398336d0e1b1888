"""The rules that fit a space's `auto` entries to the data, the hardware and the time.

They count and never time anything, so a dry run and the search choose the same.
"""

import math
from bisect import bisect
from dataclasses import dataclass
from typing import Any

import torch

from data.bfloat16 import has_bfloat16
from data.prepare.catalog import PublicSet
from data.store.stores import UNLABELLED, Stores
from data.store.vocabulary import Vocabulary

_HIDDEN_SIZES = (64, 96, 128, 192, 256, 384, 512)
# Multiply-adds a second, on a usual core and on a usual GPU.
_CORE_SPEED, _GPU_SPEED = 3e10, 1e12


@dataclass(frozen=True)
class Compute:
    """What a search has: its `seconds`, and the `cpus` and `gpus` asked for each trial, if any."""

    seconds: float | None = None
    cpus: int | None = None
    gpus: float | None = None
    is_here: bool = True
    """Whether the trials run on this machine. Nothing is assumed of a cluster's nodes."""

    @property
    def has_gpu(self) -> bool:
        if self.gpus is None:
            return self.is_here and torch.cuda.device_count() > 0
        return self.gpus > 0


@dataclass(frozen=True)
class TrainingSet:
    """The sizes of a training split, and whether each of its stores has a grid, by label."""

    photos: int
    captions: int
    words: int
    vocabulary: int
    grids: dict[str, bool]

    @classmethod
    def of(cls, data: Stores | PublicSet) -> "TrainingSet":
        if isinstance(data, PublicSet):
            photos = data.photos_by_split[0]
            return cls(photos, 5 * photos, 55 * photos, data.vocabulary_size, {UNLABELLED: False})
        (store := data.first).require_training_split()
        words = int((lengths := store.caption_lengths("train")).sum())
        vocabulary = Vocabulary.size_at(store, _min_token_count(words))
        grids = {label: each.grid is not None for label, each in data.items()}
        return cls(len(store.rows("train")), len(lengths), words, vocabulary, grids)


def fitted_entries(data: TrainingSet, compute: Compute, judges_captions: bool) -> dict[str, Any]:
    """What `auto` stands for, by key. `judges_captions` is false if the objective is the loss."""
    # A small set needs smaller batches and more epochs to get enough steps.
    batch_size = min(max(16, 2 ** round(math.log2(math.sqrt(data.captions) / 3))), 128)
    epochs = min(max(2, round(7 * (30_000 / data.captions) ** 0.2)), 20)
    steps = math.ceil(data.captions / batch_size)

    # The largest model has words enough to learn from, and trains in half of the time.
    seconds = compute.seconds or math.inf
    widest = (256, 384, 512)[bisect((50_000, 1_000_000), data.words)]
    sizes = [size for size in _HIDDEN_SIZES if size <= widest]
    while len(sizes) > 3 and epochs * _epoch_seconds(data, sizes[-1], compute) > seconds / 2:
        sizes.pop()
    usual_size = min(256, sizes[-1])

    # The first rung costs a twentieth of the time, but has steps enough to be worth a validation.
    affordable = seconds / 20 / _epoch_seconds(data, usual_size, compute)
    first_rung = max(min(epochs / 3, 2000 / steps, affordable), min(1, 400 / steps))

    # The reward of a self-critical epoch is too noisy with few photos, or one reference for each.
    has_reward = judges_captions and data.photos >= 1000 and data.captions >= 2 * data.photos
    # A few such epochs gain no more than a beam does. So they get up to twice the likelihood
    # epochs, if all fit into half of the time, and are left out if not as many would.
    spare = min(2 * epochs, seconds / 2 / _epoch_seconds(data, usual_size, compute) - epochs)
    self_critical = int(spare) if has_reward and spare >= epochs else 0

    # Only large products gain from bfloat16. On a GPU, cuDNN's recurrence would not use it.
    may_gain = compute.is_here and not compute.has_gpu and usual_size >= 256 and batch_size >= 32
    return {
        "asha.min_epochs": power_of_two_below(first_rung),
        "parameters.architecture": _architectures(data.grids),
        "parameters.hidden_size": sizes[-3:],
        "parameters.learning_rate": {"low": 1.2e-3, "high": 1.2e-2, "log": True},
        "parameters.batch_size": [batch_size // 2, batch_size],
        "parameters.min_token_count": _min_token_count(data.words),
        "parameters.max_epochs": [round(epochs / 1.5), epochs, round(epochs * 1.5)],
        "parameters.warmup_epochs": power_of_two_below(min(0.5, 500 / steps)),
        "parameters.self_critical_epochs": [0, self_critical],
        "parameters.precision": "bfloat16" if may_gain and has_bfloat16("cpu") else "float32",
        "decoding.beam_width": [1, 5],
        "decoding.no_repeat_ngram": [0, 3],
        "start_with.hidden_size": usual_size,
        "start_with.batch_size": batch_size,
        "start_with.max_epochs": epochs,
        "start_with.self_critical_epochs": self_critical,
    }


def _min_token_count(words: int) -> int:
    return 1 + bisect((8_000, 100_000, 300_000, 3_000_000), words)


def _architectures(grids: dict[str, bool]) -> Any:
    """The recurrent decoders that did best, and attention on each store that has a grid."""
    each = {label: ["init_inject", "merge"] + ["attention"] * has for label, has in grids.items()}
    return {"by": "features"} | each if len(set(grids.values())) > 1 else next(iter(each.values()))


def _epoch_seconds(data: TrainingSet, size: int, compute: Compute) -> float:
    """Roughly, for a GRU. The backward pass costs twice the forward one."""
    for_a_word = 3 * size * (6 * size + data.vocabulary)
    speed = _GPU_SPEED if compute.has_gpu else _CORE_SPEED * math.sqrt(compute.cpus or 1)
    return (data.words + data.captions) * for_a_word / speed


def power_of_two_below(epochs: float) -> float:
    """Rounded down, so that rungs which double from it fall on the ends of epochs."""
    return 2.0 ** math.floor(math.log2(epochs))

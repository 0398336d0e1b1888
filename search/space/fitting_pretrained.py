"""What `auto` stands for on the store of a vision-language model.

Fine-tuning learns from far fewer photos than a decoder from scratch, but each photo costs it
hundreds of times as much. So it joins a search only if it can see enough of the photos in time.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from data.store.reader import Store
from data.store.stores import Stores
from search.clock import as_typed
from search.record.state import PRETRAINED
from search.space.fitting import Compute, power_of_two_below

log = logging.getLogger(__name__)

# Multiply-adds a second in a language model, on a usual core and on a usual GPU.
_CORE_SPEED, _GPU_SPEED = 3e10, 1e13
_TOKENS_OF_A_PROMPT, _TOKENS_PER_WORD = 30, 1.3
# Validating on a photo costs this share of training on it.
_VALIDATION_SHARE = 0.6
# The winner and the untrained model are scored on both held-out splits, for this many validations.
_FINAL_VALIDATIONS = 1.75
_SHARE_TO_PLAN, _SECONDS_WITH_NO_BUDGET = 0.9, 8 * 3600
# Unless it sees this many photos, and this share of them, it is left to decoders that see all.
_FEWEST_PHOTOS, _LEAST_SHARE = 64, 0.02
_PHOTOS_FOR_ONE_EPOCH = 2000
# With time for this many trainings, lengths and a beam are worth trying.
_TRAININGS_FOR_A_CHOICE = 4


@dataclass(frozen=True)
class _Work:
    """Roughly what fine-tuning on a store costs: an epoch, and a run's scoring with one trial."""

    photos: int
    epoch_seconds: float
    scoring_seconds: float

    @classmethod
    def on(cls, store: Store, compute: Compute) -> "_Work":
        encoder = store.manifest.encoder
        assert encoder.language_model
        assert encoder.grid
        train, val, test = (len(store.rows(split)) for split in ("train", "val", "test"))
        words = float(store.caption_lengths("train").sum()) / train
        tokens = encoder.grid.patches + _TOKENS_OF_A_PROMPT + _TOKENS_PER_WORD * words
        speed = _GPU_SPEED if compute.has_gpu else _CORE_SPEED * math.sqrt(compute.cpus or 1)
        # With frozen weights, the backward pass costs as much as the forward one.
        photo = 2 * encoder.language_model.parameters * tokens / speed
        scored = val + _FINAL_VALIDATIONS * (val + test)
        return cls(train, train * photo, scored * _VALIDATION_SHARE * photo)

    @property
    def fewest_epochs(self) -> float:
        return max(min(1, _FEWEST_PHOTOS / self.photos), _LEAST_SHARE)

    def epochs_within(self, seconds: float) -> float:
        return (_SHARE_TO_PLAN * seconds - self.scoring_seconds) / self.epoch_seconds

    @property
    def least_seconds(self) -> float:
        return (self.fewest_epochs * self.epoch_seconds + self.scoring_seconds) / _SHARE_TO_PLAN


def with_pretrained(
    entries: dict[str, Any], stores: Stores, compute: Compute, named: Sequence[str] | None
) -> dict[str, Any]:
    """The fitted `entries` of decoders from scratch, with those for `pretrained` where it is due.

    Args:
        named: The space's architectures, or None if they are to be fitted too.
    """
    seconds = compute.seconds or _SECONDS_WITH_NO_BUDGET
    works = _works_on(stores, compute)
    if named is None:
        works = {label: work for label, work in works.items() if work.least_seconds <= seconds}
    if not works or (named is not None and PRETRAINED not in named):
        return entries
    if named is None:
        each = _architectures_by_store(entries["parameters.architecture"], stores, works)
        is_alike = len(set(map(tuple, each.values()))) == 1
        entry = next(iter(each.values())) if is_alike else {"by": "features"} | each
        entries = entries | {"parameters.architecture": entry}
        named = list(dict.fromkeys(name for names in each.values() for name in names))
    dearest = max(works.values(), key=lambda work: work.epoch_seconds)
    return _joined(entries, _entries_for(dearest, seconds), named)


def note_time_needed(stores: Stores, compute: Compute) -> None:
    """For a search that goes without `pretrained`: say what time it lacks, if a store allows it."""
    if works := _works_on(stores, compute):
        log.info(
            "Fine-tuning the store's model would need about %s here, so only decoders from scratch "
            "are searched. Give a new run that time, or run spaces/pretrained.yaml.",
            as_typed(min(work.least_seconds for work in works.values())),
        )


def _works_on(stores: Stores, compute: Compute) -> dict[str, _Work]:
    able = (label for label in stores if stores[label].manifest.encoder.language_model)
    return {label: _Work.on(stores[label], compute) for label in able}


def _architectures_by_store(
    from_scratch: Any, stores: Stores, works: dict[str, _Work]
) -> dict[str, list[str]]:
    each = from_scratch if isinstance(from_scratch, dict) else dict.fromkeys(stores, from_scratch)
    return {label: each[label] + [PRETRAINED] * (label in works) for label in stores}


def _entries_for(work: _Work, seconds: float) -> dict[str, Any]:
    affordable = max(work.epochs_within(seconds), work.fewest_epochs)
    wanted = 2 if work.photos < _PHOTOS_FOR_ONE_EPOCH else 1
    length = power_of_two_below(min(wanted, affordable))
    has_choice = affordable >= _TRAININGS_FOR_A_CHOICE * length
    return {
        "asha.min_epochs": min(1, length) / 4,
        "parameters.learning_rate": {"low": 2e-4, "high": 1e-3, "log": True},
        "parameters.batch_size": 20,
        "parameters.max_epochs": [length / 2, length] if has_choice else length,
        "parameters.warmup_epochs": length / 16,
        "parameters.self_critical_epochs": 0,
        "parameters.precision": "bfloat16",
        "decoding.beam_width": [1, 3] if has_choice else 1,
        "decoding.no_repeat_ngram": 0,
    }


def _joined(theirs: dict[str, Any], ours: dict[str, Any], named: Sequence[str]) -> dict[str, Any]:
    """Each kind of model with its own parameters. The rungs and the decoding serve both."""
    if not (others := [name for name in named if name != PRETRAINED]):
        return theirs | ours
    by_architecture = {
        key: {"by": "architecture"} | dict.fromkeys(others, theirs[key]) | {PRETRAINED: entry}
        for key, entry in ours.items()
        if key.startswith("parameters.")
    }
    first_rung = min(theirs["asha.min_epochs"], ours["asha.min_epochs"])
    return theirs | ours | by_architecture | {"asha.min_epochs": first_rung}

"""Bringing models and checkpoints of earlier formats up to date as they are read.

Nothing here writes a file or needs torch. docs/formats.md says what each version holds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

MODEL_VERSION = 3

_RAW_HISTORY = TypeAdapter(list[dict[str, Any]])


@dataclass(frozen=True)
class CheckpointHeader:
    """What a checkpoint's metadata says, whichever version wrote it."""

    history: list[dict[str, Any]]
    owner: str | None
    """None if the checkpoint does not say which training it belongs to."""
    has_checksum: bool
    """Whether it must have one. If not, only the loss that its weights give can verify them."""


def migrate_model(description: dict[str, Any]) -> dict[str, Any]:
    """The content of a `model.json`, with `has_hashes`: whether its files must match `files`.

    Version 1 recorded no hashes. In any later version, a missing hash is damage.
    """
    has_hashes = description["format_version"] > 1 or bool(description.get("files"))
    return description | {"has_hashes": has_hashes}


def migrate_checkpoint(metadata: Mapping[str, str]) -> CheckpointHeader:
    """Read a checkpoint's metadata. If it is damaged, raises ValueError, KeyError or TypeError.

    Version 1 has a history and nothing else. Beside any other key, a missing checksum is damage.
    """
    history: list[dict[str, Any]] = []
    for epoch in _RAW_HISTORY.validate_json(metadata["history"]):
        history.append(migrate_epoch(epoch, history))
    return CheckpointHeader(history, metadata.get("owner"), metadata.keys() != {"history"})


def migrate_epoch(epoch: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """An epoch's record with `is_best`, given its training's migrated epochs before it.

    Version 1 has no such key, and always kept the epoch with the lowest validation loss.
    """
    if epoch.get("is_best") is not None:
        return epoch
    best = next((before for before in reversed(earlier) if before["is_best"]), None)
    return epoch | {"is_best": best is None or epoch["val_loss"] < best["val_loss"]}

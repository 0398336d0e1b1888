"""Whether a store's features are of the kind that a model was trained on."""

import logging
import re
from typing import Any

from data.catalog import open_data
from data.errors import InputError, first_few
from data.store import Encoder, Split, Store
from models.given_features import require_same_grid

log = logging.getLogger(__name__)

# These name the library's code or a place on disk, and change without changing the features.
_NOT_SETTINGS = ("_type", "_class", "_version", "_folder")


def open_fitting_store(
    data: str, split: Split, own: Encoder, *, needs_grid: bool, own_hash: str | None = None
) -> Store:
    """A store whose `split` the model can caption. `own_hash` is that of the one it trained on."""
    (store := open_data(data)).verify()
    if store.content_hash != own_hash:
        require_same_encoder(own, store.manifest.encoder, data)
        require_same_grid(own, store, needs_grid=needs_grid)
    if not len(store.rows(split)):
        raise InputError(f"{data} has only a test split. Leave out --split.")
    return store


def require_same_encoder(own: Encoder, other: Encoder, data: str) -> None:
    """Refuse `other`, the encoder of the store `data`, if it is known not to be `own`."""
    both_known = own.name and other.name
    if own.feature_size != other.feature_size or (
        both_known and _described(own) != _described(other)
    ):
        raise InputError(
            f"The model reads features from {_described(own)}, but {data} was made by "
            f"{_described(other)}. Prepare the store again with the model's --encoder."
        )
    if own.preprocessing and other.preprocessing:
        ours, theirs = _settings(own.preprocessing), _settings(other.preprocessing)
        remedy = f"Caption the photos themselves, or train the model again on {data}."
        # Stores that record no pooling have a first patch where later ones have the mean of all.
        if (ours.get("pooling") == "mean") != (theirs.get("pooling") == "mean"):
            raise InputError(
                f"The model's features and those of {data} were pooled differently from "
                f"{own.name}. {remedy}"
            )
        differing = [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
        if changes := [f"{name} {theirs[name]}, not {ours[name]}" for name in differing]:
            raise InputError(
                f"The photos of {data} had other preprocessing than the model's "
                f"({first_few(changes)}). {remedy}"
            )
    if own.is_averaged != other.is_averaged:
        _doubt_the_vectors(own, other, data)
    if not both_known:
        log.warning(
            "An encoder is unknown, so the model's and the store's are taken to be the same."
        )


def _doubt_the_vectors(own: Encoder, other: Encoder, data: str) -> None:
    """The patches' mean is a ResNet's own vector, but not SigLIP's or DINOv2's."""
    whose, pooled = ("the model", other) if own.is_averaged else (data, own)
    fact = f"The vectors of {whose} are the means of its patches, and the others are not"
    remedy = "Prepare the store as the model's own was."
    if (pooled.preprocessing or {}).get("pooling", "mean") != "mean":
        raise InputError(f"{fact}: {pooled.name} pools in another way. {remedy}")
    log.warning("%s known to be. If they differ, the captions are wrong. %s", fact, remedy)


def _described(encoder: Encoder) -> str:
    weights = f", weights {encoder.weights['sha256'][:12]}" if encoder.weights else ""
    name = re.sub("^timm[/:]", "", encoder.name or "an unknown encoder")
    return f"{name} ({encoder.feature_size} features{weights})"


def _settings(recorded: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _settings(value) if isinstance(value, dict) else value
        for name, value in recorded.items()
        if value is not None and not name.endswith(_NOT_SETTINGS)
    }

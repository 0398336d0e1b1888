"""Checking that a store's features come from the encoder that a model was trained on."""

import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from data.errors import InputError, first_few
from data.store.encoder import Encoder
from data.store.reader import Store

# These name the library's code or where the weights are from, which changes no feature.
_NOT_SETTINGS = ("_type", "_class", "_version", "_folder", "_weights", "recipe")

# With fewer numbers, one encoder's mean vectors may correlate no more than two encoders' do.
_LEAST_NUMBERS = 128
# The correlation that is needed, in standard errors of one that arises by chance.
_LEAST_STANDARD_ERRORS = 2
# A mean vector says nothing unless it stands this far out of the noise of its sample.
_LEAST_SIGNAL_TO_NOISE = 4


def require_same_encoder(trained: Encoder, other: Encoder, data: str) -> None:
    """Refuse `other`, the encoder of the store `data`, if it is known to differ from `trained`."""
    if trained.feature_size != other.feature_size or _has_other_weights(trained, other):
        ours, theirs = _described(trained), _described(other)
        raise InputError(
            f"The model reads features from {ours}, but {data} was made by "
            f"{'other weights of it' if theirs == ours else theirs}. {_how_to_prepare(trained)}"
        )
    if trained.preprocessing and other.preprocessing:
        _require_same_preprocessing(trained, other, data)
    if trained.is_averaged != other.is_averaged:
        _require_pooling_by_mean(trained, other, data)


def require_familiar_features(trained: Encoder, store: Store, data: str) -> None:
    """Refuse features of an unknown encoder that have nothing in common with the training's.

    Each encoder uses some of its numbers more than others, whatever the photos show. So the mean
    vectors of two sets of photos correlate under one encoder, and do not under two.
    """
    both_known = trained.preprocessing and store.manifest.encoder.preprocessing
    ours = np.array(trained.feature_mean or [])
    if both_known or len(ours) < _LEAST_NUMBERS:
        return
    features = store.features[:, : len(ours)]
    theirs = features.mean(axis=0, dtype=np.float64)
    noise = features.var(axis=0, dtype=np.float64).mean() / len(features)
    if min(ours.var(), theirs.var()) <= _LEAST_SIGNAL_TO_NOISE * noise:
        return
    if np.corrcoef(ours, theirs)[0, 1] < _LEAST_STANDARD_ERRORS / np.sqrt(len(ours)):
        raise InputError(
            f"The features of {data} are unlike those that the model was trained on, as those of "
            f"another encoder are. {_how_to_prepare(trained)} If they do come from it, "
            "`caption --features FILE` takes them as they are."
        )


def _has_other_weights(trained: Encoder, other: Encoder) -> bool:
    """Go by the best evidence that both records have: probes, checksums, or else names."""
    has_other_name = _plain_name(trained) != _plain_name(other)
    if trained.probe and other.probe:
        difference = trained.probe.difference_from(other.probe)
        return difference == "weights" or (difference is not None and has_other_name)
    if not (trained.name and other.name):
        return False
    ours, theirs = _digests(trained), _digests(other)
    if trained.local_folder and other.local_folder:
        return not (ours <= theirs or theirs <= ours)
    if trained.weights or other.weights:
        return has_other_name or ours != theirs
    return has_other_name


def _require_same_preprocessing(trained: Encoder, other: Encoder, data: str) -> None:
    ours, theirs = _settings(trained.preprocessing or {}), _settings(other.preprocessing or {})
    remedy = f"Caption the photos themselves, or train the model again on {data}."
    # Stores that record no pooling have a first patch where later ones have the mean of all.
    if (ours.get("pooling") == "mean") != (theirs.get("pooling") == "mean"):
        raise InputError(
            f"The model's features and those of {data} were pooled differently from "
            f"{trained.name}. {remedy}"
        )
    differing = [name for name in ours if theirs.get(name, ours[name]) != ours[name]]
    changes = first_few(f"{name} {theirs[name]}, not {ours[name]}" for name in differing)
    if changes or (trained.probe and other.probe and trained.probe.difference_from(other.probe)):
        raise InputError(
            f"The photos of {data} had other preprocessing than the model's "
            f"({changes or 'one photo gave other pixels'}). {remedy}"
        )


def _require_pooling_by_mean(trained: Encoder, other: Encoder, data: str) -> None:
    """Where only one side's vectors are made by averaging patches, the other must be their like.

    That mean is a ResNet's own vector, but not SigLIP's or DINOv2's.
    """
    whose, pooled = ("the model", other) if trained.is_averaged else (data, trained)
    pooling = (pooled.preprocessing or {}).get("pooling")
    if pooling == "mean" or (pooled.probe and pooled.probe.pools_by_mean):
        return
    doubt = f": {pooled.name} pools in another way" if pooling or pooled.probe else " known to be"
    raise InputError(
        f"The vectors of {whose} are the means of its patches, and the others are not{doubt}. "
        "Prepare the store as the model's own was."
    )


def _how_to_prepare(trained: Encoder) -> str:
    if not (trained.pinned_name and trained.preprocessing):
        return "Prepare the store again, with features from the model's --encoder."
    if trained.local_folder and trained.language_model:
        return f"Prepare the store again with the model's folder {trained.name} as --encoder."
    if trained.local_folder:
        return "Prepare the store again with the model's own: --encoder MODEL/encoder."
    flags = shlex.join(["--encoder", trained.pinned_name])
    if trained.weights:
        flags += f" --weights MODEL/encoder{Path(trained.weights['path']).suffix}"
    return f"Prepare the store again with {flags}."


def _described(encoder: Encoder) -> str:
    details = [f"{encoder.feature_size} features"]
    details += [f"weights {digest[:12]}" for digest in sorted(_digests(encoder))[:1]]
    details += [f"revision {encoder.revision[:12]}"] if encoder.revision else []
    return f"{_plain_name(encoder)} ({', '.join(details)})"


def _plain_name(encoder: Encoder) -> str:
    """The name without a prefix or a revision that is optional, and a folder's last name."""
    name = re.sub("^timm[/:]|@[^/]*$", "", encoder.name or "an unknown encoder")
    return re.sub(r"^[./~].*/(?=.)|^/", "./", name).rstrip("/")


def _digests(encoder: Encoder) -> set[str]:
    """The SHA-256 of each file of the encoder's local weights."""
    if encoder.weights:
        return {encoder.weights["sha256"]}
    return set(encoder.local_weights)


def _settings(recorded: dict[str, Any]) -> dict[str, Any]:
    """The entries of a recorded preprocessing that affect the features."""
    return {
        name: _settings(value) if isinstance(value, dict) else value
        for name, value in recorded.items()
        if value is not None and not name.endswith(_NOT_SETTINGS)
    }

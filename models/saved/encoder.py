"""Encoding new photos as those of a model's store were."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from data.bfloat16 import has_bfloat16
from data.errors import InputError
from data.prepare import demo, demo_encoder
from data.prepare.demo_encoder import encode_patches
from data.store.encoder import Encoder
from data.store.grid import Grid, mean_of
from data.store.reader import Features
from models.saved.encoder_files import find_encoder_weights, local_path

if TYPE_CHECKING:
    from data.encoders import PhotoEncoder
    from data.encoders.image_tokens import TokenEncoder

Encode = Callable[[list[Image.Image]], tuple[Features, Grid | None]]

_GIVE_FEATURES = "Give it features instead: `--features FILE`, or `caption_features` in Python."


def load_encoder(folder: Path, recorded: Encoder, device_type: str, *, needs_grid: bool) -> Encode:
    """A function that encodes photos as the `recorded` encoder of the model in `folder` did."""
    if recorded.name is None:
        raise InputError(
            f"The encoder of {folder} is unknown, since its store was made from features "
            f"with no --encoder. So it cannot read photos. {_GIVE_FEATURES}"
        )
    is_pooled = (needs_grid or recorded.is_averaged) and not recorded.language_model
    side = _side_of(recorded, folder) if is_pooled else None
    if recorded.name == demo.DEMO:
        return lambda pictures: (
            np.stack([demo_encoder.encode(picture) for picture in pictures]),
            Grid(np.stack([encode_patches(p, side) for p in pictures])) if side else None,
        )
    if recorded.preprocessing is None:
        raise InputError(
            f"{folder} was trained on features that were made elsewhere, and the name "
            f"{recorded.name} does not say with which weights and preprocessing. So it cannot read "
            f"photos. {_GIVE_FEATURES} Or train it on a store that was prepared with --images as "
            "well as --features and --encoder, with which captune checks that it gets the same."
        )
    try:
        encoder = load_as_recorded(folder, recorded, device_type, side)
    except (InputError, TypeError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"The model's encoder cannot be used: {error} {_GIVE_FEATURES}") from error
    _require_same_widths(recorded, encoder.record)

    def encode(pictures: list[Image.Image]) -> tuple[Features, Grid | None]:
        features, patches = encoder.encode_with_grid(list(map(encoder.transform, pictures)))
        if patches is None:
            return features, None
        if recorded.is_averaged:
            features = np.stack([*map(mean_of, patches)])
        return features, Grid(patches)

    return encode


def load_as_recorded(
    folder: Path, recorded: Encoder, device_type: str, side: int | None
) -> "PhotoEncoder | TokenEncoder":
    """Load the recorded revision or local weights, and refuse them if they answer differently."""
    found = find_encoder_weights(folder, recorded)
    if (path := local_path(recorded)) and not found:
        raise InputError(f"Its weights, {path}, are missing or have changed. Put them back.")
    from data.encoders import PhotoEncoder  # timm takes seconds to import.
    from data.encoders.image_tokens import TokenEncoder

    kind = TokenEncoder if recorded.language_model else PhotoEncoder
    preprocessing, weights = dict(recorded.preprocessing or {}), found if recorded.weights else None
    name = str(recorded.pinned_name)
    if found and recorded.local_folder:
        name = preprocessing["local_folder"] = str(found.absolute())
    # Both precisions give much the same features, so emulating bfloat16 is not worth the wait.
    precision = recorded.precision if has_bfloat16(device_type) else "float32"
    remedy = "Use the files and the library versions that it was trained with, or train it again."
    try:
        encoder = kind(name, weights, preprocessing, precision, side)
    except InputError:
        if not (recorded.revision and recorded.probe):
            raise
        # A mirror or an offline cache may have only a later commit, often with the same weights.
        encoder = kind(str(recorded.name), weights, preprocessing, precision, side)
        remedy = f"Revision {recorded.revision} could not be fetched: get it, or train it again."
    now = encoder.record.probe
    if recorded.probe and now and (changed := recorded.probe.difference_from(now)):
        raise InputError(
            f"{recorded.name} has changed, and has other {changed} than the model was trained "
            f"with. {remedy}"
        )
    return encoder


def _side_of(recorded: Encoder, folder: Path) -> int:
    """The side of the square grid that the model was trained on."""
    grid = recorded.grid
    if not (grid and grid.columns and grid.columns**2 == grid.patches):
        raise InputError(
            f"{folder} was trained on {grid}, which are not known to be a square map such as "
            f"{recorded.name} gives. So it cannot read photos. {_GIVE_FEATURES}"
        )
    return grid.columns


def _require_same_widths(recorded: Encoder, now: Encoder) -> None:
    widths = [] if recorded.is_averaged else [(recorded.feature_size, now.feature_size)]
    widths += [(recorded.grid.width, now.grid.width)] if recorded.grid and now.grid else []
    for then, given in widths:
        if then != given:
            raise InputError(
                f"The model was trained on {then:,} features, but {now.name} gives {given:,}. "
                f"So it cannot read photos. {_GIVE_FEATURES}"
            )

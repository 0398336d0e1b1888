"""Encoding new photos as those of a model's store were."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from data.bfloat16 import has_bfloat16
from data.errors import InputError
from data.prepare import demo
from data.store.encoder import Encoder
from data.store.grid import Grid, mean_of
from data.store.reader import Features
from models.saved.folder import find_encoder_weights

log = logging.getLogger(__name__)

Encode = Callable[[list[Image.Image]], tuple[Features, Grid | None]]

_GIVE_FEATURES = "Give it features instead: `--features FILE`, or `caption_features` in Python."


def load_encoder(folder: Path, recorded: Encoder, device_type: str, *, needs_grid: bool) -> Encode:
    """A function that encodes photos as the `recorded` encoder of the model in `folder` did."""
    if recorded.name is None:
        raise InputError(
            f"The encoder of {folder} is unknown, since its store was made from features "
            f"with no --encoder. So it cannot read photos. {_GIVE_FEATURES}"
        )
    side = _side_of(recorded, folder) if needs_grid or recorded.is_averaged else None
    if recorded.name == demo.DEMO:
        return lambda pictures: (
            np.stack([demo.encode(picture) for picture in pictures]),
            Grid(np.stack([demo.encode_patches(p, side) for p in pictures])) if side else None,
        )
    weights = find_encoder_weights(folder, recorded)
    if recorded.weights and not weights:
        raise InputError(
            f"The encoder's weights, {recorded.weights['path']}, are missing or have changed. "
            f"Put that file back. {_GIVE_FEATURES}"
        )
    from data.encoders import PhotoEncoder  # timm takes seconds to import.

    # Both precisions give much the same features, so emulating bfloat16 is not worth the wait.
    precision = recorded.precision if has_bfloat16(device_type) else "float32"
    try:
        encoder = PhotoEncoder(recorded.name, weights, recorded.preprocessing, precision, side)
    except (InputError, TypeError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"The model's encoder cannot be used: {error} {_GIVE_FEATURES}") from error
    _require_same_widths(recorded, encoder.record)
    if recorded.preprocessing is None:
        log.warning(
            "The training features were made elsewhere, so photos get the usual "
            "preprocessing of %s, which may differ from theirs.",
            recorded.name,
        )

    def encode(pictures: list[Image.Image]) -> tuple[Features, Grid | None]:
        features, patches = encoder.encode_with_grid(list(map(encoder.transform, pictures)))
        if patches is None:
            return features, None
        if recorded.is_averaged:
            features = np.stack([*map(mean_of, patches)])
        return features, Grid(patches)

    return encode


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

"""Trying an encoder on made-up photos, before hours go into features that are of no use."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from torch import Tensor

from data.errors import InputError
from data.store import Features

# Two photos must differ by more than rounding, as a share of their features' size.
_LEAST_CONTRAST = 1e-5
# One photo may differ from itself by this share of what sets two photos apart.
_MOST_NOISE = 0.01
_REMEDY = "Check its weights, or choose another --encoder."


def made_up_photos() -> list[Image.Image]:
    """A wide one of dark blocks, and a tall one of bright speckles."""
    rng = np.random.default_rng(0)
    blocks, speckles = rng.integers(0, 160, (3, 4, 3)), rng.integers(96, 256, (64, 48, 3))
    return [
        Image.fromarray(pixels.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
        for pixels, size in ((blocks, (320, 240)), (speckles, (240, 320)))
    ]


def probe(
    name: str,
    transform: Callable[[Image.Image], Tensor],
    encode: Callable[[list[Tensor]], Features],
) -> Features:
    """One photo's features, if they are the same each time, and not another photo's."""
    wide, tall = made_up_photos()
    inputs = [transform(photo) for photo in (wide, wide, tall)]
    if inputs[0].shape != inputs[2].shape:
        raise InputError(
            f"{name} keeps each photo's proportions, where captune needs inputs of one size. "
            "Choose another --encoder."
        )
    features = np.concatenate([encode([photo]) for photo in inputs], dtype=np.float64)
    if not np.isfinite(features).all():
        raise InputError(f"{name} gives NaN features. {_REMEDY}")
    first, again, other = features
    size, noise, contrast = map(np.linalg.norm, (first, again - first, other - first))
    if noise > _MOST_NOISE * contrast:
        raise InputError(f"{name} gives one photo different features each time. {_REMEDY}")
    if contrast <= _LEAST_CONTRAST * size:
        raise InputError(f"{name} gives different photos the same features. {_REMEDY}")
    vector: Features = first
    return vector

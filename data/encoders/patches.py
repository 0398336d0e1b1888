"""From an encoder's last hidden state to a map, and which part of the photo that map covers."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image
from torch import Tensor

from data.grid import View

# A class token and a distillation token, which not every model declares.
_MOST_UNDECLARED_TOKENS = 2
_SIDE = 800
_TOLERANCE = 0.04


def as_map(states: Tensor | None, pixels: Tensor, extra_tokens: int) -> Tensor | None:
    """[photos, width, rows, columns], or None if the states are no map of `pixels`."""
    height, width = pixels.shape[2:]
    if states is None or states.dim() not in (3, 4):
        return None
    if states.dim() == 4:
        # The two axes that have the input's proportions are the map's.
        _, a, b, c = states.shape
        is_channels_last = abs(a / b - height / width) < abs(b / c - height / width)
        return states.permute(0, 3, 1, 2) if is_channels_last else states
    tokens = max(0, states.shape[1] - extra_tokens)
    rows = math.isqrt(tokens * height // width)
    columns = round(rows * width / height)
    if rows < 2 or not 0 <= tokens - rows * columns <= _MOST_UNDECLARED_TOKENS:
        return None
    return states[:, -rows * columns :].reshape(len(states), rows, columns, -1).permute(0, 3, 1, 2)


def measure_view(transform: Callable[[Image.Image], Tensor]) -> View | None:
    """Each library, and each processor, has its own settings for cropping. So this tries it."""
    square, wide = _shares_seen(transform, _SIDE), _shares_seen(transform, 2 * _SIDE)
    if square is None or wide is None:
        return None
    for fit in ("squeeze", "crop", "pad"):
        view = View(fit=fit, width=round(square[0], 3), height=round(square[1], 3))
        if np.allclose(view.shares_of(2 * _SIDE, _SIDE), wide, rtol=_TOLERANCE):
            return view
    return None


def _shares_seen(
    transform: Callable[[Image.Image], Tensor], width: int
) -> tuple[float, float] | None:
    """From the size at which a white square in the photo's middle arrives, if it stays there."""
    photo, side = Image.new("RGB", (width, _SIDE)), _SIDE // 2
    black = transform(photo)
    photo.paste("white", ((width - side) // 2, side // 2, (width + side) // 2, side // 2 + side))
    square = (transform(photo) - black).mean(0).numpy()
    shares = []
    for profile, length in ((square.sum(0), width), (square.sum(1), _SIDE)):
        centre = np.average(np.linspace(0, 1, len(profile)), weights=profile)
        if abs(centre - 0.5) > _TOLERANCE:
            return None
        arrived = profile.sum() / profile[len(profile) // 2]
        shares.append(float(len(profile) / arrived * side / length))
    return shares[0], shares[1]

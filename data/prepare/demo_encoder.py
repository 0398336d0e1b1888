"""The demo set's encoder, which has no weights, and needs only numpy and Pillow."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 96
_CONTRAST = 60  # Each colour differs from each background by more than this in some channel.


def encode(picture: Image.Image) -> NDArray[np.float32]:
    """A picture's features: the shape's place, outline, size and colours."""
    pixels, figure = _pixels_and_figure(picture)
    mask = Image.fromarray(figure.astype(np.float32))
    rows, columns = np.nonzero(figure)
    outline = mask.crop((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))
    parts = [
        _unit(np.asarray(mask.resize((3, 3), Image.Resampling.BOX))),
        _unit(np.asarray(outline.resize((6, 6), Image.Resampling.BOX)) - 0.7),
        np.array([2 * outline.width / SIDE - 0.55]) * 4,
        _colour_histogram(pixels[figure]),
        _colour_histogram(pixels[~figure]),
    ]
    return np.concatenate(parts, dtype=np.float32)


def encode_patches(picture: Image.Image, side: int) -> NDArray[np.float16]:
    """[side * side, width]: each patch's place, its colour, and the picture's features.

    The features are scaled by how much of the shape the patch shows.
    """
    pixels, figure = _pixels_and_figure(picture)
    size, box = (side, side), Image.Resampling.BOX
    shown = np.asarray(Image.fromarray(figure.astype(np.float32)).resize(size, box)).reshape(-1, 1)
    colours = np.asarray(Image.fromarray(pixels).resize(size, box)).reshape(-1, 3) / 255
    places = (np.indices(size).reshape(2, -1).T + 0.5) * 2 / side - 1
    return np.hstack([places, colours, shown / shown.max() * encode(picture)], dtype=np.float16)


def _pixels_and_figure(picture: Image.Image) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """The pixels [side, side, 3], and a mask [side, side] of those that are not background."""
    pixels = np.asarray(picture.resize((SIDE, SIDE)))
    figure = np.abs(pixels - pixels[0, 0].astype(int)).max(axis=2) > _CONTRAST
    if not figure.any():
        figure[SIDE // 2, SIDE // 2] = True
    return pixels, figure


def _unit(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return values.ravel() / np.linalg.norm(values)


def _colour_histogram(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The share of pixels in each cell of a 3 by 3 by 3 colour cube."""
    cells = (pixels // 86) @ np.array([9, 3, 1])
    return np.bincount(cells, minlength=27) / len(cells)

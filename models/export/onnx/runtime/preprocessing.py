"""Resizing and cropping a photo, to the very pixels that the encoder's own library gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
Fit = Literal["stretch", "shortest_edge", "cover", "contain"]
Arithmetic = Literal["torch_uint8", "torch_float", "pillow"]

_MOST_BITS = 22


def _cubic(x: Array) -> Array:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, _cubic),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}
"""The radius of each of torch's filters, and its weight at a distance within that."""


@dataclass(frozen=True)
class Preprocessing:
    """A resize, and then a crop about the centre. Sizes are [width, height]."""

    resize: list[int]
    fit: Fit
    """`stretch` gives just that size, and the others keep the photo's proportions."""
    interpolation: str
    arithmetic: Arithmetic
    """Whose resampling it is. They round differently, which is enough to change some captions."""
    crop: list[int]
    rounds_down: bool = False
    """Whether a crop that starts at half a pixel goes down, and not to the even one."""
    fill: list[int] | int = 0
    """The colour around a photo that is smaller than the crop."""

    def __call__(self, picture: Image.Image) -> NDArray[np.float32]:
        """[height, width, 3]: red, green and blue, from 0 to 255."""
        pixels = self._resized(picture, self._size_for(*picture.size))
        (rows, to_rows), (columns, to_columns) = map(self._centred, pixels.shape, self.crop[::-1])
        canvas = np.full((*self.crop[::-1], 3), self.fill, np.float32)
        canvas[to_rows, to_columns] = pixels[rows, columns]
        return canvas

    def _size_for(self, width: int, height: int) -> tuple[int, int]:
        if self.fit == "stretch":
            return self.resize[0], self.resize[1]
        if self.fit == "shortest_edge":
            edge, shortest = self.resize[0], min(width, height)
            return edge * width // shortest, edge * height // shortest
        ratios = width / self.resize[0], height / self.resize[1]
        ratio = min(ratios) if self.fit == "cover" else max(ratios)
        return round(width / ratio), round(height / ratio)

    def _resized(self, picture: Image.Image, size: tuple[int, int]) -> Array:
        if self.arithmetic == "pillow":
            return np.asarray(picture.resize(size, Image.Resampling[self.interpolation.upper()]))
        columns = self._resampled(np.asarray(picture.transpose(Image.Transpose.TRANSPOSE)), size[0])
        return self._resampled(np.ascontiguousarray(columns.swapaxes(0, 1)), size[1])

    def _resampled(self, lines: Array, count: int) -> Array:
        """The first axis resampled to `count` lines, as by torch's antialiased `interpolate`."""
        if self.interpolation == "nearest":  # Rounding in 32 bits decides between two as near.
            centres = (np.arange(count) + 0.5) * np.float32(len(lines) / count)
            return lines.take(centres.astype(np.float32).astype(int), axis=0)
        (radius, kernel), scale = KERNELS[self.interpolation], len(lines) / count
        stretch, windows = max(scale, 1), []
        for centre in scale * (np.arange(count) + 0.5):
            first = max(int(centre - radius * stretch + 0.5), 0)
            end = min(int(centre + radius * stretch + 0.5), len(lines))
            distances = abs(np.arange(first, end) - centre + 0.5) / stretch
            weights = kernel(distances.clip(max=radius))
            windows.append((weights / weights.sum(), lines[first:end]))
        if self.arithmetic == "torch_float":
            return np.stack([np.tensordot(weights, window, 1) for weights, window in windows])
        # For bytes, torch rounds the weights to the finest fixed point that fits an int16.
        largest = max(weights.max() for weights, _ in windows)
        bits = next((b for b in range(_MOST_BITS) if largest * 2 ** (b + 1) + 0.5 >= 2**15), None)
        one = 2 ** (_MOST_BITS if bits is None else bits)
        sums = [np.tensordot(np.trunc(w * one + np.sign(w) / 2), seen, 1) for w, seen in windows]
        rounded: Array = np.floor(np.stack(sums) / one + 0.5)
        return rounded.clip(0, 255).astype(np.uint8)

    def _centred(self, length: int, wanted: int) -> tuple[slice, slice]:
        """Along one axis, the part of the photo that is kept, and its place in the crop."""
        if length < wanted:
            return slice(None), slice(start := (wanted - length) // 2, start + length)
        start = (length - wanted) // 2 if self.rounds_down else round((length - wanted) / 2)
        return slice(start, start + wanted), slice(None)

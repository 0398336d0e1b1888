"""Patches that were computed elsewhere: a map, a list of patches, or regions of varying number."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.errors import InputError
from data.features.patches import average_pool, without_padding
from data.features.vectors import FeatureFile, Shape, without_ones
from data.store.grid import GridShape, Patches, in_float16, mean_of, require_side
from data.store.reader import Features

# An axis this many times as long as the others holds channels, and not rows or columns.
_FAR_LONGER = 4
_MOST_EXTRA_TOKENS = 5
_FAR_MORE_VARIED = 8
_SAMPLE = 16


class GivenGrid:
    """The patch features in a user's file, read one photo at a time.

    `rows` maps each wanted row of the file to its row in the result. With `side`, each photo's
    patches are taken for a map and pooled to that many rows and columns.
    """

    def __init__(self, file: FeatureFile, rows: Mapping[int, int], side: int | None = None) -> None:
        self._file, self._rows, self._side = file, rows, side
        given = {without_ones(file.shape_of(row)): row for row in rows}
        self._example = max(given, key=len)
        self._channels_first = _is_channels_first(self._example)
        shapes = {self._layout(shape, row): row for shape, row in given.items()}
        (first, first_row), *_ = shapes.items()
        for shape, row in shapes.items():
            if shape[-1] != first[-1]:
                raise InputError(
                    f"{file.label}: the patches of {file.names[row]} have {shape[-1]:,} features, "
                    f"but those of {file.names[first_row]} have {first[-1]:,}. Compute all with "
                    "one encoder, and put the features on the last axis."
                )
        most = max(math.prod(shape[:-1]) for shape in shapes)
        columns = first[1] if len(shapes) == 1 and len(first) == 3 else None
        self.shape = GridShape(
            patches=side**2 if side else most, width=first[-1], columns=side or columns
        )
        self._padded, self._is_ragged = 0, len(shapes) > 1

    def require_clear_axes(self) -> None:
        """Refuse a shape whose features could well be on the first axis, and not on the last."""
        shape = self._example
        if self._is_ragged or self._file.counts is not None or not _is_ambiguous(shape):
            return
        sample = [given.squeeze() for _, given in islice(self._file.read(self._rows), _SAMPLE)]
        axis = _axis_of_features(np.array(sample, np.float64).mean(axis=0))
        if axis == len(shape) - 1 or (axis is None and _looks_like_tokens(shape)):
            return
        raise InputError(
            f"{self._file.label} has the shape {shape} for each photo, and it is unclear which "
            "axis holds the features. If they come first, as in torch, save it again after "
            f"numpy.moveaxis(features, {-len(shape)}, -1). If they are last, save it as [photos, "
            "patches, width] in an .npz, beside an array num_patches with each photo's count."
        )

    def scan(self, vectors: Features | None) -> Features:
        """Check every photo's patches and complete `shape`.

        Returns the pooled features [photos, width]: `vectors` if given, or else the patches' means.
        """
        means = np.empty((len(self._rows), self.shape.width), np.float32)
        fewest = self.shape.patches
        for row, patches in self.by_row():
            means[row], fewest = mean_of(patches), min(fewest, len(patches))
        found = {"varies": fewest < self.shape.patches, "is_averaged": vectors is None}
        self.shape = self.shape.model_copy(update=found)
        return means if vectors is None else vectors

    def by_row(self) -> Iterator[tuple[int, Patches]]:
        """Yield each photo's row in the result and its patches, [patches, width]."""
        self._padded = 0
        for row, given in self._file.read(self._rows):
            name = self._label(row)
            patches = self._real_patches(given, row)
            if not np.isfinite(patches).all():
                raise InputError(
                    f"The patches of {name} hold NaN or infinite features. "
                    "Compute those again, or leave them out."
                )
            yield self._rows[row], in_float16(patches, name, "Scale them into that range.")

    def __str__(self) -> str:
        """How the file was read, in words for the user. It is complete only after `scan`."""
        order = "channels first" if self._channels_first else "features last"
        parts = [f"{self.shape}, from {list(self._example)} with the {order}"]
        if self._file.counts is not None:
            parts.append(f"counted by the array {self._file.counts_from}")
        elif self._padded:
            parts.append(f"the rows of zeros that end {self._padded:,} photos' are padding")
        if self.shape.is_averaged:
            parts.append("the vector is their mean")
        return "; ".join(parts)

    def _label(self, row: int) -> str:
        return f"{self._file.names[row]} in {self._file.label}"

    def _layout(self, given: Shape, row: int) -> Shape:
        """Check one photo's shape, and return it as [rows, columns, width] or [patches, width]."""
        whose = self._label(row)
        if len(given) > 3 or 0 in given:
            raise InputError(
                f"The features of {whose} have the shape {given}. Give at least one patch for each "
                "photo, as [patches, width] or [height, width, channels], or leave it out."
            )
        shape: Shape
        if len(given) == 3:
            shape = (*given[1:], given[0]) if self._channels_first else given
        else:
            shape = (math.prod(given[:-1]), *(given[-1:] or (1,)))
        if self._side is None:
            return shape
        if len(shape) == 2:
            if (side := math.isqrt(shape[0])) ** 2 != shape[0] or self._file.counts is not None:
                raise InputError(
                    f"The {shape[0]:,} patches of {whose} are no square map, so --grid cannot "
                    "shrink them. Leave out --grid to keep them as they are."
                    + advice_on_extra_tokens(shape[0])
                )
            shape = (side, side, shape[1])
        require_side(self._side, shape[0], shape[1], whose)
        return shape

    def _real_patches(self, given: NDArray[Any], row: int) -> NDArray[Any]:
        """One photo's array as [patches, width], without padding, and pooled if that was asked."""
        given = given.squeeze()
        shape = self._layout(given.shape, row)
        if given.ndim == 3 and self._channels_first:
            given = given.transpose(1, 2, 0)
        if self._side:
            if given.ndim == 2 and len(without_padding(given)) < len(given):
                raise InputError(
                    f"The patches of {self._label(row)} end in rows of zeros, so they are padded "
                    "regions, and no map that can be shrunk. Leave out --grid to keep them as they "
                    "are, or give a map as [height, width, channels]."
                )
            return average_pool(given.reshape(shape), self._side)
        patches = given.reshape(-1, shape[-1])
        if len(shape) == 3:
            return patches
        if self._file.counts is None:
            real = without_padding(patches)
            self._padded += len(real) < len(patches)
            return real
        if not 1 <= (count := self._file.counts[row]) <= len(patches):
            raise InputError(
                f"{self._file.label}: {self._file.counts_from} gives {self._file.names[row]} "
                f"{count} regions, where 1 to {len(patches)} are possible. Mend it, or leave that "
                "photo out."
            )
        return patches[:count]


def find_grid(
    file: FeatureFile, rows: Mapping[int, int], side: int | None = None
) -> GivenGrid | None:
    """The file's patches, whether beside its vectors or in their place, or None if it has none."""
    holder = file.grid_beside() or file
    if file.patches or any(len(without_ones(holder.shape_of(row))) > 1 for row in rows):
        return GivenGrid(holder, rows, side)
    if side:
        raise InputError(
            f"{file.label} has one vector for each photo, of which --grid can make no patches. "
            "Give features of shape [photos, patches, width], or the photos and no --features."
        )
    return None


def advice_on_extra_tokens(patches: int) -> str:
    """Advice to drop class and register tokens, if `patches` is a square plus a few; or else ""."""
    extra = patches - math.isqrt(patches) ** 2
    if not 1 <= extra <= _MOST_EXTRA_TOKENS:
        return ""
    return f" If {extra} of them are class or register tokens, which are no patches, drop those."


def _is_channels_first(shape: Shape) -> bool:
    """Whether a shape is [channels, rows, columns], as torch has it.

    Channels outnumber a map's rows and columns, which are usually equal in number.
    """
    if len(shape) != 3:
        return False
    first, middle, last = shape
    return first > last and (middle == last or first >= _FAR_LONGER * max(middle, last))


def _is_ambiguous(shape: Shape) -> bool:
    """Whether one photo's shape leaves it open that the features come first."""
    if len(shape) == 2:
        return shape[0] > shape[1]
    if len(shape) != 3 or _is_channels_first(shape):
        return False
    first, middle, last = shape
    return not (last > max(first, middle) or first == middle != last)


def _axis_of_features(mean: NDArray[Any]) -> int | None:
    """The axis along which the photos' mean varies far more than along others, if there is one.

    Each of an encoder's features has a level of its own, and the places in a photo do not.
    """
    spreads = [
        np.moveaxis(mean, axis, 0).reshape(length, -1).mean(axis=1).var()
        for axis, length in enumerate(mean.shape)
    ]
    axis = int(np.argmax(spreads))
    # Even noise varies more along a longer axis, since fewer numbers are averaged.
    rivals = (
        spread * max(1, mean.shape[axis] / mean.shape[other])
        for other, spread in enumerate(spreads)
        if other != axis
    )
    return axis if spreads[axis] > _FAR_MORE_VARIED * max(rivals) else None


def _looks_like_tokens(shape: Shape) -> bool:
    """Whether a shape is likely a square of patches by their width, and not the reverse."""
    first, last = (n - math.isqrt(n) ** 2 <= 1 for n in (shape[0], shape[-1]))
    return len(shape) == 2 and first and (not last or shape[0] < _FAR_LONGER * shape[1])

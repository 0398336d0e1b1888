"""Bringing pictures of more than 8 bits a channel down to 8.

Scanners and cameras put 10, 12 or 14 bits into files of 16 and seldom say so. The white of such a
picture is therefore found from its values, and from no other picture's, so that it is the same in
`prepare` and in `caption`.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

_WHITES = tuple(2**bits - 1 for bits in (1, 8, 10, 12, 14, 16))
# A picture that stays below this share of its white is in other units, such as metres.
_DARKEST = 1 / 16
_WIDENED = 257  # 8 bits become 16 by this factor.

# Pillow keeps only the high byte of 16-bit colour. Read in the other byte order, it keeps the low.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_DEEP_COLOUR = ("RGB;16", "RGBX;16", "RGBA;16")
_DEEP_GREY_WITH_ALPHA = "LA;16B"
# libtiff unpacks these into the machine's byte order, and Pillow would swap them once more.
_IN_NATIVE_ORDER = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
_UNSIGNED, _WHITE_IS_ZERO = 1, 0  # Values of TIFF's tags.


def in_8_bits(image: Image.Image) -> Image.Image:
    """The image with 8 bits a channel. Deep colour needs a file's image that is not yet loaded."""
    if isinstance(image, ImageFile.ImageFile) and image.tile:
        raw_mode = _raw_mode(image.tile[0].args)
        if raw_mode[:-1] in _DEEP_COLOUR or raw_mode == _DEEP_GREY_WITH_ALPHA:
            return _from_colour(image, raw_mode)
        if image.tile[0].codec_name == "libtiff" and raw_mode in _IN_NATIVE_ORDER:
            _set_raw_mode(image, _IN_NATIVE_ORDER[raw_mode])
    return _from_grey(image) if image.mode == "F" or image.mode.startswith("I") else image


def _from_grey(image: Image.Image) -> Image.Image:
    values, tags = np.asarray(image), getattr(image, "tag_v2", None)
    white = None
    if tags is not None:
        bits = tags[ExifTags.Base.BitsPerSample][0]
        is_unsigned = tags.get(ExifTags.Base.SampleFormat, (_UNSIGNED,))[0] == _UNSIGNED
        if image.mode == "I" and is_unsigned:  # Pillow reads these as signed.
            values = values.view(np.uint32)
        if bits < 16:
            white = 2**bits - 1
        elif bits == 16 and not is_unsigned and values.min() >= 0:
            white = min(_white_of(values), np.iinfo(np.int16).max)
    grey = _scaled(values, white)
    if tags is not None and tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if (clear := image.info.get("transparency")) is not None:
        grey[values == clear] = 255
    return _like(image, grey)


def _from_colour(image: ImageFile.ImageFile, raw_mode: str) -> Image.Image:
    if raw_mode == _DEEP_GREY_WITH_ALPHA:  # Read as RGBA, its four bytes arrive as they are.
        low = _decoded_as(image, "RGBA")[..., 1:2]
    else:
        low = _decoded_as(image, raw_mode[:-1] + _OTHER_ORDER[raw_mode[-1]])[..., :3]
    pixels = np.array(image)
    pixels[..., :3] = _scaled(pixels[..., :3].astype(np.uint16) << 8 | low)
    return _like(image, pixels)


def _decoded_as(image: ImageFile.ImageFile, raw_mode: str) -> NDArray[np.uint8]:
    """Decode an image's file a second time, with another of Pillow's raw modes."""
    assert image.fp
    again = Image.open(image.fp, formats=[str(image.format)])
    again.seek(image.tell())
    _set_raw_mode(again, raw_mode)
    return np.asarray(again)


def _set_raw_mode(image: ImageFile.ImageFile, raw_mode: str) -> None:
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _scaled(values: NDArray[Any], white: float | None = None) -> NDArray[np.uint8]:
    """Values from 0 to `white` as bytes. With negative values, the least is black instead."""
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not known.any():
        return np.zeros(values.shape, np.uint8)
    black = min(float(known.min()), 0.0)
    span = float(known.max()) - black if black else white or _white_of(known)
    shares = (values.astype(np.float32) - black) * (255 / (span or 1))
    return np.nan_to_num(shares, copy=False).clip(0, 255).round().astype(np.uint8)


def _white_of(values: NDArray[Any]) -> float:
    """The white of the least usual depth that holds these values, none of which is negative."""
    most = float(values.max())
    if values.dtype.kind != "f" and most <= _WHITES[-1] and not (values % _WIDENED).any():
        return _WHITES[-1]
    white = next((white for white in _WHITES if most <= white), 2 ** int(most).bit_length() - 1)
    return white if most >= _DARKEST * white else most


def _like(image: Image.Image, pixels: NDArray[np.uint8]) -> Image.Image:
    """An image of `pixels`, with the metadata that says which way up `image` is."""
    result = Image.fromarray(pixels)
    result.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return result

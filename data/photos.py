"""Opening photos as they are found in the wild."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from data.errors import InputError
from data.members import Member

MOST_PIXELS = 250_000_000  # Phones reach 200 million.
MOST_BYTES = 2**29

# Pillow knows more formats, but some of those run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# Encoders scale the short side up and then crop, which on a thin strip would take gigabytes.
_LONGEST_ASPECT = 10
_THUMBNAIL_SIDE = 224

Image.MAX_IMAGE_PIXELS = MOST_PIXELS
warnings.filterwarnings("ignore", module=r"PIL\.")  # Bad EXIF is common, and size is checked here.


class BrokenPhotoError(InputError):
    """One photo cannot be used. The message is the reason, in a few words."""


def open_photo(photo: Member, at_least: int | None = None) -> Image.Image:
    """The photo upright and in RGB, known by its content. `at_least` allows a quick, small read."""
    if photo.size > MOST_BYTES:
        raise BrokenPhotoError(f"over the limit of {MOST_BYTES:,} bytes")
    try:
        image: Image.Image = Image.open(io.BytesIO(photo.read(MOST_BYTES)), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if at_least:
            image.draft("RGB", (at_least, at_least))
        image.load()
        return tidied(image)
    except Image.DecompressionBombError as error:
        raise BrokenPhotoError(f"over the limit of {MOST_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise BrokenPhotoError("not an image") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data.
        raise BrokenPhotoError(str(error.__cause__ or error)) from error


def tidied(image: Image.Image) -> Image.Image:
    return _without_long_ends(_as_rgb(_upright(image)))


def thumbnail(photo: Member) -> bytes:
    image = open_photo(photo, at_least=_THUMBNAIL_SIDE)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.info.clear()
    image.save(jpeg := io.BytesIO(), "JPEG", quality=75)
    return jpeg.getvalue()


def _upright(image: Image.Image) -> Image.Image:
    try:
        return ImageOps.exif_transpose(image)
    except Exception:  # Damaged EXIF data is no reason to lose the pixels.
        return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _without_long_ends(image: Image.Image) -> Image.Image:
    longest = _LONGEST_ASPECT * min(image.size)
    if max(image.size) <= longest:
        return image
    return ImageOps.fit(image, (min(image.width, longest), min(image.height, longest)))

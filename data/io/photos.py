"""Opening photos of any common format, orientation and colour mode, within safe limits."""

import io
import threading
import warnings
from contextlib import ContextDecorator, ExitStack, suppress
from typing import Protocol

from PIL import Image, ImageOps, UnidentifiedImageError

from data.errors import InputError
from data.io.bit_depth import in_8_bits
from data.io.photo_formats import unread_format_named, unread_format_of

_MOST_PIXELS = 250_000_000  # Phones reach 200 million.
_MOST_BYTES = 2**29

# Pillow knows more formats, but some of those run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CANNOT_READ = "{}, which captune cannot read: convert it to PNG"
# Encoders scale the short side up and then crop, which on a thin strip would take gigabytes.
_LONGEST_ASPECT = 10
_THUMBNAIL_SIDE = 224


class _PillowSettings(ContextDecorator):
    """Applies our pixel limit and mutes Pillow's warnings while any thread is opening a photo.

    Pillow has both only as global settings, so the last thread to leave restores them.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._restore.enter_context(warnings.catch_warnings())
                self._restore.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
                warnings.filterwarnings("ignore", module=r"PIL\.")
                Image.MAX_IMAGE_PIXELS = _MOST_PIXELS

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._restore.close()


pillow_settings = _PillowSettings()


class BrokenPhotoError(InputError):
    """One photo cannot be used. The message is the reason, in a few words."""


class PhotoFile(Protocol):
    """A file that may hold a photo, such as a `Member` of a folder or a zip."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    def read(self, most_bytes: int) -> bytes: ...


@pillow_settings
def open_photo(photo: PhotoFile, at_least: int | None = None) -> Image.Image:
    """Open a photo upright and in RGB. Its format is told by content, not by suffix.

    `at_least` lets a JPEG be decoded at a reduced size, with no side shorter than that.
    """
    if photo.size > _MOST_BYTES:
        raise BrokenPhotoError(f"over the limit of {_MOST_BYTES:,} bytes")
    try:
        return tidied(_opened(photo.name, photo.read(_MOST_BYTES), at_least))
    except BrokenPhotoError:
        raise
    except Image.DecompressionBombError as error:
        raise BrokenPhotoError(f"over the limit of {_MOST_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data.
        raise BrokenPhotoError(str(error.__cause__ or error)) from error


@pillow_settings
def tidied(image: Image.Image) -> Image.Image:
    """The image upright and in RGB, cropped about its centre if it is a very thin strip."""
    image = in_8_bits(image)
    image.load()
    with suppress(Exception):  # Damaged EXIF data is no reason to lose the pixels.
        image = ImageOps.exif_transpose(image)
    return _without_long_ends(_as_rgb(image))


@pillow_settings
def thumbnail(photo: PhotoFile) -> bytes:
    """A small JPEG of the photo, without its metadata."""
    image = open_photo(photo, at_least=_THUMBNAIL_SIDE)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.info.clear()
    image.save(jpeg := io.BytesIO(), "JPEG", quality=75)
    return jpeg.getvalue()


def _opened(name: str, content: bytes, at_least: int | None) -> Image.Image:
    """The image in a file, unless its format cannot be read or it has too many pixels."""
    # RAW files and slides are TIFFs inside, of which Pillow would take a preview for the photo.
    if (unread := unread_format_named(name)) and content.startswith(_TIFF_STARTS):
        raise BrokenPhotoError(_CANNOT_READ.format(unread))
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError as error:
        if content[4:8] == b"ftyp" and (heif := _from_heif(content)):
            return heif
        if content.startswith(_TIFF_STARTS):
            unread = "a damaged TIFF, or one of floating-point colour, 64 bits or many bands"
        unread = unread_format_of(content) or unread
        raise BrokenPhotoError(_CANNOT_READ.format(unread) if unread else "not an image") from error
    _require_few_pixels(image.size)
    if at_least:
        image.draft("RGB", (at_least, at_least))
    return image


def _from_heif(content: bytes) -> Image.Image | None:
    """The main image, if this is a HEIC file. It arrives upright, with no EXIF rotation."""
    import pi_heif  # An ONNX export has a copy of this module, and needs it for no other format.

    if not pi_heif.is_supported(content):
        return None
    file = pi_heif.open_heif(io.BytesIO(content))
    _require_few_pixels(file.size)
    image: Image.Image = file.to_pillow()
    return image


def _require_few_pixels(size: tuple[int, int]) -> None:
    if size[0] * size[1] > _MOST_PIXELS:
        raise Image.DecompressionBombError


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _without_long_ends(image: Image.Image) -> Image.Image:
    longest = _LONGEST_ASPECT * min(image.size)
    if max(image.size) <= longest:
        return image
    return ImageOps.fit(image, (min(image.width, longest), min(image.height, longest)))

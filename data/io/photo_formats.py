"""The formats of photos: those that captune reads, and those that it can only name."""

import re

READ = "JPEG, PNG, WebP, HEIC, AVIF, GIF, BMP or TIFF"
HEIF_EXTENSIONS = ("heic", "heif", "hif")
_READ_EXTENSIONS = ("jpg", "jpeg", "jfif", "png", "webp", "avif", "bmp", "gif", "tif", "tiff")

# Each format's extensions, and a pattern for the start of its files.
_UNREAD: dict[str, tuple[str, bytes | None]] = {
    "DICOM": ("dcm dicom", rb".{128}DICM"),
    "camera RAW": (
        "3fr arw cr2 cr3 crw dng iiq nef nrw orf pef raf rw2 sr2 srw x3f",
        rb"II\*\0.{4}CR|.{4}ftypcrx |FUJIFILMCCD|IIRO|IIU\0",
    ),
    "JPEG XL": ("jxl", rb"\xff\x0a|\0\0\0\x0cJXL "),
    "JPEG 2000": ("jp2 j2k jpf jpx", rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  "),
    "JPEG XR": ("jxr wdp", rb"II\xbc"),
    "NIfTI": ("nii nii.gz", rb".{344}n\+1\0"),
    "FITS": ("fits", rb"SIMPLE  ="),
    "OpenEXR": ("exr", rb"v/1\x01"),
    "Netpbm": ("pbm pgm ppm pnm", rb"P[1-6]\s+[#\d]"),
    "Photoshop": ("psd", rb"8BPS"),
    "TGA": ("tga", None),
    "SVG": ("svg", rb"(<\?xml[^>]*>\s*)?<svg"),
    "a whole-slide scan": ("svs ndpi mrxs", None),
}
_BY_EXTENSION = {end: name for name, (ends, _) in _UNREAD.items() for end in ends.split()}

EXTENSIONS = "|".join(map(re.escape, (*_READ_EXTENSIONS, *HEIF_EXTENSIONS, *_BY_EXTENSION)))
"""A regular expression for the extension of a photo in any format, read or not."""
OPENING_BYTES = 512
"""How much of a file `unread_format_of` needs."""


def unread_format_named(name: str) -> str | None:
    """The format that a file's extension stands for, if it is one that captune cannot read."""
    return _BY_EXTENSION.get(name.lower().removesuffix(".gz").rpartition(".")[2])


def unread_format_of(opening: bytes) -> str | None:
    """The format of a file that starts with these bytes, if it is one that captune cannot read."""
    starts = ((name, start) for name, (_, start) in _UNREAD.items() if start)
    return next((name for name, start in starts if re.match(start, opening, re.DOTALL)), None)

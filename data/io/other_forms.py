"""Naming a file that is in a form we do not read, so that it is not blamed on its encoding."""

import re

_UNPACK = "Unpack it, and give what it holds."
_EXPORT = "Export it as text, such as CSV or JSON."
_LOAD = "Load it in Python, and save it as JSON."

# What a file is, how it begins, its suffixes, and what to do about it.
_FORMS = (
    ("compressed with Zstandard (zstd)", rb"\x28\xb5\x2f\xfd", ".zst", _UNPACK),
    ("compressed with LZ4", rb"\x04\x22\x4d\x18", ".lz4", _UNPACK),
    ("a 7z archive", rb"7z\xbc\xaf", ".7z", _UNPACK),
    ("a RAR archive", rb"Rar!\x1a", ".rar", _UNPACK),
    ("a tar archive", rb".{257}ustar[\0 ]", ".tar", _UNPACK),
    ("a pickle, which could run code", rb"\x80[\x02-\x05]", ".pkl .pickle .pt .pth", _LOAD),
    ("a NumPy file", rb"\x93NUMPY", ".npy .npz", _LOAD),
    ("an HDF5 file", rb"\x89HDF", ".h5 .hdf5", _LOAD),
    ("a MATLAB file", rb"MATLAB \d.\d MAT", ".mat", _LOAD),
    ("an Arrow or Feather file", rb"ARROW1\0|\xff{4}", ".arrow .feather", "Save it as Parquet."),
    ("an SQLite database", rb"SQLite format 3\0", ".sqlite .sqlite3 .db", _EXPORT),
    ("a PDF document", rb"%PDF-", ".pdf", _EXPORT),
    ("an RTF document", rb"\{\\rtf", ".rtf", _EXPORT),
    ("a word processor's document", None, ".docx .doc .odt .pages", _EXPORT),
    ("a spreadsheet", rb"\xd0\xcf\x11\xe0", ".xls .xlsb .ods .numbers", "Save it as CSV."),
    ("a zip archive", rb"PK\x03\x04", "", _UNPACK),
    ("a Parquet file", rb"PAR1\x15", "", "Give it uncompressed, or export it as text."),
    ("a photo", rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP", "", "Give a text file."),
    ("an HTML page", rb"(?i:\s*<(?:!doctype html|html))", ".html .htm", _EXPORT),
    ("an XML file", rb"(?:\xef\xbb\xbf)?\s*<\?xml", ".xml .xmp", _EXPORT),
    ("a YAML file", None, ".yaml .yml", "Save it as JSON."),
    ("a TFRecord file", None, ".tfrecord .tfrecords", _EXPORT),
)


def form_by_content(raw: bytes) -> str | None:
    """What a file that begins so is, with the remedy: 'a PDF document. Export it ...'."""
    for form, opening, _, remedy in _FORMS:
        if opening and re.match(opening, raw, re.DOTALL):
            return f"{form}. {remedy}"
    return None


def form_by_suffix(suffix: str) -> str | None:
    """As `form_by_content`, for a file that could not be read, going by its suffix."""
    forms = (f"{form}. {remedy}" for form, _, known, remedy in _FORMS if suffix in known.split())
    return next(forms, None)

"""Text files as people save them, whatever their encoding and line ends."""

import codecs
import json
import logging
import re
from collections.abc import Iterator
from typing import Any

from data.errors import InputError
from data.members import Member

log = logging.getLogger(__name__)

MOST_BYTES = 2**30  # Karpathy's JSON for COCO, the largest in common use, has about 150 MB.

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# Western text has an accent here and there. Whole words of stray bytes are some other script.
_STRAY_WORD = re.compile("[\udc80-\udcff]{5}")
_FENCE = re.compile(r"```\w*(?=[\r\n])")
_AS_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", errors="replace") for byte in range(128, 256)
}


def read_text(file: Member, encoding: str | None = None, most_bytes: int = MOST_BYTES) -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, or of one in `encoding`."""
    raw = file.read(most_bytes)
    if raw.startswith(b"version https://git-lfs"):
        raise InputError(f"{file.label} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    encoding = encoding or _wide_encoding(raw)
    try:
        text = raw.decode(encoding) if encoding else raw.decode(errors="surrogateescape")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{file.label} cannot be read as {encoding} ({error}). Save it as UTF-8."
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{file.label} is not a text file: line {line} has a NUL byte. "
            "Give text, saved as UTF-8."
        )
    if not text.isascii() and _STRAY_BYTE.search(text):
        if _STRAY_WORD.search(text):
            raise InputError(
                f"{file.label} is neither UTF-8 nor Windows-1252. Save it as UTF-8, "
                "or name a caption file's encoding, as in --encoding cp1251."
            )
        log.warning("%s is not UTF-8, so it was read as Windows-1252.", file.label)
        text = text.translate(_AS_WINDOWS_1252)
    # Files that were joined end to end have a byte-order mark at each seam.
    return _unfenced(text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a"))


def _unfenced(text: str) -> str:
    """Text that was copied from a web page or a chat may come with Markdown's fence around it."""
    opening = _FENCE.match(text)
    return text[opening.end() :].rstrip().removesuffix("```") if opening else text


def _wide_encoding(raw: bytes) -> str | None:
    for mark, encoding in _BOMS:
        if raw.startswith(mark):
            return encoding
    if raw[:4].count(0) == 2:
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return None


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this leaves a form feed or U+2028 inside its caption."""
    return text.split("\n" if "\n" in text.rstrip() else "\r")


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    for number, line in enumerate(split_lines(text), start=1):
        if stripped := line.strip():
            yield number, stripped


def parse_json(text: str, label: str, first_line: int = 1, **options: Any) -> Any:
    try:
        return json.loads(text, strict=False, **options)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{label}, line {first_line + error.lineno - 1}: this is not valid JSON "
            f"({error.msg}). Mend the line, or write the file again if it was cut short."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{label} cannot be read as JSON ({error}). Write it again.") from error

"""Reading text, JSON and JSON lines as people save them, in any encoding and line ending."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from data.errors import InputError
from data.io.archives import Member, decompressed
from data.io.encodings import decode
from data.io.other_forms import form_by_content

MOST_BYTES = 2**30  # Karpathy's JSON for COCO, the largest in common use, has about 150 MB.
_MOST_LINES = 10**7

_FENCE = re.compile(r"```\w*(?=[\r\n])")

_COMMENTS = re.compile(r"(?:\s*(?://|#)[^\r\n]*+)*+")
_OPENING = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]]|\[\s*\[\s*["\d])')
_SECOND_RECORD = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")


def read_text(file: Member, encoding: str | None = None, most_bytes: int = MOST_BYTES) -> str:
    """Read a file as text, compressed or not. `encoding` is used only if it is not Unicode."""
    return read_texts([file], encoding, most_bytes)[0]


def read_texts(
    files: Sequence[Member], encoding: str | None = None, most_bytes: int = MOST_BYTES
) -> list[str]:
    """As `read_text`, for files that were saved alike, and so tell their encoding together."""
    texts = decode({file.label: _bytes_of(file, most_bytes) for file in files}, encoding)
    return [_tidied(texts[file.label]) for file in files]


def split_lines(text: str) -> list[str]:
    """Split text at line ends. Unlike `str.splitlines`, not at a form feed or U+2028."""
    ending = "\n" if "\n" in text.rstrip() else "\r"
    if (lines := text.count(ending)) > _MOST_LINES:
        raise InputError(
            f"A file that starts with {text[:40]!r} has {lines:,} lines, over the limit of "
            f"{_MOST_LINES:,}. Check that it is the right one, or split it."
        )
    return text.split(ending)


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    for number, line in enumerate(split_lines(text), start=1):
        if stripped := line.strip():
            yield number, stripped


def is_json(text: str) -> bool:
    """Whether the text starts like JSON or JSON lines, after any comment lines."""
    return _OPENING.match(text, _end_of_comments(text)) is not None


def is_json_lines(text: str) -> bool:
    """Whether the text starts with an object on one line, and another after it."""
    return _SECOND_RECORD.match(text, _end_of_comments(text)) is not None


def parse_json(text: str, label: str, first_line: int = 1, **options: Any) -> Any:
    """Parse JSON. An error names `label` and the line, counting from `first_line`."""
    try:
        return json.loads(text, strict=False, **options)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{label}, line {first_line + error.lineno - 1}: this is not valid JSON "
            f"({error.msg}). Mend the line, or write the file again if it was cut short."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{label} cannot be read as JSON ({error}). Write it again.") from error


def parse_whole(text: str, label: str, **options: Any) -> Any:
    """Parse a JSON document that may start with comment lines."""
    return parse_json(_without_opening_comments(text), label, **options)


def parse_lines(text: str, label: str) -> Iterator[tuple[int, Any]]:
    """Parse JSON lines, and yield each line's number and value."""
    for number, line in filled_lines(_without_opening_comments(text)):
        yield number, parse_json(line, label, number)


def _bytes_of(file: Member, most_bytes: int) -> bytes:
    """The file's content, decompressed. Refuses a known form that is not text."""
    raw = decompressed(file.read(most_bytes), file.label, most_bytes)
    if raw.startswith(b"version https://git-lfs"):
        raise InputError(f"{file.label} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    if form := form_by_content(raw):
        raise InputError(f"{file.label} is {form}")
    return raw


def _tidied(text: str) -> str:
    # Files that were joined end to end have a byte-order mark at each seam.
    return _without_fence(text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a"))


def _without_fence(text: str) -> str:
    """Remove the Markdown code fence around text that was copied from a web page or a chat."""
    opening = _FENCE.match(text)
    return text[opening.end() :].rstrip().removesuffix("```") if opening else text


def _end_of_comments(text: str) -> int:
    return comments.end() if (comments := _COMMENTS.match(text)) else 0


def _without_opening_comments(text: str) -> str:
    """Blank out the comments at the start. Line ends stay, so that errors name the right line."""
    end = _end_of_comments(text)
    return "\n" * text.count("\n", 0, end) + text[end:] if end else text

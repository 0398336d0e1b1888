"""Telling JSON and JSON lines from other text, and parsing them."""

import re
from collections.abc import Iterator
from typing import Any

from data.text import filled_lines, parse_json

_COMMENTS = re.compile(r"(?:\s*(?://|#)[^\r\n]*+)*+")
_OPENING = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]]|\[\s*\[\s*["\d])')
_SECOND_RECORD = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")


def is_json(text: str) -> bool:
    return _OPENING.match(text, _end_of_comments(text)) is not None


def is_json_lines(text: str) -> bool:
    return _SECOND_RECORD.match(text, _end_of_comments(text)) is not None


def parse_whole(text: str, label: str, **options: Any) -> Any:
    return parse_json(_without_opening_comments(text), label, **options)


def parse_lines(text: str, label: str) -> Iterator[tuple[int, Any]]:
    for number, line in filled_lines(_without_opening_comments(text)):
        yield number, parse_json(line, label, number)


def _end_of_comments(text: str) -> int:
    comments = _COMMENTS.match(text)
    return comments.end() if comments else 0


def _without_opening_comments(text: str) -> str:
    """Their line ends stay, so that an error still names the right line."""
    end = _end_of_comments(text)
    return "\n" * text.count("\n", 0, end) + text[end:] if end else text

"""Telling JSON forms apart, and reading those that are plain records: BLIP's and JSON lines."""

import re
from collections.abc import Sequence
from typing import Any

from data.errors import InputError
from data.sources import coco, karpathy
from data.sources.caption_set import CaptionSet, NotCaptionsError, ReadOptions
from data.sources.records import SAMPLE_SIZE, choose_columns, is_prose, looks_like_name
from data.text import filled_lines, parse_json

_COMMENTS = re.compile(r"(?:\s*(?://|#)[^\r\n]*+)*+")
_OPENING = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_SECOND_RECORD = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")


def recognises(text: str) -> bool:
    return _OPENING.match(_without_opening_comments(text)) is not None


def read(text: str, label: str, options: ReadOptions) -> CaptionSet:
    text = _without_opening_comments(text)
    if _SECOND_RECORD.match(text):
        entries = [(f"line {n}", parse_json(line, label, n)) for n, line in filled_lines(text)]
        return _read_records("JSON lines", entries, label, options)
    content = parse_json(text, label, object_hook=karpathy.without_tokens)
    if coco.recognises(content):
        return coco.read(content, label)
    if karpathy.recognises(content):
        return karpathy.read(content, label, options)
    entries = [(f"entry {n}", record) for n, record in enumerate(_as_records(content), start=1)]
    return _read_records("JSON records", entries, label, options)


def _without_opening_comments(text: str) -> str:
    """Their line ends stay, so that an error still names the right line."""
    comments = _COMMENTS.match(text)
    end = comments.end() if comments else 0
    return "\n" * text.count("\n", 0, end) + text[end:] if end else text


def _as_records(content: Any) -> list[Any]:
    if not isinstance(content, dict):
        return content if isinstance(content, list) else []
    if content and all(map(looks_like_name, content)) and any(map(is_prose, content.values())):
        return [{"image": name, "caption": captions} for name, captions in content.items()]
    lists = [v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    return lists[0] if len(lists) == 1 else [content]


def _read_records(
    form: str, entries: Sequence[tuple[str, Any]], label: str, options: ReadOptions
) -> CaptionSet:
    sample = [record for _, record in entries[:SAMPLE_SIZE] if isinstance(record, dict)]
    if not sample:
        raise NotCaptionsError(f"{label} is JSON, but holds no images with captions.")
    columns, found = choose_columns(sample, options, label), CaptionSet(form)
    for place, record in entries:
        if not isinstance(record, dict):
            raise InputError(f"{label}, {place}: expected an image with captions. Remove it.")
        columns.add(record, found, f"{label}, {place}")
    return found

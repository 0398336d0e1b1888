"""Reading the values in a record: what kind of thing a cell holds, and dotted paths to cells.

A path such as `sentences.raw` goes through every item of a list, unless a number in it picks one.
It also goes into a list or an object that a cell spells out as text. A labelled item, such as
{"lang": "en", "text": ...}, has its label in the path: `captions.en.text`.
"""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from data.captions.names import has_photo_extension

_CAPTION_NUMBER = re.compile(r"#\d+$")
_BARE_ID = re.compile(r"(?=\D*\d)\w(?:[\w./\\-]*\w)?")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LIST_OR_OBJECT = re.compile(r"""\s*(?:\[\s*\]|[\[{][\s\[{]*["'].*[\]}])\s*""", re.DOTALL)
_MISSING = ("", "nan", "none", "null", "n/a", "#n/a", "<na>")
_YES, _NO = ("true", "1", "1.0", "yes", "y", "x"), ("false", "0", "0.0", "no", "n")

Record = Mapping[str, Any]
FieldPath = tuple[str | int, ...]

_MOST_DEPTH = 8
_ITEMS_TO_LOOK_AT = 20
# VizWiz's marks of a stock sentence and of spam, and Label Studio's of a skipped photo.
_FLAGS = frozenset(("is_precanned", "is_rejected", "was_cancelled"))
_INSTRUCTORS = ("system", "developer")
_ASKERS = ("human", "user", *_INSTRUCTORS)
# Qwen-VL names the photo inside the question. It is read as if it were a field, called <img>.
_INLINE_KEY, _INLINE_PHOTO = "<img>", re.compile(r"<img>([^<]+)</img>")
_PHOTOS_PLACE = re.compile(r"(?:Picture \d+: )?<img>[^<]*</img>|<image>")
# The keys that label a list's item: a caption's language, or its text area in Label Studio.
_LABELS = ("lang", "language", "locale", "lang_code", "language_code", "from_name")


def image_name(cell: Any) -> str:
    """A cell as an image's name or id, without a caption number such as #0; "" if it is neither."""
    if isinstance(cell, str):
        return _CAPTION_NUMBER.sub("", cell.strip()) if "#" in cell else cell.strip()
    # 7, 7.0 and "7" are one name: data frames and spreadsheets turn each into the others.
    is_whole = isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer())
    return str(int(cell)) if is_whole else ""


def group_name(cell: Any) -> str | None:
    """A cell as the name of a group, or None if it is empty or says that its value is missing."""
    name = re.sub(r"^(\d+)\.0$", r"\1", str(cell).strip())  # A data frame turns 7 into 7.0.
    return None if is_missing(name) else name


def language_name(cell: Any) -> str:
    """A cell as a language, however it is spelled: `en` for "EN" and "en-GB"."""
    text = unicodedata.normalize("NFKC", cell) if isinstance(cell, str) else ""
    code = text.strip(" .").casefold().replace("_", "-")
    return code if code.startswith("zh") else code.partition("-")[0]  # Chinese has two scripts.


def is_missing(text: str) -> bool:
    """Whether a text is empty, or is what programs write for a missing value."""
    return len(text) < 5 and text.lower() in _MISSING


def is_photo(cell: Any) -> bool:
    return has_photo_extension(image_name(cell))


def looks_like_name(cell: Any) -> bool:
    """Whether a cell is a photo's file name, a web address, or an id with a digit in it."""
    name = image_name(cell)
    if name.startswith(("http://", "https://")):
        return not any(mark in name for mark in " \t")
    return len(name) < 300 and (has_photo_extension(name) or bool(_BARE_ID.fullmatch(name)))


def is_prose(cell: Any) -> bool:
    """Whether a cell could be a caption: it has letters, and spaces or non-ASCII characters."""
    if not isinstance(cell, str) or is_photo(cell):
        return False
    return (" " in cell.strip() or not cell.isascii()) and any(map(str.isalpha, cell))


def is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) or str(cell).strip().isdecimal()


def is_blank(cell: Any) -> bool:
    return cell is None or cell == "" or cell != cell  # pandas writes NaN for an empty cell


def is_yes(cell: Any) -> bool:
    return bool(cell) and str(cell).strip().lower() in _YES


def is_yes_or_no(cell: Any) -> bool:
    return str(cell).strip().lower() in _YES + _NO


def parse_cell(cell: Any) -> Any:
    """The list or object that a cell spells out in JSON or Python, or else the cell itself."""
    if not isinstance(cell, str) or not _LIST_OR_OBJECT.fullmatch(cell):
        return cell
    text = cell.strip()
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            if re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", text)):
                # NumPy writes no commas, so that Python would read its items as one.
                return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return cell  # It only looks like one, as a caption in brackets may.


def dotted(path: FieldPath) -> str:
    return ".".join(map(str, path))


def paths_in(value: Any, path: FieldPath = (), depth: int = 0) -> Iterator[FieldPath]:
    """Yield the path to each plain value, or list of plain values, inside `value`."""
    value = parse_cell(value) if depth < _MOST_DEPTH else None
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from paths_in(inner, (*path, str(key)), depth + 1)
        if _inline_photos(value):
            yield (*path, _INLINE_KEY)
        if _speaker(value) and isinstance(value.get("content"), list):
            yield (*path, "content", "text")  # The answer may be plain text in place of parts.
    elif isinstance(value, list) and _is_nested(value):
        for item in value[:_ITEMS_TO_LOOK_AT]:
            label = _label(item)
            yield from paths_in(item, (*path, label) if label else path, depth + 1)
    else:
        yield path


def cells_at(value: Any, path: FieldPath, passed_over: list[str] | None = None) -> list[Any]:
    """The plain values, or lists of them, at `path`.

    The reason for each item that is left out is appended to `passed_over`. A value that ends before
    the path does is returned too: Label Studio writes one caption as plain text, and several as
    {"text": [...]}.
    """
    for depth, key in enumerate(path):
        if not isinstance(value := parse_cell(value), dict):
            path = path[depth:]
            break
        if key == _INLINE_KEY:
            return list(_inline_photos(value))
        value = value.get(key)
    else:
        value, path = parse_cell(value), ()
    if not isinstance(value, list):
        return [value]
    if path and isinstance(index := path[0], int):
        return cells_at(value[index], path[1:], passed_over) if index < len(value) else []
    if not _is_nested(value):
        return [value]
    return _cells_in_items(value, path, [] if passed_over is None else passed_over)


def values_at(record: Record, path: FieldPath) -> list[Any]:
    """As `cells_at`, with the lists' items in place of the lists."""
    cells = cells_at(record, path)
    return [value for cell in cells for value in (cell if isinstance(cell, list) else [cell])]


def every_value(record: Any) -> Iterator[Any]:
    return (value for path in paths_in(record) for value in values_at(record, path))


def question_before(record: Record, path: FieldPath) -> str:
    """What was asked before the first answer, if `path` leads into a conversation."""
    value: Any = record
    for key in path:
        if not isinstance(value, dict):
            break
        value = parse_cell(value.get(key))
    if not isinstance(value, list):
        return ""
    asking = takewhile(lambda turn: _speaker(turn) in _ASKERS, value)
    said = (text for t in asking if _speaker(t) not in _INSTRUCTORS for text in _texts_in(t))
    return as_question(" ".join(said))


def as_question(cell: Any) -> str:
    """A prompt's words, without what stands for the photo."""
    return " ".join(_PHOTOS_PLACE.sub(" ", cell).split()) if isinstance(cell, str) else ""


def flag_on(record: Record) -> str | None:
    """The reason to skip a record's caption, if the source has flagged it as unusable."""
    if _FLAGS.isdisjoint(record):
        return None
    return next((f"flagged {flag}" for flag in sorted(_FLAGS) if is_yes(record.get(flag))), None)


def _texts_in(turn: Record) -> list[str]:
    """The text of a conversation's turn, which may be in parts."""
    content = turn.get("value", turn.get("content"))
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return [text for text in texts if isinstance(text, str)]


def _inline_photos(record: Record) -> list[str]:
    texts = (value for value in record.values() if isinstance(value, str))
    return [name for text in texts for name in _INLINE_PHOTO.findall(text) if is_photo(name)]


def _is_nested(items: list[Any]) -> bool:
    return any(isinstance(item, dict | list) for item in items)


def _cells_in_items(items: list[Any], path: FieldPath, passed_over: list[str]) -> list[Any]:
    """The cells at `path` in a list of objects, which may be a conversation or labelled items."""
    if _speaker(items[0]) and (asking := [item for item in items if _speaker(item) in _ASKERS]):
        # Of a conversation, the photo may be in a question. The caption is the first answer, since
        # the later ones answer other questions.
        cells = [cell for item in asking for cell in cells_at(item, path)]
        if photos := list(filter(is_photo, cells)):
            return photos
        answers = [item for item in items if _speaker(item) not in _ASKERS]
        passed_over += ["after a conversation's first answer"] * (len(answers) - 1)
        items = answers[:1]
    elif path and _label(items[0]) and path[0] not in items[0]:
        items, path = [item for item in items if _label(item) == path[0]], path[1:]
    cells = []
    for item in items:
        if isinstance(item, dict) and (flag := flag_on(item)):
            passed_over.append(flag)
        else:
            cells += cells_at(item, path, passed_over)
    return cells


def _label(item: Any) -> str | None:
    """An item's label, such as "en" for {"lang": "en", "text": ...}, if it has one."""
    labels = (item.get(key) for key in _LABELS) if isinstance(item, dict) else ()
    return next((label for label in labels if isinstance(label, str) and label not in item), None)


def _speaker(item: Any) -> str:
    return str(item.get("from") or item.get("role") or "").lower() if isinstance(item, dict) else ""

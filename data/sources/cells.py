"""What one cell of a table, or one value of a record, holds."""

import ast
import json
import re
import warnings
from typing import Any

from data.names import has_photo_extension

_CAPTION_NUMBER = re.compile(r"#\d+$")
_BARE_ID = re.compile(r"(?=\D*\d)\w(?:[\w./\\-]*\w)?")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_WRITTEN_OUT = re.compile(r"""\s*(?:\[\s*\]|[\[{][\s\[{]*["'].*[\]}])\s*""", re.DOTALL)
_YES, _NO = ("true", "1", "1.0", "yes", "y", "x"), ("false", "0", "0.0", "no", "n")


def image_name(cell: Any) -> str:
    if isinstance(cell, str):
        return _CAPTION_NUMBER.sub("", cell.strip()) if "#" in cell else cell.strip()
    # 7, 7.0 and "7" are one name: data frames and spreadsheets turn each into the others.
    is_whole = isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer())
    return str(int(cell)) if is_whole else ""


def is_photo(cell: Any) -> bool:
    return has_photo_extension(image_name(cell))


def looks_like_name(cell: Any) -> bool:
    name = image_name(cell)
    if name.startswith(("http://", "https://")):
        return not any(mark in name for mark in " \t")
    return len(name) < 300 and (has_photo_extension(name) or bool(_BARE_ID.fullmatch(name)))


def is_prose(cell: Any) -> bool:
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


def opened(cell: Any) -> Any:
    """The list or object that a cell spells out in JSON or Python, or else the cell itself."""
    if not isinstance(cell, str) or not _WRITTEN_OUT.fullmatch(cell):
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
        return cell  # A caption in brackets.

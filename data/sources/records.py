"""Rows with named fields, as tables, JSON lists and Parquet all have: which field holds what."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from data.errors import InputError, first_few
from data.names import has_photo_extension
from data.sources.caption_set import (
    CaptionedImage,
    CaptionSet,
    NotCaptionsError,
    ReadOptions,
    read_split,
)

Record = Mapping[str, Any]
SAMPLE_SIZE = 50

# Headings are compared as lower-case letters alone. For images, the first found wins.
_IMAGE_HEADINGS = (
    *("filename", "imagename", "imagefile", "imagefilename", "imagepath", "image", "img"),
    *("imgname", "imgpath", "photo", "picture", "file", "filepath", "path", "imageid", "imgid"),
    *("photoid", "name", "id"),
)
_CAPTION_HEADING = re.compile("(caption|comment|sentence|description|text|alttext|raw|prompt)s?")
_SPLIT_HEADINGS = ("split", "subset", "set", "partition")
_CAPTION_NUMBER = re.compile(r"#\d+$")
_BARE_ID = re.compile(r"(?=\D*\d)\w(?:[\w./\\-]*\w)?")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_MOST = 0.8


@dataclass(frozen=True)
class Columns:
    image: str
    captions: list[str]
    split: str | None

    def add(self, record: Record, found: CaptionSet, where: str) -> CaptionedImage:
        cells = [record.get(column) for column in self.captions]
        # With a column for each caption, an image that has fewer just leaves some blank.
        given = [cell for cell in cells if cell not in (None, "")] or [""]
        captions = [caption for cell in given for caption in captions_in(cell, where)]
        split = read_split(record.get(self.split), where) if self.split else None
        image = found.add(image_name(record.get(self.image)), captions, where, split)
        if (source_id := record.get("image_id")) is not None:
            image.source_id = image_name(source_id)
        return image


def choose_columns(sample: Sequence[Record], options: ReadOptions, label: str) -> Columns:
    """Go by the flags, then by the headings, then by what the first rows hold."""
    headings = list(dict.fromkeys(heading for record in sample for heading in record))

    def mostly(test: Callable[[Any], bool], among: Sequence[str]) -> list[str]:
        cells = {h: [r[h] for r in sample if r.get(h) not in (None, "")] for h in among}
        return [h for h in among if cells[h] and sum(map(test, cells[h])) >= _MOST * len(cells[h])]

    image = _asked(options.image_column, "--image-column", headings, label)[:1]
    captions = _asked(options.caption_column, "--caption-column", headings, label)
    if not image:
        photos = mostly(lambda cell: has_photo_extension(image_name(cell)), headings)
        image = _first_known(photos, _IMAGE_HEADINGS) or photos
        image = (
            image or _first_known(headings, _IMAGE_HEADINGS) or mostly(looks_like_name, headings)
        )
    others = [heading for heading in headings if heading not in image]
    one_kind = bool(captions)
    if not captions:
        named = [heading for heading in others if _CAPTION_HEADING.fullmatch(_letters(heading))]
        captions = [h for h in named if not mostly(_is_number, [h])] or mostly(is_prose, others)
        one_kind = len({_letters(heading) for heading in captions}) == 1
    if not image or not captions:
        raise NotCaptionsError(
            f"{label} has no column of {'captions' if image else 'image names'} that captune can "
            f"tell among {first_few(headings, 10) or 'none'}. "
            "Name them with --image-column and --caption-column."
        )
    for what, several, clear in (
        ("image", image, len(image) == 1),
        ("caption", captions, one_kind),
    ):
        if not clear:
            raise InputError(
                f"{label}: the {what}s could be in any of the columns {first_few(several, 10)}. "
                f"Choose with --{what}-column."
            )
    return Columns(image[0], captions, _split_column(options, headings, label))


def is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether a row names both an image column and a caption column."""
    letters = [_letters(cell) for cell in cells if not has_photo_extension(cell.strip())]
    images = (*_IMAGE_HEADINGS, _letters(options.image_column or "image"))
    asked = _letters(options.caption_column or "caption")
    return any(word and word in images for word in letters) and any(
        word and (word == asked or _CAPTION_HEADING.fullmatch(word)) for word in letters
    )


def image_name(cell: Any) -> str:
    if isinstance(cell, dict):  # Hugging Face's {bytes, path}
        cell = cell.get("path")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return _CAPTION_NUMBER.sub("", str(cell).strip()) if isinstance(cell, str | int) else ""


def looks_like_name(cell: Any) -> bool:
    name = image_name(cell)
    return len(name) < 300 and (has_photo_extension(name) or bool(_BARE_ID.fullmatch(name)))


def is_prose(cell: Any) -> bool:
    if isinstance(cell, list):
        return any(isinstance(item, str) and is_prose(item) for item in cell)
    if not isinstance(cell, str) or has_photo_extension(image_name(cell)):
        return False
    return (" " in cell.strip() or not cell.isascii()) and any(map(str.isalpha, cell))


def captions_in(cell: Any, where: str) -> list[str]:
    """The captions in a field: one, a list, or a list that was written out as text."""
    items = _written_list(cell) if isinstance(cell, str) else cell
    captions = []
    for item in items if isinstance(items, list) else [items]:
        text = item.get("raw", item.get("caption", item)) if isinstance(item, dict) else item
        if isinstance(text, dict | list | bytes):
            raise InputError(f"{where}: a caption is not text. Check --caption-column.")
        is_missing = text is None or text != text  # pandas writes NaN for an empty cell
        captions.append("" if is_missing else str(text))
    return captions


def _written_list(text: str) -> list[str] | str:
    inner = text.strip()
    if not (inner.startswith("[") and inner.endswith("]")):
        return text
    if _QUOTED.sub("", inner[1:-1]).replace(",", "").strip():
        return text  # A caption in brackets.
    try:
        return [str(item) for item in json.loads(inner, strict=False)]
    except ValueError:
        pass
    try:
        # Python's or NumPy's spelling. NumPy writes no commas, so items are read one by one.
        with warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(item) for item in _QUOTED.findall(inner)]
    except (SyntaxError, ValueError):
        return text


def _asked(flag_value: str | None, flag: str, headings: list[str], label: str) -> list[str]:
    """The column of that name, or else those that add a number to it, as caption_0 does."""
    if flag_value is None:
        return []
    wanted = flag_value.strip().casefold()
    exact = [heading for heading in headings if heading.casefold() == wanted]
    numbered = [h for h in headings if h.casefold().rstrip("0123456789_- ") == wanted]
    if not exact + numbered:
        raise NotCaptionsError(
            f"{label} has no column {flag_value!r}. Give {flag} one of: {first_few(headings, 10)}."
        )
    return exact or numbered


def _split_column(options: ReadOptions, headings: list[str], label: str) -> str | None:
    if options.ignores_splits:
        return None
    found = _asked(options.split_column, "--split-column", headings, label)
    return next(iter(found or _first_known(headings, _SPLIT_HEADINGS)), None)


def _first_known(headings: list[str], known: Sequence[str]) -> list[str]:
    return [heading for word in known for heading in headings if _letters(heading) == word][:1]


def _letters(heading: str) -> str:
    return "".join(filter(str.isalpha, heading.casefold()))


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) or str(cell).strip().isdecimal()

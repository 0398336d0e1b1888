"""Flickr8k and Flickr30k token files, with the split lists that lie beside them."""

import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from data.errors import InputError, counted, first_few
from data.files import read_text
from data.names import NameIndex
from data.sources.caption_set import CaptionedImage, CaptionSet
from data.store import Split

log = logging.getLogger(__name__)

# Copies exist in which a space has replaced the tab.
_LINE = re.compile(r"(?P<image>[^\t]+?)#\d+(?:\s+(?P<caption>.*))?", re.DOTALL)
_SPLIT_LIST = re.compile(r"(?:.*[._-])?(train|dev|val|test)images\.txt", re.IGNORECASE)
_SPLIT_WORDS: dict[str, Split] = {"train": "train", "dev": "val", "val": "val", "test": "test"}
_LINES_TO_RECOGNISE = 5


def find_token_file(folder: Path) -> Path | None:
    """The folder's token file. The lemmatised copy has the same shape, and is passed over."""
    found = [
        file
        for file in sorted(folder.iterdir())
        if "token" in (name := file.name.lower())
        and "lemma" not in name
        and not name.startswith(".")
        and file.is_file()
    ]
    if len(found) > 1:
        names = first_few(file.name for file in found)
        raise InputError(f"{folder} holds several token files ({names}). Give the one you mean.")
    return found[0] if found else None


def recognises(text: str) -> bool:
    opening = islice(_lines(text), _LINES_TO_RECOGNISE)
    return not text.lstrip().startswith("{") and any(_LINE.fullmatch(line) for _, line in opening)


def read(text: str, path: Path) -> CaptionSet:
    images: dict[str, CaptionedImage] = {}
    for number, line in _lines(text):
        match = _LINE.fullmatch(line)
        if match is None:
            raise InputError(
                f"{path}, line {number}: expected 'photo.jpg#0<tab>caption', "
                f"found {line[:60]!r}. Mend or remove the line."
            )
        name = match["image"].strip()
        images.setdefault(name, CaptionedImage(name)).captions.append(match["caption"] or "")
    captioned = list(images.values())
    for file in sorted(path.parent.iterdir()):
        if (listed := _SPLIT_LIST.fullmatch(file.name)) and not file.name.startswith("."):
            _apply_split_list(file, _SPLIT_WORDS[listed[1].lower()], captioned)
    return CaptionSet("Flickr token file", captioned)


def _apply_split_list(file: Path, split: Split, images: list[CaptionedImage]) -> None:
    index = NameIndex(image.name for image in images)
    uncaptioned = []
    for number, name in _lines(read_text(file)):
        position = index.find(name)
        if position is None:
            uncaptioned.append(name)
        elif (earlier := images[position].split) in (None, split):
            images[position].split = split
        else:
            raise InputError(
                f"{file}, line {number}: {name} is in both the {earlier} and the {split} split. "
                "Remove it from one of the lists."
            )
    if uncaptioned:
        log.warning(
            "Skipped %s of %s with no captions: %s.",
            counted(len(uncaptioned), "image"),
            file.name,
            first_few(uncaptioned),
        )


def _lines(text: str) -> Iterator[tuple[int, str]]:
    # Not `splitlines`, which would also break a caption at a form feed or at U+2028.
    separator = "\n" if "\n" in text else "\r"
    for number, line in enumerate(text.split(separator), start=1):
        if stripped := line.lstrip("\ufeff").strip():
            yield number, stripped

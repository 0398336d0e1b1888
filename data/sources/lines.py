"""A caption to a line, after its image's name: Flickr's token files, and `descriptions.txt`."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from data.errors import InputError
from data.names import has_photo_extension
from data.sources.caption_set import CaptionSet
from data.sources.records import is_prose, looks_like_name
from data.text import filled_lines

log = logging.getLogger(__name__)

_LINES_TO_RECOGNISE = 30
# Copies exist in which a space or a comma has replaced the tab.
_TOKEN_LINE = re.compile(r"([^\t|;,#]{1,300})#\d+(?:[\s|;,]\s*(.*))?", re.DOTALL)


@dataclass(frozen=True)
class LineForm:
    name: str
    example: str
    parse: Callable[[str], tuple[str, str] | None]

    def recognises(self, text: str) -> bool:
        opening = islice(filled_lines(text[:1_000_000]), _LINES_TO_RECOGNISE)
        parsed = [self.parse(line) for _, line in opening]
        return 2 * sum(1 for entry in parsed if entry and is_prose(entry[1])) > len(parsed)

    def read(self, text: str, label: str) -> CaptionSet:
        found = CaptionSet(self.name)
        for number, line in filled_lines(text):
            if entry := self.parse(line):
                found.add(entry[0], [entry[1]], f"{label}, line {number}")
            elif not found.by_name:
                log.warning("Took line %d of %s for a title: %r.", number, label, line[:60])
            else:
                raise InputError(
                    f"{label}, line {number}: expected '{self.example}', found {line[:60]!r}. "
                    "Mend or remove the line."
                )
        return found


def _parse_token_line(line: str) -> tuple[str, str] | None:
    match = _TOKEN_LINE.fullmatch(line)
    if match and (" " not in match[1] or has_photo_extension(match[1])):
        return match[1], match[2] or ""
    return None


def _parse_description(line: str) -> tuple[str, str] | None:
    name, *caption = line.split(maxsplit=1)
    return (name, "".join(caption)) if looks_like_name(name) else None


TOKEN_FILE = LineForm("Flickr token file", "photo.jpg#0<tab>caption", _parse_token_line)
DESCRIPTIONS = LineForm("descriptions file", "photo01 caption", _parse_description)

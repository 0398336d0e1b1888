"""Reading lines of an image's name and a caption: Flickr's token files and `descriptions.txt`."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from data.captions.caption_set import CaptionSet, ReadOptions
from data.captions.cells import is_prose, looks_like_name
from data.captions.names import has_photo_extension
from data.captions.references import Entries, Entry, without_repeats
from data.errors import InputError, counted, first_few
from data.io.text import filled_lines

log = logging.getLogger(__name__)

_LINES_TO_RECOGNISE = 30
# Copies exist in which a space or a comma has replaced the tab. Flickr8k-CN adds a tag: #zhc#0.
_TOKEN_LINE = re.compile(r"([^\t|;,#]{1,300})(?:#([\w-]+))?#(\d+)(?:[\s|;,]\s*(.*))?", re.DOTALL)
_FULL_STOPS = tuple(".!?。")


class _Line(NamedTuple):
    name: str
    caption: str
    tag: str = ""
    number: str = ""


@dataclass(frozen=True)
class _LineForm:
    """A format with one caption on each line. `parse` reads a line, or gives None."""

    name: str
    example: str
    parse: Callable[[str], _Line | None]

    def recognises(self, text: str) -> bool:
        """Whether most of the text's first lines are in this format."""
        opening = islice(filled_lines(text[:1_000_000]), _LINES_TO_RECOGNISE)
        parsed = [self.parse(line) for _, line in opening]
        return 2 * sum(1 for entry in parsed if entry and is_prose(entry.caption)) > len(parsed)

    def read(self, text: str, label: str, options: ReadOptions) -> CaptionSet:
        """Read the captions. If the lines have several tags, --caption-column must pick one."""
        entries, found = self._entries(text, label), CaptionSet(self.name)
        tags = dict.fromkeys(entry.tag for entry in entries.values())
        wanted = options.caption_column if len(tags) > 1 else next(iter(tags), "")
        if wanted not in tags:
            raise InputError(
                f"{label} has captions with the tags {first_few(filter(None, tags), 10)}. "
                "Choose one with --caption-column."
            )
        given: Entries = {}
        for line, (name, caption, tag, number) in entries.items():
            if tag == wanted:
                image = found.add(name, [caption], f"{label}, line {line}")
                given.setdefault(image.name, []).append(Entry((caption,), number=number))
            else:
                found.skip("caption", f"tagged {tag or 'with nothing'}", name)
        for name, captions in without_repeats(given, found.left_out).items():
            found.by_name[name].captions = captions
        found.fields = {"photo": "the start of each line", "caption": "the rest of it"}
        return found

    def _entries(self, text: str, label: str) -> dict[int, _Line]:
        """The entries by line number. A few lines with no name continue the caption above them."""
        entries: dict[int, _Line] = {}
        wrapped: dict[int, tuple[int, str]] = {}
        last = 0
        for number, line in filled_lines(text):
            if entry := self.parse(line) or (last and _parse_unnumbered(line, entries[last].tag)):
                entries[last := number] = entry
            elif last:
                wrapped[number] = last, line
            else:
                log.warning("Took line %d of %s for a title: %r.", number, label, line[:60])
        for number, (start, line) in wrapped.items():
            follows_the_end = start == last and entries[last].caption.endswith(_FULL_STOPS)
            if follows_the_end or "\t" in line or len(wrapped) > max(3, len(entries) // 10):
                raise InputError(
                    f"{label}, line {number}: expected '{self.example}', found {line[:60]!r}. "
                    "Mend or remove the line."
                )
        if wrapped:
            _join_wrapped_lines(entries, wrapped, set(re.findall(r"\w+", text)), label)
        return entries


def _join_wrapped_lines(
    entries: dict[int, _Line], wrapped: dict[int, tuple[int, str]], words: set[str], label: str
) -> None:
    """Append each wrapped line to its caption, in place.

    `wrapped` maps a line's number to the number of its entry and its text. `words` are all those of
    the file, and show whether a break fell inside a word.
    """
    for start, line in wrapped.values():
        caption = entries[start].caption
        # An editor wraps between words, and a fixed width anywhere: "gr" and "ey" are one word.
        across = "".join(re.findall(r"\w*$", caption[-50:])[:1] + re.findall(r"^\w*", line))
        gap = "" if across in words and caption[-1:].isalnum() else " "
        entries[start] = entries[start]._replace(caption=caption + gap + line)
    log.warning(
        "Joined %s of %s with no image's name to the caption above: line %s.",
        counted(len(wrapped), "line"),
        label,
        first_few(wrapped),
    )


def _parse_token_line(line: str) -> _Line | None:
    match = _TOKEN_LINE.fullmatch(line)
    if match and (" " not in match[1] or has_photo_extension(match[1])):
        return _Line(match[1], match[4] or "", match[2] or "", match[3])
    return None


def _parse_unnumbered(line: str, tag: str) -> _Line | None:
    """Parse a token file's line whose caption number is missing or spoilt."""
    match = re.fullmatch(r"([^\s|;,#]+)(?:#[^\s|;,]*)?[\s|;,]*(.*)", line, re.DOTALL)
    return _Line(match[1], match[2], tag) if match and has_photo_extension(match[1]) else None


def _parse_description(line: str) -> _Line | None:
    name, *caption = line.split(maxsplit=1)
    return _Line(name, "".join(caption)) if looks_like_name(name) else None


TOKEN_FILE = _LineForm("Flickr token file", "photo.jpg#0<tab>caption", _parse_token_line)
DESCRIPTIONS = _LineForm("descriptions file", "photo01 caption", _parse_description)

"""CSV, TSV, semicolon and pipe tables, with or without a header."""

import csv
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from data.errors import InputError, counted, first_few
from data.names import has_photo_extension
from data.sources.caption_set import CaptionSet, ReadOptions
from data.sources.records import (
    SAMPLE_SIZE,
    Columns,
    choose_columns,
    image_name,
    is_header,
    looks_like_name,
)
from data.text import split_lines

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]

_SEPARATORS = "\t|;,"
_MOST_TITLE_ROWS = 20
_MOST_LINES_IN_A_ROW = 100
_ANY_SEPARATOR = r"[\s|;,]+"


@dataclass(frozen=True)
class Layout:
    separator: str
    headings: list[str]
    """From the header, or else the columns' numbers."""
    first_line: int
    """Where the rows begin, after any title and header."""


def find_layout(text: str, options: ReadOptions) -> Layout | None:
    """The table's layout, or None if the text is no table."""
    lines = split_lines(text[:1_000_000])
    openings = {s: list(islice(_rows(lines, s), _MOST_TITLE_ROWS + 10)) for s in _SEPARATORS}
    for separator, rows in openings.items():
        for number, cells in rows[:_MOST_TITLE_ROWS]:
            if is_header(cells, options):
                return Layout(separator, _headings(cells), number + 1)
    layouts = (_layout_by_content(separator, rows) for separator, rows in openings.items())
    return next(filter(None, layouts), None)


def read(text: str, layout: Layout, label: str, options: ReadOptions) -> CaptionSet:
    lines, headings = split_lines(text), layout.headings

    def rows() -> Iterator[Row]:
        # Files that were joined end to end repeat their header.
        every = _rows(lines, layout.separator, layout.first_line)
        return (
            row
            for row in every
            if row[1][0].strip() != headings[0] or _headings(row[1]) != headings
        )

    sample = [dict(zip(headings, cells, strict=False)) for _, cells in islice(rows(), SAMPLE_SIZE)]
    columns = choose_columns([dict.fromkeys(headings), *sample], options, label)
    found, mended, nameless = CaptionSet("table"), [], []
    for number, cells in rows():
        where = f"{label}, line {number}"
        if len(cells) > len(headings):
            cells = _rejoined(cells, layout, columns, where)
        elif len(cells) < len(headings) and (
            repair := _with_lost_separator(cells, layout, columns)
        ):
            cells = repair
            mended.append(number)
        record = dict(zip(headings, cells, strict=False))
        if image_name(record.get(columns.image)):
            columns.add(record, found, where)
        else:
            nameless.append(number)
    for numbers, what in ((mended, "Mended a separator in"), (nameless, "No image is named in")):
        if numbers:
            how_many = counted(len(numbers), "row")
            log.warning("%s %s of %s: line %s.", what, how_many, label, first_few(numbers))
    return found


def _layout_by_content(separator: str, rows: list[Row]) -> Layout | None:
    """A table whose headings are unknown or absent is known by its column of image names."""
    for test in (lambda cell: has_photo_extension(image_name(cell)), looks_like_name):
        named = [len(cells) > 1 and any(map(test, cells)) for _, cells in rows]
        first = named.index(True) if any(named) else len(rows)
        if first < len(rows) and sum(named) >= 0.8 * (len(rows) - first):
            if first and len(header := rows[first - 1][1]) > 1:
                return Layout(separator, _headings(header), rows[first][0])
            # The narrowest row has no stray separator in its caption.
            width = min(len(cells) for (_, cells), ok in zip(rows, named, strict=True) if ok)
            return Layout(separator, _headings([""] * width), rows[first][0])
    return None


def _headings(cells: list[str]) -> list[str]:
    """Distinct names: a blank heading becomes its column's number, and a repeated one gains it."""
    headings: list[str] = []
    for number, cell in enumerate(map(str.strip, cells), start=1):
        headings.append(cell if cell and cell not in headings else f"{cell} {number}".strip())
    return headings


def _rows(lines: list[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Each row that is not blank, with its line's number and without its trailing empty cells."""
    opens_quote = re.compile(rf'(?:^|{re.escape(separator)}) *"')
    index = first_line - 1
    while index < len(lines):
        line = lines[index].rstrip("\r")
        quoted = _quoted_row(lines, index, separator) if opens_quote.search(line) else None
        cells, lines_used = quoted or (line.split(separator), 1)
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield index + 1, cells
        index += lines_used


def _quoted_row(lines: list[str], index: int, separator: str) -> tuple[list[str], int] | None:
    """The row at `index` by CSV's rules, or None where its quotes are just part of a caption."""
    padding = re.compile(rf'(?<=") +(?={re.escape(separator)}|$)')
    for tidy in (lambda line: line, lambda line: padding.sub("", line)):
        source = (
            tidy(lines[at].rstrip("\r").replace("\r", " ")) + "\n"
            for at in range(index, min(index + _MOST_LINES_IN_A_ROW, len(lines)))
        )
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            continue
        # A stray quote can pair with one in a later row, and swallow the rows between.
        swallowed = lines[index + 1 : index + reader.line_num]
        if not any(has_photo_extension(line.split(separator)[0].strip()) for line in swallowed):
            return cells, reader.line_num
    return None


def _rejoined(cells: list[str], layout: Layout, columns: Columns, where: str) -> list[str]:
    """Put back together a last-column caption that had the separator in it, unquoted."""
    last = len(layout.headings) - 1
    if columns.captions != [layout.headings[last]]:
        raise InputError(
            f"{where}: the row has {len(cells)} cells, but the table has {last + 1} columns. "
            f'Put "quotes" around the cell that holds {layout.separator!r}.'
        )
    return [*cells[:last], layout.separator.join(cells[last:])]


def _with_lost_separator(cells: list[str], layout: Layout, columns: Columns) -> list[str] | None:
    """Mend 'photo.jpg| 4  A dog', where a space or another separator took the right one's place."""
    headings = layout.headings
    if (headings[0], headings[-1:]) != (columns.image, columns.captions):
        return None
    middle = rf"([^\s|;,]+){_ANY_SEPARATOR}" * (len(headings) - 2)
    pattern = rf"\s*([^\s|;,]+){_ANY_SEPARATOR}{middle}(\S.*)"
    match = re.fullmatch(pattern, layout.separator.join(cells), re.DOTALL)
    return list(match.groups()) if match and looks_like_name(match[1]) else None

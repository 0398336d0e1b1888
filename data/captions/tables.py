"""Reading tables, with or without a header: CSV, TSV, semicolons, pipes and Excel's sheets."""

import csv
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, zip_longest
from typing import Any

from data.captions.caption_set import CaptionSet, NotCaptionsError, ReadOptions, merge_one_set
from data.captions.cells import (
    FieldPath,
    every_value,
    image_name,
    is_photo,
    is_prose,
    looks_like_name,
)
from data.captions.fields import Fields, is_header
from data.captions.headings import names_captions
from data.captions.names import has_photo_extension, matches
from data.captions.records import RecordReader
from data.captions.sample import SAMPLE_SIZE
from data.errors import InputError, counted, first_few
from data.io.archives import WORKBOOKS, Member, require_plausible_zip
from data.io.text import MOST_BYTES, split_lines
from data.store.tokenizer import tokenize

log = logging.getLogger(__name__)

_Row = tuple[int, list[str]]
"""A row's line number and its cells."""

_SEPARATORS = "\t|;,"
_MOST_TITLE_ROWS = 20
_MOST_LINES_IN_A_ROW = 100
# A break within a cell of a sheet, which must not end its row.
_LINE_BREAK = "\u2028"
_ANY_SEPARATOR = r"[\s|;,]+"


@dataclass(frozen=True)
class Layout:
    """How a text divides into a table's columns and rows."""

    separator: str
    headings: list[str]
    """The header's cells, or else the columns' numbers."""
    first_line: int
    """Where the rows begin, after any title and header."""

    @property
    def has_header(self) -> bool:
        return self.headings[-1] != str(len(self.headings))


def find_layout(text: str, options: ReadOptions) -> Layout | None:
    """The table's layout, or None if the text is no table."""
    layouts = (_layout_by_content(separator, rows) for separator, rows in _openings(text))
    headed = find_header(text, lambda cells: is_header(cells, options))
    return headed or next(filter(None, layouts), None)


def find_header(text: str, test: Callable[[list[str]], bool]) -> Layout | None:
    """The layout of a table in which one of the first rows passes `test`, and is its header."""
    for separator, rows in _openings(text):
        for number, cells in rows[:_MOST_TITLE_ROWS]:
            if test(cells):
                return Layout(separator, _headings(cells), number + 1)
    return None


def records_in_table(
    text: str, layout: Layout, captions: Sequence[str], label: str
) -> list[dict[str, str]]:
    """Each row's cells by their headings. `captions` are the headings of the columns of text."""
    paths: list[FieldPath] = [(heading,) for heading in captions]
    records = []
    for number, cells in _data_rows(split_lines(text), layout):
        if len(cells) > len(layout.headings):
            cells = _rejoined(cells, layout, paths, f"{label}, line {number}")
        records.append(dict(zip_longest(layout.headings, cells, fillvalue="")))
    return records


def read_table(
    text: str, layout: Layout, label: str, options: ReadOptions, form: str = "table"
) -> CaptionSet:
    """Read a table's captions, mending rows that have a separator too many or too few."""
    lines, headings = split_lines(text), layout.headings
    opening = islice(_data_rows(lines, layout), SAMPLE_SIZE)
    sample = [dict(zip(headings, cells, strict=False)) for _, cells in opening]
    sample += _spread_sample(lines, layout)
    reader, mended = RecordReader(form, [dict.fromkeys(headings), *sample], options, label), []
    for number, cells in _data_rows(lines, layout):
        if len(cells) > len(headings):
            cells = _rejoined(cells, layout, reader.fields.captions, f"{label}, line {number}")
        elif len(cells) < len(headings) and (
            repair := _with_lost_separator(cells, layout, reader.fields)
        ):
            cells = repair
            mended.append(number)
        reader.add(dict(zip(headings, cells, strict=False)), f"line {number}")
    if mended:
        how_many = counted(len(mended), "row")
        log.warning("Mended a separator in %s of %s: line %s.", how_many, label, first_few(mended))
    return reader.finish()


def read_workbook(file: Member, options: ReadOptions) -> CaptionSet:
    """Read each sheet that --match picks, or else every sheet, as a table, and merge them."""
    sheets = dict(sheets_of(file))
    asked = [title for title in sheets if options.match and matches(title, options.match)]
    parts, refusals = {}, []
    for title in asked or sheets:
        text, label = sheets[title], f"{file.label}, sheet {title}"
        try:
            if layout := find_layout(text, options):
                parts[title] = read_table(text, layout, label, options, form="sheet")
        except NotCaptionsError as refusal:
            refusals.append(refusal)
    if not parts:
        raise next(iter(refusals), None) or NotCaptionsError(
            f"No sheet of {file.label} has a column of image names and one of captions. "
            "Name them with --image-column and --caption-column."
        )
    found = merge_one_set(parts, file.label, options)
    for title in asked or sheets:
        if title not in parts and sheets[title].strip():
            found.skip("sheet", "with no captions", title)
    return found


def _openings(text: str) -> Iterator[tuple[str, list[_Row]]]:
    """Each separator, with the first rows into which it would divide the text."""
    lines = split_lines(text[:1_000_000])
    for separator in _SEPARATORS:
        yield separator, list(islice(_rows(lines, separator), _MOST_TITLE_ROWS + 10))


def _data_rows(lines: list[str], layout: Layout) -> Iterator[_Row]:
    """The rows below the header, each with any lines into which its last cell was wrapped."""
    held: _Row | None = None
    for number, cells in _rows(lines, layout.separator, layout.first_line):
        # Files that were joined end to end repeat their header.
        if cells[0].strip() == layout.headings[0] and _headings(cells) == layout.headings:
            continue
        if held and len(held[1]) >= len(layout.headings) and _continues(held[1], cells):
            held[1][-1] = f"{held[1][-1].rstrip()} {layout.separator.join(cells).strip()}"
            continue
        if held:
            yield held
        held = number, cells
    if held:
        yield held


def _continues(above: list[str], cells: list[str]) -> bool:
    """Whether a row has words where a photo's name should be, below an unfinished caption."""
    start = cells[0].strip()
    if is_photo(start) or not start[:1].islower() or looks_like_name(start):
        return False
    is_unfinished = is_prose(above[-1]) and not above[-1].rstrip().endswith(tuple(".!?"))
    return is_unfinished and is_photo(above[0]) and (len(cells) == 1 or " " in start)


def _spread_sample(lines: list[str], layout: Layout) -> list[dict[str, str]]:
    """More rows for the sample, since files are often sorted by photo or by split."""
    spread = lines[layout.first_line + SAMPLE_SIZE :: 1 + len(lines) // (4 * SAMPLE_SIZE)]
    rows = (cells for line in spread for _, cells in _rows([line], layout.separator))
    whole = (row for row in rows if len(row) == len(layout.headings) and row != layout.headings)
    return [dict(zip(layout.headings, row, strict=True)) for row in whole]


def _layout_by_content(separator: str, rows: list[_Row]) -> Layout | None:
    """The layout of a table with unknown or no headings, found by its column of image names."""
    for test in (is_photo, _holds_a_photo, looks_like_name):
        named = [len(cells) > 1 and any(map(test, cells)) for _, cells in rows]
        first = named.index(True) if any(named) else len(rows)
        if first < len(rows) and sum(named) >= 0.8 * (len(rows) - first):
            column = list(map(test, rows[first][1])).index(True)
            while first and _is_data([cells for _, cells in rows[:first]], column):
                first -= 1
            if first and len(header := rows[first - 1][1]) > 1:
                return Layout(separator, _headings(header), rows[first][0])
            # The narrowest row has no stray separator in its caption.
            width = min(len(cells) for (_, cells), ok in zip(rows, named, strict=True) if ok)
            return Layout(separator, _headings([""] * width), rows[first][0])
    return None


def _holds_a_photo(cell: str) -> bool:
    return any(map(is_photo, every_value(cell)))


def _is_data(opening: list[list[str]], name_column: int) -> bool:
    """Whether the last row of `opening` is data and no header, despite its unusual name.

    If unsure it says yes: a header that is taken for a photo is only reported as missing.
    """
    *above, cells = opening
    if len(cells) <= name_column or any(map(names_captions, cells)):
        return False
    name = cells[name_column].strip()
    texts = [cell for place, cell in enumerate(cells) if place != name_column and is_prose(cell)]
    could_have_a_header = bool(above) and len(above[-1]) == len(cells)
    if not texts or (" " in name and not could_have_a_header):
        return False
    return bool(re.search(r"[\d/.]", name)) or any(len(tokenize(text)) > 3 for text in texts)


def _headings(cells: list[str]) -> list[str]:
    """Distinct names: a blank heading becomes its column's number, and a repeated one gains it."""
    headings: list[str] = []
    for number, cell in enumerate(map(str.strip, cells), start=1):
        headings.append(cell if cell and cell not in headings else f"{cell} {number}".strip())
    return headings


def _rows(lines: list[str], separator: str, first_line: int = 1) -> Iterator[_Row]:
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
    """Parse the row at `index` by CSV's rules, and return its cells and its number of lines.

    Returns None if the row's quotes are just part of a caption.
    """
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


def _rejoined(cells: list[str], layout: Layout, captions: list[FieldPath], where: str) -> list[str]:
    """Put back together a last-column caption that had the separator in it, unquoted."""
    last = len(layout.headings) - 1
    if captions != [(layout.headings[last],)]:
        raise InputError(
            f"{where}: the row has {len(cells)} cells, but the table has {last + 1} columns. "
            f'Put "quotes" around the cell that holds {layout.separator!r}.'
        )
    return [*cells[:last], layout.separator.join(cells[last:])]


def _with_lost_separator(cells: list[str], layout: Layout, fields: Fields) -> list[str] | None:
    """Mend 'photo.jpg| 4  A dog', where a space or another separator took the right one's place."""
    headings = layout.headings
    if (fields.image, fields.captions) != ((headings[0],), [(headings[-1],)]):
        return None
    middle = rf"([^\s|;,]+){_ANY_SEPARATOR}" * (len(headings) - 2)
    pattern = rf"\s*([^\s|;,]+){_ANY_SEPARATOR}{middle}(\S.*)"
    match = re.fullmatch(pattern, layout.separator.join(cells), re.DOTALL)
    return list(match.groups()) if match and looks_like_name(match[1]) else None


def sheets_of(file: Member) -> Iterator[tuple[str, str]]:
    """Each visible sheet as tab-separated text, in which a line's number is its row's."""
    if file.suffix not in WORKBOOKS:
        raise NotCaptionsError(f"{file.label} is a spreadsheet. Save it as .xlsx or CSV.")
    from openpyxl import load_workbook  # It takes a while to import, and few need it.

    content = io.BytesIO(file.read(MOST_BYTES))
    require_plausible_zip(content, file.label, MOST_BYTES)
    # Read-only mode is quick but does not know merged cells, so load it in full only for those.
    whole = cache(lambda: load_workbook(content))
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions.
            for sheet in load_workbook(content, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs save a wrong size for the sheet.
                    rows = [list(map(_as_text, row)) for row in sheet.iter_rows(values_only=True)]
                    if any(any(row) and not all(row) for row in rows):
                        _fill_merged(rows, whole()[sheet.title].merged_cells.ranges)
                    csv.writer(text := io.StringIO(), delimiter="\t").writerows(rows)
                    yield sheet.title, text.getvalue()
    except Exception as error:  # The zip, its XML and its values each fail in their own ways.
        raise InputError(
            f"{file.label} cannot be read as a workbook ({error}). Save it again, as .xlsx or CSV."
        ) from error


def _fill_merged(rows: list[list[str]], ranges: Iterable[Any]) -> None:
    """Copy each merged cell into all its rows, as a photo's name often spans its captions."""
    for merged in ranges:
        column, spanned = merged.min_col - 1, rows[merged.min_row - 1 : merged.max_row]
        for row in spanned[1:]:
            if column < min(len(row), len(spanned[0])) and any(row):
                row[column] = spanned[0][column]


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return image_name(value)
    return "" if value is None else _LINE_BREAK.join(str(value).splitlines())

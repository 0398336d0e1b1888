"""Excel's workbooks. Each sheet is read as a table."""

import csv
import io
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from data.errors import InputError
from data.members import Member, require_plausible_zip
from data.sources import table
from data.sources.caption_set import CaptionSet, NotCaptionsError, ReadOptions
from data.sources.cells import image_name
from data.sources.parts import joined, matches, require_one_set
from data.text import MOST_BYTES


def read(file: Member, options: ReadOptions) -> CaptionSet:
    sheets = dict(_sheets(file))
    asked = [title for title in sheets if options.match and matches(title, options.match)]
    parts, refusals = {}, []
    for title in asked or sheets:
        text, label = sheets[title], f"{file.label}, sheet {title}"
        try:
            if layout := table.find_layout(text, options):
                parts[title] = table.read(text, layout, label, options, form="sheet")
        except NotCaptionsError as refusal:
            refusals.append(refusal)
    if not parts:
        raise next(iter(refusals), None) or NotCaptionsError(
            f"No sheet of {file.label} has a column of image names and one of captions. "
            "Name them with --image-column and --caption-column."
        )
    require_one_set(parts, file.label)
    found = joined(parts, file.label, options)
    for title in asked or sheets:
        if title not in parts and sheets[title].strip():
            found.skip("sheet", "with no captions", title)
    return found


def _sheets(file: Member) -> Iterator[tuple[str, str]]:
    """Each visible sheet as tab-separated text, in which a line's number is its row's."""
    from openpyxl import load_workbook  # It takes a while to import, and few need it.

    content = io.BytesIO(file.read(MOST_BYTES))
    require_plausible_zip(content, file.label, MOST_BYTES)
    # Only the slow way of reading knows which cells are merged.
    whole = cache(lambda: load_workbook(content))
    try:
        with warnings.catch_warnings(action="ignore"):  # They are of styles and extensions.
            for sheet in load_workbook(content, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs state them wrongly.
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
    """A photo's name is often one cell beside all its captions."""
    for merged in ranges:
        column, own = merged.min_col - 1, rows[merged.min_row - 1 : merged.max_row]
        for row in own[1:]:
            if column < min(len(row), len(own[0])) and any(row):
                row[column] = own[0][column]


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return image_name(value)
    return "" if value is None else " ".join(str(value).splitlines())

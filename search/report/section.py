"""A part of the report on one topic, which report.html and report.md both show."""

from collections.abc import Sequence
from dataclasses import dataclass

from search.report.drawing import Chart
from search.report.table import Table


@dataclass(frozen=True)
class Section:
    """To add one, list a function from a `RunView` to it in `pages.py`."""

    name: str
    """A word or two for the page's menu."""
    heading: str
    notes: Sequence[str] = ()
    """Paragraphs of plain text."""
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    """Each is also written as a PDF file."""

    @property
    def anchor(self) -> str:
        return self.name.lower().split()[-1]

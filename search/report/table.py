"""One table for the terminal, Markdown and LaTeX, in each of which its cells stay plain text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from search.report.console import terminal_width, wrapped
from search.report.markup import Prose, flattened, latex_text, markdown_prose, markdown_text

_NUMBER = re.compile(r"[-+]?\d[\d.,e%+-]*( [(±].*| to [-+\d.]+| ms)?|")


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: int | None = None
    """The row to stress."""
    note: str = ""
    """How to read it. Backticks mark code."""

    @property
    def numeric(self) -> list[bool]:
        columns = zip(self.headings, *self.rows, strict=True)
        return [all(map(_NUMBER.fullmatch, cells)) for _, *cells in columns]

    def as_text(self) -> str:
        """Where the terminal is too narrow for the columns, each row is a paragraph."""
        rows = [list(map(flattened, row)) for row in (self.headings, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(["", *map(set_cell_size, row, widths)]).rstrip() for row in rows]
        if max(map(cell_len, lines)) > (room := terminal_width()):
            lines = [line for row in rows[1:] for line in _paragraph(rows[0], row, room)]
        return "\n".join(filter(None, [wrapped(self.title), *lines, wrapped(self.note)]))

    def as_markdown(self) -> str:
        heading, *rows = (map(_markdown_cell, row) for row in (self.headings, *self.rows))
        rule = ("---:" if numeric else "---" for numeric in self.numeric)
        lines = "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows))
        parts = markdown_text(self.title), lines, markdown_prose(self.note)
        return "\n\n".join(filter(None, parts))

    def as_latex(self) -> str:
        """It needs the booktabs and graphicx packages."""
        heading, *rows = (
            " & ".join(map(latex_text, row)) + r" \\" for row in (self.headings, *self.rows)
        )
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        caption = f"{self.title} {self.note.replace('`', '')}"
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex_text(caption)}}}",
            r"% Needs booktabs and graphicx. A table that is wider than the text shrinks to fit.",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _markdown_cell(cell: str) -> str:
    return markdown_prose(cell) if isinstance(cell, Prose) else markdown_text(cell)


def _paragraph(headings: list[str], row: list[str], room: float) -> Iterator[str]:
    """Its lines, which break between cells."""
    line, *cells = (f"{h}: {c}" if h else c for h, c in zip(headings, row, strict=True) if c)
    line = f"  {line}"
    for cell in cells:
        if cell_len(longer := f"{line} | {cell}") > room:
            yield line
            longer = f"    {cell}"
        line = longer
    yield line

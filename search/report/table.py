"""One table for the terminal, Markdown and LaTeX, in each of which its cells stay plain text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from search.report.console import printable

_MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]|~$#!&<>]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_LATEX = str.maketrans(
    {special: f"\\{special}" for special in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)
_NUMBER = re.compile(r"[-+]?\d[\d.,e%+-]*( .*)?|")


def markdown_text(text: object) -> str:
    line = _one_line(text)
    return _MARKDOWN_SPECIALS.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), line)


def latex_text(text: object) -> str:
    return _one_line(text).translate(_LATEX)


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: int | None = None
    """The row to stress."""

    @property
    def numeric(self) -> list[bool]:
        columns = zip(self.headings, *self.rows, strict=True)
        return [all(map(_NUMBER.fullmatch, cells)) for _, *cells in columns]

    def as_text(self) -> str:
        rows = [list(map(_one_line, row)) for row in (self.headings, *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(["", *map(set_cell_size, row, widths)]).rstrip() for row in rows)
        return "\n".join([self.title, *lines])

    def as_markdown(self) -> str:
        heading, *rows = (map(markdown_text, row) for row in (self.headings, *self.rows))
        rule = ("---:" if numeric else "---" for numeric in self.numeric)
        lines = (f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows))
        return "\n".join([markdown_text(self.title), "", *lines])

    def as_latex(self) -> str:
        """It needs the booktabs and graphicx packages."""
        heading, *rows = (
            " & ".join(map(latex_text, row)) + r" \\" for row in (self.headings, *self.rows)
        )
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex_text(self.title)}}}",
            r"% Needs booktabs and graphicx. A table that is wider than the text shrinks to fit.",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _one_line(text: object) -> str:
    return " ".join(printable(str(text)).split())

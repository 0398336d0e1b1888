"""Tables for the terminal, Markdown and LaTeX, and the escaping of text for those and for HTML.

Cells hold captions and names from a user's data, which must never be read as markup.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup
from rich.cells import cell_len, set_cell_size

from search.console.output import printable, terminal_width, wrapped

_NUMBER = re.compile(r"[-+]?\d[\d.,e%+-]*( [(±].*| to [-+\d.e]+| ms)?|")
_MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]|~$#!&<>]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_CODE = re.compile(r"`([^`]+)`")
_LATEX = str.maketrans(
    {special: f"\\{special}" for special in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}", "±": r"$\pm$"}
)
_DASH_BEFORE_DASH = re.compile("-(?=-)")
# pdflatex's default fonts have Western Europe's letters. It stops at most others.
_BEYOND_PDFLATEX = re.compile("[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]+")


class Prose(str):
    """A table's cell that is a message, in which `backticks` mark code."""


@dataclass(frozen=True)
class Table:
    """A titled table of texts, which can be written in each format."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: int | None = None
    """The index of the row to highlight."""
    note: str = ""
    """How to read it. Backticks mark code."""

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether all its cells are numbers, which are aligned right."""
        columns = zip(self.headings, *self.rows, strict=True)
        return [all(map(_NUMBER.fullmatch, cells)) for _, *cells in columns]

    def as_text(self) -> str:
        """For the terminal. If that is too narrow for the columns, each row becomes a paragraph."""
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
        """A `table` environment, which needs the booktabs and graphicx packages."""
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
    """One row as lines of "heading: cell" that fit in `room` columns, broken between cells."""
    line, *cells = (f"{h}: {c}" if h else c for h, c in zip(headings, row, strict=True) if c)
    line = f"  {line}"
    for cell in cells:
        if cell_len(longer := f"{line} | {cell}") > room:
            yield line
            longer = f"    {cell}"
        line = longer
    yield line


def flattened(text: object) -> str:
    """`text` on one line, with its control characters spelt out."""
    return " ".join(printable(str(text)).split())


def markdown_text(text: object) -> str:
    return _escaped_for_markdown(flattened(text))


def markdown_prose(text: str) -> str:
    """Escape a message for Markdown, keeping what is in backticks as code."""

    # Within backticks, `|` would end a table's cell, and a careless renderer might obey `<`.
    def code(text: str) -> str:
        is_plain = set(text).isdisjoint("|<")
        return f"`{text}`" if is_plain else f"<code>{_escaped_for_markdown(text)}</code>"

    parts = enumerate(_CODE.split(flattened(text)))
    return "".join(code(part) if n % 2 else _escaped_for_markdown(part) for n, part in parts)


def html_prose(text: str) -> Markup:
    """Escape a message for HTML, keeping what is in backticks as code."""
    parts = enumerate(_CODE.split(printable(text)))
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in parts)


def latex_text(text: object) -> str:
    """Escape text for LaTeX.

    XeLaTeX and LuaLaTeX print any script. pdflatex prints U+XXXX for each letter that it lacks.
    """

    def for_each_engine(letters: re.Match[str]) -> str:
        numbers = " ".join(f"U+{ord(letter):04X}" for letter in letters[0])
        return rf"{{\ifdefined\Uchar {letters[0]}\else ({numbers})\fi}}"

    escaped = _DASH_BEFORE_DASH.sub("-{}", flattened(text).translate(_LATEX))
    return _BEYOND_PDFLATEX.sub(for_each_engine, escaped)


def _escaped_for_markdown(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), text)

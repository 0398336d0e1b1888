"""Text in HTML, Markdown and LaTeX, where it must stay text."""

import re

from markupsafe import Markup

from search.report.console import printable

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


def flattened(text: object) -> str:
    return " ".join(printable(str(text)).split())


def markdown_text(text: object) -> str:
    return _escaped_for_markdown(flattened(text))


def markdown_prose(text: str) -> str:
    # A plain code span could end a table's cell, and no renderer need be trusted with a tag.
    def code(text: str) -> str:
        is_plain = set(text).isdisjoint("|<")
        return f"`{text}`" if is_plain else f"<code>{_escaped_for_markdown(text)}</code>"

    parts = enumerate(_CODE.split(flattened(text)))
    return "".join(code(part) if n % 2 else _escaped_for_markdown(part) for n, part in parts)


def html_prose(text: str) -> Markup:
    parts = enumerate(_CODE.split(printable(text)))
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in parts)


def latex_text(text: object) -> str:
    """XeLaTeX and LuaLaTeX get any script as it is, and pdflatex the code points that it lacks."""

    def for_each_engine(letters: re.Match[str]) -> str:
        numbers = " ".join(f"U+{ord(letter):04X}" for letter in letters[0])
        return rf"{{\ifdefined\Uchar {letters[0]}\else ({numbers})\fi}}"

    escaped = _DASH_BEFORE_DASH.sub("-{}", flattened(text).translate(_LATEX))
    return _BEYOND_PDFLATEX.sub(for_each_engine, escaped)


def _escaped_for_markdown(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), text)

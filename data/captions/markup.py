"""Reducing captions to their words, for references and results alike.

Each pattern matches only what is unmistakably markup, so that "x < 3 & [sic]" stays whole.
"""

import html
import logging
import re
from contextlib import suppress
from html.entities import html5

from data.captions.cells import is_missing, parse_cell
from data.captions.chat import answer_in, without_echoes
from data.captions.headings import names_captions
from data.captions.markers import without_markers
from data.errors import counted

log = logging.getLogger(__name__)

# Quick tests that spare most captions the patterns below.
_PLAIN = re.compile(r"(?!b')(?:[A-Za-z0-9 .,;!?'()]++|(?<=\w)-)*+")
_HINT = re.compile(r"""[<&\[{*#\\`@\x1b]|-[LRlr][RSCrsc][Bb]-|^b['"]""")

# UTF-8 that was once read as Windows-1252: "cafÃ©".
_MOJIBAKE = re.compile(r"[ÃÂÄÅÐÑ][^\x00-\x7f]|â€")
_BYTE_OF = {ord(bytes([b]).decode("cp1252", "ignore") or chr(b)): b for b in range(0x80, 0xA0)}
# A tokenizer may have put spaces into the commonest entities.
_ENTITY = re.compile(r"&(#\d{1,7}|#[xX][\da-fA-F]{1,6}|\w{2,32});|& ?(amp|quot|apos|lt|gt|#\d\d) ;")
_ESCAPED = re.compile(r"(?:\\u[\da-fA-F]{4})+")
_PTB_BRACKETS = dict(zip(("lrb", "rrb", "lsb", "rsb", "lcb", "rcb"), "()[]{}", strict=True))
_PTB_BRACKET = re.compile(rf"-({'|'.join(_PTB_BRACKETS)})-", re.IGNORECASE)
_FENCED = re.compile(r"```(?:\w*\s)?(.*)```", re.DOTALL)

_TAG = re.compile(
    r"""<(/?)([a-z][\w:-]*+)((?:\s+[\w:-]+=(?:"[^"]*"|'[^']*'|[^\s<>]+))*+\s*/?)>""", re.IGNORECASE
)
_INLINE_TAGS = frozenset(("a", "b", "i", "u", "em", "strong", "span", "sub", "sup", "mark", "font"))
_BOX = r"\[{1,2} ?\d+(?:\.\d+)?(?:, ?\d+(?:\.\d+)?){3}(?:;[\d., ;]+)? ?\]{1,2}"

# What to find, and what to put in its place.
_REPLACEMENTS = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"""^b(['"])(.*)\1$""", r"\2"),  # Python's bytes, printed
        (r"(?<=[.!?])(?:\\r|\\n)+|(?:\\r|\\n){2,}|\\n$", "\n"),  # a line break, escaped
        (r"\x1b\[[\d;]*m", ""),  # a terminal's colours
        (r"(?s)<!--.{0,2000}?-->|<(script|style)\b.{0,2000}?</\1>", " "),
        (r"\[/EN#\d+(?:/\w+)* ([^\[\]]*)\]", r"\1"),  # a phrase of Flickr30k Entities
        # Where a phrase is in the photo, as grounded captioners write it
        (r"<(box|bbox|quad)>[^<a-z]*</\1>|<\|(box_start|det)\|>[^<]*<\|(?:box_end|/det)\|>", " "),
        (rf"<(?:loc|seg|patch_index)_?\d+>|<grounding>|\[SEG\]|{_BOX}", " "),
        (r"<img>[^<]*</img>|<\|[\w/]+\|>|<(?:image|end_of_utterance|\w*CAPTION)>(?!\s+[a-z])", " "),
        (r"!?\[([^\[\]]*)\]\((?:https?:)?/[^\s)]*\)", r"\1"),  # a link in Markdown
        (r"\[\[(?:[^\[\]|]*\|)([^\[\]|]*)\]\]", r"\1"),  # and in a wiki
        (r"\*\*(?=\S)([^*\n]+)\*\*", r"\1"),
        (r"(?m)^#{1,6} (?=.*\n)", ""),
        (r"(?<=\w)@@ (?=\w)|(?<=\w) ##(?=[a-z])", ""),  # pieces of words, from BPE and WordPiece
    )
)
_LIST_MARK = re.compile(r"^[ \t]*(?:[-*•]|\d{1,2}[.)])[ \t]+", re.MULTILINE)


def clean_captions(given: list[str], label: str) -> tuple[list[str], int]:
    """One file's captions, each on one line and without markup; and how many of them had any."""
    captions = [c if _PLAIN.fullmatch(c) else _words_of(c, label) for c in given]
    captions = without_echoes(without_markers(captions), label)
    captions = ["" if is_missing(caption) else _on_one_line(caption) for caption in captions]
    changed = [
        (before, after)
        for before, after in zip(given, captions, strict=True)
        if before != after and _on_one_line(before) != after
    ]
    if changed:
        before, after = (text[:80] for text in changed[0])
        count = counted(len(changed), "caption")
        log.warning("Took markers or markup off %s of %s: %r is %r.", count, label, before, after)
    return captions, len(changed)


def without_list_marks(text: str) -> str:
    """Remove the bullet or the number before each line, if several lines have one."""
    plain, count = _LIST_MARK.subn("", text)
    return plain if count > 1 else text


def _words_of(caption: str, label: str) -> str:
    """One caption, less all that can be told for markup without looking at the others."""
    caption = answer_in(caption.replace("\u2028", "\n"), label).strip()
    if not caption.isascii() and _MOJIBAKE.search(caption):
        with suppress(UnicodeError):  # Then it only looks like it.
            caption = caption.translate(_BYTE_OF).encode("latin-1").decode()
    if "\n" in caption:
        caption = without_list_marks(caption)
    if not _HINT.search(caption):
        return caption
    plain = _unescaped(_unwrapped(caption))
    for pattern, replacement in _REPLACEMENTS:
        plain = pattern.sub(replacement, plain)
    plain = _without_tags(plain)
    return caption if plain == caption else re.sub(r"[ \xa0]+", " ", plain).strip()


def _unwrapped(caption: str) -> str:
    """The caption inside a code fence or a JSON object, where a model was asked for one."""
    caption = fenced[1].strip() if (fenced := _FENCED.fullmatch(caption)) else caption
    if not isinstance(content := parse_cell(caption), dict):
        return caption
    texts = [text for key, text in content.items() if len(content) == 1 or names_captions(str(key))]
    return texts[0] if len(texts) == 1 and isinstance(texts[0], str) else caption


def _unescaped(caption: str) -> str:
    """Put characters in place of HTML's entities, JSON's escapes and the Treebank's brackets."""

    def character(entity: re.Match[str]) -> str:
        name = entity[1] or entity[2]
        return html.unescape(f"&{name};") if name[0] == "#" else html5.get(f"{name};", entity[0])

    for _ in range(3):  # Text from the web is often escaped more than once: &amp;quot;
        caption = _ENTITY.sub(character, caption)
    caption = _ESCAPED.sub(lambda escapes: parse_cell(f'["{escapes[0]}"]')[0], caption)
    return _PTB_BRACKET.sub(lambda bracket: _PTB_BRACKETS[bracket[1].lower()], caption)


def _without_tags(caption: str) -> str:
    """Remove the tags that close, are closed or have attributes. "A <div> on a screen" stays."""
    closed = {name.lower() for slash, name, _ in _TAG.findall(caption) if slash}

    def gap(tag: re.Match[str]) -> str:
        name = tag[2].lower()
        if name in closed or name in ("br", "hr", "p", "li") or tag[3].strip():
            return "" if name in _INLINE_TAGS else " "
        return tag[0]

    return _TAG.sub(gap, caption)


def _on_one_line(caption: str) -> str:
    if caption.isprintable():
        return caption.strip()
    valid = caption.encode(errors="replace").decode()  # JSON can spell lone surrogates.
    return " ".join(filter(None, map(str.strip, valid.splitlines())))

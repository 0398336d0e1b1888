"""Turkish and Azerbaijani have two letters i, so their capital I is that of the dotless one.

Captions do not state their language, so it is told from their letters. The rules here are part of
the tokenizer, and a change to them is a new version of it.
"""

import unicodedata
from collections.abc import Collection

import regex

_DOTLESS_I = "\N{LATIN SMALL LETTER DOTLESS I}"
_SMALL = f"{_DOTLESS_I}ğ"
# Any language may name İzmir or Erdoğan, so a capitalised word counts only if it begins with I.
_TURKISH_WORD = regex.compile(rf"\b(?=[\p{{Ll}}I])\p{{L}}*[{_SMALL}]|\p{{Lu}}[İĞ]")
# Short words such as "on" and "at" are Turkish too.
_ENGLISH_WORD = regex.compile(r"\b(?:I|(?i:the|and|with|of|this|that))\b(?!\.)|^An? \p{Ll}")
_TURKISH_SHARE = 0.25


def is_turkish(captions: Collection[str]) -> bool:
    """Whether a set is Turkish. A single caption may be too short to show it."""
    return sum(map(_has_turkish_word, captions)) > _TURKISH_SHARE * len(captions)


def with_dotless_i(caption: str, in_turkish_set: bool) -> str:
    """The caption with each I in lower case if it is Turkish, and otherwise as it is."""
    if "I" not in caption or not (in_turkish_set or _has_turkish_word(caption)):
        return caption
    if _ENGLISH_WORD.search(caption) and not (in_turkish_set and _has_turkish_word(caption)):
        return caption
    return unicodedata.normalize("NFC", caption).replace("I", _DOTLESS_I)


def _has_turkish_word(caption: str) -> bool:
    if caption.isascii():
        return False
    return _TURKISH_WORD.search(unicodedata.normalize("NFC", caption)) is not None

"""The `words` tokenizer: lower-cased runs of letters, marks and digits, in any script."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import pairwise

import regex

VERSION = 2
"""A store says which made its tokens. Version 1 cuts a word at any invisible character."""

_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
# Kana's long-vowel signs belong to no one script, so they are listed by code point.
_UNSPACED = "[" + "".join(rf"\p{{{name}}}" for name in _UNSPACED_SCRIPTS) + r"\u30fc\uff70]"
_CHARACTER = rf"[\p{{L}}&&{_UNSPACED}]"
_LETTER_OR_DIGIT = rf"[[\p{{L}}\p{{N}}]--{_CHARACTER}]"

# A combining mark counts only after a letter or digit, or an emoji's variation selector would be a
# word.
_WORD = rf"{_LETTER_OR_DIGIT}[{_LETTER_OR_DIGIT}\p{{M}}]*"
_FIRST_TOKEN = regex.compile(rf"{_CHARACTER}\p{{M}}*|{_WORD}", regex.V1)
# Persian and the scripts of India have joiners and non-joiners inside their words.
_TOKEN = regex.compile(rf"{_CHARACTER}\p{{M}}*|{_WORD}(?:[\u200c\u200d]\p{{M}}*{_WORD})*", regex.V1)
_ASCII_TOKEN = re.compile("[a-z0-9]+")
# Soft hyphens, word joiners and marks of direction, and the dot that Turkish İ leaves on its i.
_UNSEEN = regex.compile(r"[\u00ad\u2060\u200e\u200f\ufeff]|(?<=i)\u0307|(?<=\u200c)\u200c")
_BY_CHARACTER = regex.compile(_CHARACTER, regex.V1)
_GAP_IN_UNSPACED_TEXT = regex.compile(rf"(?<={_CHARACTER}\p{{M}}*) (?={_CHARACTER})", regex.V1)


def tokenize(text: str, version: int = VERSION) -> list[str]:
    """Split a caption into words. Scripts written without spaces go by character."""
    if text.isascii():  # the same words, several times as fast
        return _ASCII_TOKEN.findall(text.lower())
    pattern, text = (
        (_TOKEN, _UNSEEN.sub("", text.lower())) if version > 1 else (_FIRST_TOKEN, text.lower())
    )
    tokens: list[str] = pattern.findall(unicodedata.normalize("NFC", text))
    return tokens


def is_character(token: str) -> bool:
    """Whether a token is of a script without spaces, and so less than a word."""
    return _BY_CHARACTER.match(token) is not None


def has_words(text: str) -> bool:
    return _TOKEN.search(text) is not None


def detokenize(tokens: Sequence[str], apostrophes: Collection[str] = ()) -> str:
    """Join words into a caption that `tokenize` splits into the same words.

    `apostrophes` say where one stands in place of a space: "'s", "l'" or "isn't".
    """
    pieces = list(tokens[:1])
    for left, right in pairwise(tokens):
        is_joined = any(
            form in apostrophes for form in (f"'{right}", f"{left}'", f"{left}'{right}")
        )
        pieces += ["'" if is_joined else " ", right]
    caption: str = _GAP_IN_UNSPACED_TEXT.sub("", "".join(pieces))
    return caption

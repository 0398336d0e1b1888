"""The `words` tokenizer: lower-cased runs of letters, marks and digits, in any script."""

import unicodedata
from collections.abc import Sequence

import regex

_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
# Kana's long-vowel signs belong to no one script, so they are listed by code point.
_UNSPACED = "[" + "".join(rf"\p{{{name}}}" for name in _UNSPACED_SCRIPTS) + r"\u30fc\uff70]"
_CHARACTER = rf"[\p{{L}}&&{_UNSPACED}]"
_LETTER_OR_DIGIT = rf"[[\p{{L}}\p{{N}}]--{_CHARACTER}]"

# A combining mark counts only after a letter or digit, or an emoji's variation selector would be a
# word.
_TOKEN = regex.compile(
    rf"{_CHARACTER}\p{{M}}*|{_LETTER_OR_DIGIT}[{_LETTER_OR_DIGIT}\p{{M}}]*", regex.V1
)
_GAP_IN_UNSPACED_TEXT = regex.compile(rf"(?<={_CHARACTER}\p{{M}}*) (?={_CHARACTER})", regex.V1)


def tokenize(text: str) -> list[str]:
    """Split a caption into words. Scripts written without spaces go by character."""
    tokens: list[str] = _TOKEN.findall(unicodedata.normalize("NFC", text.lower()))
    return tokens


def has_words(text: str) -> bool:
    return _TOKEN.search(text) is not None


def detokenize(tokens: Sequence[str]) -> str:
    """Join words into a caption that `tokenize` splits into the same words."""
    caption: str = _GAP_IN_UNSPACED_TEXT.sub("", " ".join(tokens))
    return caption

"""The `words` tokenizer: lower-cased runs of letters, marks and digits, in any script.

It drops apostrophes. `usual_apostrophes` learns where they belong, and `detokenize` restores them.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray

from data.store.turkish import is_turkish, with_dotless_i

VERSION = 3
"""The newest version of the tokenizer.

Version 1 cuts a word at any invisible character. Versions 1 and 2 lower a Turkish I as in English.
A store records its version, since captions that are scored against it must be cut the same way.
"""

_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
# Kana's long-vowel signs belong to no one script, so they are listed by code point.
_UNSPACED = "[" + "".join(rf"\p{{{name}}}" for name in _UNSPACED_SCRIPTS) + r"\u30fc\uff70]"
_CHARACTER = rf"[\p{{L}}&&{_UNSPACED}]"
_LETTER_OR_DIGIT = rf"[[\p{{L}}\p{{N}}]--{_CHARACTER}]"

# A combining mark counts only after a letter or digit, or an emoji's variation selector would be a
# word.
_WORD = rf"{_LETTER_OR_DIGIT}[{_LETTER_OR_DIGIT}\p{{M}}]*"
_TOKEN_V1 = regex.compile(rf"{_CHARACTER}\p{{M}}*|{_WORD}", regex.V1)
# Persian and the scripts of India have joiners and non-joiners inside their words.
_TOKEN = regex.compile(rf"{_CHARACTER}\p{{M}}*|{_WORD}(?:[\u200c\u200d]\p{{M}}*{_WORD})*", regex.V1)
_ASCII_TOKEN = re.compile("[a-z0-9]+")
# Soft hyphens, word joiners and marks of direction, and the dot that Turkish İ leaves on its i.
_INVISIBLE = regex.compile(r"[\u00ad\u2060\u200e\u200f\ufeff]|(?<=i)\u0307|(?<=\u200c)\u200c")
PATTERNS = {"word_pattern": _TOKEN.pattern, "invisible_pattern": _INVISIBLE.pattern}
"""What an export needs to count words as `tokenize` does."""
_BY_CHARACTER = regex.compile(_CHARACTER, regex.V1)
_GAP_IN_UNSPACED_TEXT = regex.compile(rf"(?<={_CHARACTER}\p{{M}}*) (?={_CHARACTER})", regex.V1)

_APOSTROPHE = "['\u2019]"
# Flickr's captions come with a space before English endings: "man 's".
_JOINED = regex.compile(
    rf"\b(\w+)(?:{_APOSTROPHE}| {_APOSTROPHE}(?=(?:s|re|ve|ll|d|m)\b))(?=(\w+))", regex.IGNORECASE
)
_LONGEST_AFFIX = 2


def tokenizer_for(captions: Collection[str], version: int = VERSION) -> Callable[[str], list[str]]:
    """`tokenize` for the language of a set's captions, and of any that are scored against them."""
    return partial(tokenize, version=version, in_turkish_set=is_turkish(captions))


def tokenize(text: str, version: int = VERSION, in_turkish_set: bool = False) -> list[str]:
    """Split a caption into words. Scripts written without spaces go by character."""
    if version > 2:
        text = with_dotless_i(text, in_turkish_set)
    if text.isascii():  # the same words, several times as fast
        return _ASCII_TOKEN.findall(text.lower())
    text = _INVISIBLE.sub("", text.lower()) if version > 1 else text.lower()
    pattern = _TOKEN if version > 1 else _TOKEN_V1
    tokens: list[str] = pattern.findall(unicodedata.normalize("NFC", text))
    return tokens


def versions_alike(captions: Collection[str], version: int) -> list[int]:
    """The versions that cut `captions` as this one does. For most English sets, that is all."""
    every = {number: tokenizer_for(captions, number) for number in range(1, VERSION + 1)}
    telling = [text for text in captions if "I" in text or not text.isascii()]
    tokens = {number: list(map(split, telling)) for number, split in every.items()}
    return [number for number in every if tokens[number] == tokens[version]]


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
        forms = f"'{right}", f"{left}'", f"{left}'{right}"
        pieces += ["'" if any(form in apostrophes for form in forms) else " ", right]
    caption: str = _GAP_IN_UNSPACED_TEXT.sub("", "".join(pieces))
    return caption


def usual_apostrophes(
    captions: pa.Array,
    in_training: NDArray[np.bool_],
    words: list[str],
    ids: NDArray[np.int32],
    version: int = VERSION,
) -> list[str]:
    """Learn where the training captions put apostrophes, in the forms that `detokenize` takes.

    An affix or a pair of words counts if most of its uses have an apostrophe. No fixed list would
    do: "s" is an ending in English and a word in Czech. `in_training` is a mask over `captions`,
    and `ids` are the training tokens as positions in `words`.
    """
    has_one = pc.match_substring_regex(captions, _APOSTROPHE)
    texts = captions.filter(pc.and_(has_one, in_training)).to_pylist()
    positions = {word: position for position, word in enumerate(words)}
    split = tokenizer_for(texts, version)
    matches = (map(split, match) for text in texts for match in _JOINED.findall(text))
    joined = Counter((left[-1], right[0]) for left, right in matches if left and right)
    joined = Counter({pair: n for pair, n in joined.items() if positions.keys() >= set(pair)})
    if not joined:
        return []
    # The shorter side of a pair is its affix: the s of man's, the l of l'eau.
    affixes: Counter[str] = Counter()
    for (left, right), count in joined.items():
        affixes[f"{left}'" if len(left) < len(right) else f"'{right}"] += count
    uses = np.bincount(ids, minlength=len(words))
    usual = {
        affix
        for affix, count in affixes.items()
        if len(word := affix.strip("'")) <= _LONGEST_AFFIX and 2 * count > uses[positions[word]]
    }
    # The t of isn't also begins t-shirt, so such a pair is judged as a whole.
    rest = [pair for pair in joined if usual.isdisjoint((f"{pair[0]}'", f"'{pair[1]}"))]
    starts = np.flatnonzero(np.isin(ids[:-1], [positions[left] for left, _ in rest]))
    neighbours = Counter(zip(ids[starts].tolist(), ids[starts + 1].tolist(), strict=True))
    usual |= {
        f"{left}'{right}"
        for left, right in rest
        if 2 * joined[left, right] > neighbours[positions[left], positions[right]]
    }
    return sorted(usual)

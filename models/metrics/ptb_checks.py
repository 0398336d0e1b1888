"""Refusing text that Stanford's PTB tokenizer cannot cut into words. It was made for English.

Each check lets a few odd words pass, such as those that an English caption quotes from a sign.
"""

from collections.abc import Sequence

from data.errors import InputError
from data.store.tokenizer import is_character, tokenize
from models.metrics.scores import Sentence

_MOST_MANGLED = 0.05
_MOST_UNSPACED = 0.3
# In characters. A segmenter's words have about two in Chinese, and three or four in Thai.
_LONGEST_MEAN_WORD = 5
_REMEDY = "Use --tokenizer words, which reads every script."


def require_words(captions: Sequence[str], sentences: Sequence[Sentence]) -> None:
    """Refuse the tokenizer's `sentences` unless they are the words of `captions`."""
    total = sum(len(caption.split()) for caption in captions if caption.isascii())
    mangled, unspaced = [], []
    for caption, sentence in zip(captions, sentences, strict=True):
        if not caption.isascii():
            words, kept = tokenize(caption), set(tokenize(" ".join(sentence)))
            total += len(words)
            lost = (word for word in words if word not in kept)
            mangled += [word for word in lost if word[0].isalpha() and not word.isascii()]
            unspaced.append([token for token in sentence if is_character(token)])
    _require_segmented(list(filter(None, unspaced)), total)
    if len(mangled) > _MOST_MANGLED * total:
        raise InputError(
            f"--tokenizer ptb drops or breaks {len(mangled) / total:.0%} of these captions' words, "
            f"such as {mangled[0]!r}, since it does not know their letters. {_REMEDY}"
        )


def _require_segmented(sentences: list[Sentence], total: int) -> None:
    """Refuse a script without spaces, unless a segmenter has already put them between its words.

    `sentences` hold only the tokens of such scripts, and `total` counts the words of all scripts.
    """
    tokens = [token for sentence in sentences for token in sentence]
    characters = len(tokenize(" ".join(tokens)))
    if characters <= _MOST_UNSPACED * total:
        return
    if len(tokens) < 2 * len(sentences) or characters > _LONGEST_MEAN_WORD * len(tokens):
        raise InputError(
            "--tokenizer ptb does not segment text that is written without spaces, so it would "
            f"take {max(tokens, key=len)[:40]!r} for one word. {_REMEDY}"
        )

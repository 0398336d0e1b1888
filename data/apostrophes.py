"""Where a data set's writers put apostrophes, which the tokenizer drops.

It is learnt and not listed, since the same letter is English's "'s" and a word of Czech.
"""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray

from data.tokens import tokenize

_APOSTROPHE = "['\u2019]"
# Flickr's captions come with a space before English endings: "man 's".
_JOINED = regex.compile(
    rf"\b(\w+)(?:{_APOSTROPHE}| {_APOSTROPHE}(?=(?:s|re|ve|ll|d|m)\b))(?=(\w+))", regex.IGNORECASE
)
_LONGEST_AFFIX = 2


def usual_apostrophes(
    captions: pa.Array, in_training: NDArray[np.bool_], words: list[str], ids: NDArray[np.int32]
) -> list[str]:
    """The forms that `detokenize` takes. `ids` are the training tokens, as places in `words`."""
    has_one = pc.match_substring_regex(captions, _APOSTROPHE)
    texts = captions.filter(pc.and_(has_one, in_training)).to_pylist()
    places = {word: place for place, word in enumerate(words)}
    matches = (map(tokenize, match) for text in texts for match in _JOINED.findall(text))
    joined = Counter((left[-1], right[0]) for left, right in matches if left and right)
    joined = Counter({pair: n for pair, n in joined.items() if places.keys() >= set(pair)})
    if not joined:
        return []
    # The shorter side is the one that leans on the other: the s of man's, the l of l'eau.
    affixes: Counter[str] = Counter()
    for (left, right), count in joined.items():
        affixes[f"{left}'" if len(left) < len(right) else f"'{right}"] += count
    uses = np.bincount(ids, minlength=len(words))
    usual = {
        affix
        for affix, count in affixes.items()
        if len(word := affix.strip("'")) <= _LONGEST_AFFIX and 2 * count > uses[places[word]]
    }
    # The t of isn't also begins t-shirt, so such a pair is judged as a whole.
    rest = [pair for pair in joined if usual.isdisjoint((f"{pair[0]}'", f"'{pair[1]}"))]
    starts = np.flatnonzero(np.isin(ids[:-1], [places[left] for left, _ in rest]))
    neighbours = Counter(zip(ids[starts].tolist(), ids[starts + 1].tolist(), strict=True))
    usual |= {
        f"{left}'{right}"
        for left, right in rest
        if 2 * joined[left, right] > neighbours[places[left], places[right]]
    }
    return sorted(usual)

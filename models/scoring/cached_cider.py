"""pycocoevalcap's CIDEr, for scoring many sets of captions against the same references.

That scorer counts the references' n-grams anew at every call, which is most of its time.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from models.scoring.scores import References, Sentence

_Ngram = tuple[str, ...]
_SIZES = (1, 2, 3, 4)
_LENGTH_SIGMA = 6


@dataclass(frozen=True)
class _Image:
    lengths: list[int]
    holders: dict[_Ngram, list[tuple[int, float, float]]]
    """The references that have an n-gram: each one's place, weight, and weight over its norm."""


class CachedCider:
    def __init__(self, references: References) -> None:
        counts = [[_ngrams(sentence) for sentence in given] for given in references]
        images_with = Counter(ngram for given in counts for ngram in set().union(*given))
        self._unseen_rarity = math.log(len(references))
        self._rarity = {g: self._unseen_rarity - math.log(n) for g, n in images_with.items()}
        self._images = list(map(self._index, references, counts))

    def __call__(self, captions: Sequence[Sentence]) -> float:
        return fmean(self._score(*pair) for pair in zip(captions, self._images, strict=True))

    def _index(self, sentences: Sequence[Sentence], counts: list[Counter[_Ngram]]) -> _Image:
        holders = defaultdict(list)
        for place, ngrams in enumerate(counts):
            weights, norms = self._weigh(ngrams)
            for ngram, weight in weights.items():
                holders[ngram].append((place, weight, weight / norms[len(ngram)]))
        return _Image(list(map(_length, sentences)), dict(holders))

    def _score(self, caption: Sentence, image: _Image) -> float:
        weights, norms = self._weigh(_ngrams(caption))
        gaps = (_length(caption) - length for length in image.lengths)
        penalties = [math.exp(-(gap**2) / (2 * _LENGTH_SIGMA**2)) for gap in gaps]
        total = sum(
            min(weight, theirs) * normed * penalties[place] / norms[len(ngram)]
            for ngram, weight in weights.items()
            for place, theirs, normed in image.holders.get(ngram, ())
        )
        return 10 * total / len(_SIZES) / len(penalties)

    def _weigh(self, ngrams: Counter[_Ngram]) -> tuple[dict[_Ngram, float], dict[int, float]]:
        weights = {g: n * self._rarity.get(g, self._unseen_rarity) for g, n in ngrams.items()}
        squares = dict.fromkeys(_SIZES, 0.0)
        for ngram, weight in weights.items():
            squares[len(ngram)] += weight * weight
        return weights, {size: math.sqrt(square) or 1 for size, square in squares.items()}


def _ngrams(words: Sentence) -> Counter[_Ngram]:
    shifted = [words[start:] for start in range(max(_SIZES))]
    return Counter(ngram for size in _SIZES for ngram in zip(*shifted[:size], strict=False))


def _length(words: Sentence) -> int:
    """pycocoevalcap counts the pairs of words."""
    return max(0, len(words) - 1)

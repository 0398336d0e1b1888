"""The two scores of Lister 2022, which are not corpus BLEU.

Each is the mean over captions of NLTK's `sentence_bleu` with smoothing method 1, with all the
weight on one n-gram size: 1 for `sentence_bleu1`, and 4 for `sentence_bleu4_only`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from models.scoring.scores import References, Scores, Sentence

NGRAM_SIZES = {"sentence_bleu1": 1, "sentence_bleu4_only": 4}
_MATCHES_WHEN_NONE = 0.1  # method 1 of Chen and Cherry 2014


def sentence_bleu(captions: Sequence[Sentence], references: References) -> Scores:
    per_image = {
        name: [_score(*pair, size) for pair in zip(captions, references, strict=True)]
        for name, size in NGRAM_SIZES.items()
    }
    return Scores({name: fmean(scores) for name, scores in per_image.items()}, per_image)


def _score(caption: Sentence, references: Sequence[Sentence], size: int) -> float:
    if all(set(caption).isdisjoint(reference) for reference in references):
        return 0.0
    written = _ngrams(caption, size)
    given = [_ngrams(reference, size) for reference in references]
    matches = sum(min(count, max(g[ngram] for g in given)) for ngram, count in written.items())
    precision = (matches or _MATCHES_WHEN_NONE) / max(1, written.total())
    closest = min(map(len, references), key=lambda length: (abs(length - len(caption)), length))
    return precision * min(1.0, math.exp(1 - closest / len(caption)))


def _ngrams(words: Sentence, size: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[start:] for start in range(size)), strict=False))

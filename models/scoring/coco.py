"""BLEU, CIDEr and ROUGE-L, by pycocoevalcap.

Its scorers are called one by one, because its all-in-one evaluator downloads SPICE.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from models.scoring.scores import References, Scores, Sentence, pseudo_values

_BLEU_NAMES = ("bleu1", "bleu2", "bleu3", "bleu4")


def bleu(captions: Sequence[Sentence], references: References) -> Scores:
    scorer = BleuScorer(n=4)
    given, written = _by_image(captions, references)
    for row in given:
        scorer += written[row][0], given[row]
    corpus, per_image = scorer.compute_score(option="closest", verbose=0)
    influence = map(pseudo_values, corpus, _bleu_without_each_image(scorer.ctest))
    named: list[Any] = [
        dict(zip(_BLEU_NAMES, part, strict=True)) for part in (corpus, per_image, influence)
    ]
    return Scores(*named)


def _bleu_without_each_image(images: list[dict[str, Any]]) -> NDArray[np.float64]:
    """A row for each n-gram size, from the counts that pycocoevalcap made."""

    def others(counts: list[Any]) -> NDArray[np.float64]:
        own = np.array(counts, dtype=float).reshape(len(images), -1)
        rest: NDArray[np.float64] = own.sum(axis=0) - own
        return rest

    closest = [min((abs(n - i["testlen"]), n) for n in i["reflen"])[1] for i in images]
    shortness = others(closest) / np.maximum(others([i["testlen"] for i in images]), 1)
    precisions = (others([i["correct"] for i in images]) + 1e-15) / (
        others([i["guess"] for i in images]) + 1e-9
    )
    means = precisions.cumprod(axis=1) ** (1 / np.arange(1, 5))
    scores: NDArray[np.float64] = (means * np.exp(np.minimum(0, 1 - shortness))).T
    return scores


def cider(captions: Sequence[Sentence], references: References) -> Scores:
    return _single("cider", Cider(), captions, references)


def rouge_l(captions: Sequence[Sentence], references: References) -> Scores:
    return _single("rouge_l", Rouge(), captions, references)


def _single(name: str, scorer: Any, captions: Sequence[Sentence], references: References) -> Scores:
    corpus, per_image = scorer.compute_score(*_by_image(captions, references))
    return Scores({name: float(corpus)}, {name: per_image.tolist()})


def _by_image(
    captions: Sequence[Sentence], references: References
) -> tuple[dict[int, list[str]], dict[int, list[str]]]:
    return (
        {row: [" ".join(words) for words in given] for row, given in enumerate(references)},
        {row: [" ".join(words)] for row, words in enumerate(captions)},
    )

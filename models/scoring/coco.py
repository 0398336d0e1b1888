"""BLEU, CIDEr and ROUGE-L, by pycocoevalcap.

Its scorers are called one by one, because its all-in-one evaluator downloads SPICE.
"""

from collections.abc import Sequence
from typing import Any

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from models.scoring.scores import References, Scores, Sentence

BLEU_METRICS = ("bleu1", "bleu2", "bleu3", "bleu4")


def bleu(captions: Sequence[Sentence], references: References) -> Scores:
    corpus, per_image = Bleu(4).compute_score(*_by_image(captions, references), verbose=0)
    return Scores(
        dict(zip(BLEU_METRICS, corpus, strict=True)),
        dict(zip(BLEU_METRICS, per_image, strict=True)),
    )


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

"""Caption metrics. Those that need Java are in `meteor` and `ptb`; nothing here does."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from models.scoring import coco, sentence_bleu
from models.scoring.scores import References, Scores, Sentence, pseudo_values

Objective = Literal[
    "cider",
    "bleu1",
    "bleu2",
    "bleu3",
    "bleu4",
    "rouge_l",
    "sentence_bleu1",
    "sentence_bleu4_only",
    "loss",
]

_SCORERS: dict[tuple[str, ...], Callable[[Sequence[Sentence], References], Scores]] = {
    ("cider",): coco.cider,
    coco.BLEU_METRICS: coco.bleu,
    ("rouge_l",): coco.rouge_l,
    tuple(sentence_bleu.NGRAM_SIZES): sentence_bleu.sentence_bleu,
}
CAPTION_METRICS = tuple(metric for metrics in _SCORERS for metric in metrics)


def score_captions(
    captions: Sequence[Sentence],
    references: References,
    metrics: Collection[str] = CAPTION_METRICS,
) -> Scores:
    """Score one caption for each image against its references, on at least `metrics`."""
    scores = Scores({}, {})
    for offered, scorer in _SCORERS.items():
        if any(metric in metrics for metric in offered):
            scores |= scorer(captions, references)
    return scores


def vocabulary_used(captions: Sequence[Sentence], vocabulary_size: int) -> Scores:
    """Distinct words written, over the vocabulary's size with its special tokens (Tanti 2017)."""
    users = Counter(word for caption in captions for word in set(caption))
    used = len(users) / vocabulary_size
    without = [used - sum(users[word] == 1 for word in set(c)) / vocabulary_size for c in captions]
    return Scores({"vocabulary_used": used}, {}, {"vocabulary_used": pseudo_values(used, without)})


def merit(metric: str, value: float) -> float:
    """`value` with its sign set so that more is better."""
    return -value if metric == "loss" else value


def decoding_metric(objective: Objective) -> Objective:
    """What ranks the decoding options. The loss is the same under all, so CIDEr stands in."""
    return "cider" if objective == "loss" else objective

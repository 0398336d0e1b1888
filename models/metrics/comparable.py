"""Which scores of the same images and references can be compared.

Searches, `--reuse`, reports and `compare` all ask here. Label smoothing does not count, since no
reported loss is smoothed.

| Metric | Needs the same | Because |
|---|---|---|
| any | tokens | it counts them |
| loss | vocabulary | all other words are one unknown token, so the smallest has the lowest loss |
| vocabulary used | vocabulary | its size is the divisor |
| a custom one | function | an edit may change what it measures |
"""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

from models.metrics.registry import Metric


@dataclass(frozen=True)
class ScoredUnder:
    """What a score depends on. Leave out whatever all the scores in question share."""

    vocabulary: Hashable = None
    """Anything that is equal only for equal ones: with the same training captions, its size."""
    tokenizers: Collection[int] = ()
    """The versions that are known to give its references' tokens, as from `versions_alike`."""
    function: Hashable = None
    """The fingerprint of a custom metric."""


def why_not_comparable(metric: Metric, scores: Iterable[ScoredUnder]) -> str | None:
    """Why models cannot be ranked by these scores, as a clause. None if they can."""
    scores = list(scores)
    versions = [set(score.tokenizers) for score in scores if score.tokenizers]
    if versions and not set.intersection(*versions):
        return "their versions of the tokenizer cut the references into different words"
    if metric.depends_on_vocabulary and len({score.vocabulary for score in scores}) > 1:
        return "their vocabularies differ, and a smaller one scores better with no better captions"
    if metric.is_custom and len({score.function for score in scores}) > 1:
        return f"{metric.name} was changed between them, or is random"
    return None

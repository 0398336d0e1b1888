"""Which scores can be compared. Searches, `--reuse`, reports and `compare` all ask here.

Any two scores must come from the same images, and from the same references as tokens. The version
of the tokenizer does not count, since two versions cut most text alike. Some metrics also need the
same vocabulary:

- The loss counts every word outside it as one unknown token, which is easy to predict. So the
  smallest vocabulary has the lowest loss, whatever its captions are worth.
- The share of it that is used has its size as the divisor.

Label smoothing does not count, since no reported loss is smoothed.
"""

from collections.abc import Hashable, Iterable

from models.metrics.registry import Metric


def are_comparable(metric: Metric, vocabularies: Iterable[Hashable]) -> bool:
    """Whether models can be ranked by `metric`, when it is measured on the same references.

    Args:
        vocabularies: For each model, anything that is equal only for equal vocabularies. Its words
            always serve. Among models of the same training captions, so does its size.
    """
    return not metric.depends_on_vocabulary or len(set(vocabularies)) <= 1


def why_not_comparable(metric: Metric) -> str:
    """A sentence for the user, where `are_comparable` says no."""
    return (
        f"{metric.label} cannot be compared across different vocabularies, since a smaller one "
        "scores better without writing better captions."
    )

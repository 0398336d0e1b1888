"""What a reader must know before quoting a score."""

from collections.abc import Sequence

from search.record.intervals import students_t
from search.record.summary import Summary

_ENOUGH_SEEDS = 5


def tokens_behind_scores(versions: Sequence[int]) -> str:
    return (
        f"Scores are on captune's own tokenizer, `words` version "
        f"{' and '.join(map(str, sorted(set(versions))))}: lower-cased runs of letters and digits, "
        "or single characters in a script with no spaces. Most papers use the COCO server's PTB "
        "tokenizer, which `captune evaluate --tokenizer ptb` applies."
    )


def few_seeds(summary: Summary) -> str | None:
    """With one seed, the summary's own `certainty` says what the intervals lack."""
    if len(summary.best.seeds) != 2:
        return None
    return (
        f"With only 2 seeds the intervals are very wide: they span {students_t(1):.1f} standard "
        f"errors each way, where 3 seeds need {students_t(2):.1f} and {_ENOUGH_SEEDS} need "
        f"{students_t(_ENOUGH_SEEDS - 1):.1f}. To add seeds, give the run's command again with "
        f"`--set finalists.seeds={_ENOUGH_SEEDS}`."
    )

"""Withholding a summary's verdicts and differences where the scores behind them do not compare."""

from models.metrics.comparable import ScoredUnder, why_not_comparable
from models.metrics.registry import METRICS
from models.settings import Value
from search.record.distributions import parameter_of
from search.record.summary import Contrast, Finalist, Summary


def without_unfair_verdicts(summary: Summary) -> Summary:
    """The summary, less whatever sets scores over different vocabularies against each other."""
    changes: dict[str, object] = {
        "finalists": [_against_the_winner(entry, summary) for entry in summary.finalists],
        "contrasts": [_between_equals(entry, summary.finalists) for entry in summary.contrasts],
    }
    sizes = (ScoredUnder(entry.vocabulary_size) for entry in summary.finalists)
    if why := why_not_comparable(summary.metric, sizes):
        changes["certainty"] = (
            f"The winner may not be the best. The finalists cannot be ranked by "
            f"{summary.metric.label}: {why}. Search again with another objective."
        )
    return summary.model_copy(update=changes)


def _against_the_winner(finalist: Finalist, summary: Summary) -> Finalist:
    sizes = (ScoredUnder(entry.vocabulary_size) for entry in (finalist, summary.finalists[0]))
    if why_not_comparable(summary.metric, sizes):
        return finalist.model_copy(update={"against_winner": None, "verdict": "not comparable"})
    return finalist


def _between_equals(contrast: Contrast, grid: list[Finalist]) -> Contrast:
    """The contrast, with only the metrics by which its two sides can be compared."""

    def side(value: Value) -> ScoredUnder:
        choices = contrast.held | {contrast.parameter: value}
        wanted = {parameter_of(label): chosen for label, chosen in choices.items()}
        points = (e for e in grid if all(e.parameters.get(n, v) == v for n, v in wanted.items()))
        return ScoredUnder(frozenset(point.vocabulary_size for point in points))

    sides = side(contrast.value), side(contrast.against)
    fair = [name for name in contrast.val if not why_not_comparable(METRICS[name], sides)]
    val, test = ({name: gaps[name] for name in fair} for gaps in (contrast.val, contrast.test))
    return contrast.model_copy(update={"val": val, "test": test})

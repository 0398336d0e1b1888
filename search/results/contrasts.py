"""What one parameter does, from grid points that differ in nothing else."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from models.settings import Value
from search.record.intervals import Difference, Sample, difference
from search.record.summary import Contrast
from search.results.measurement import Measured

_METRICS = ("cider", "bleu4", "vocabulary_used")
_MOST_PAIRS_LISTED = 6

_Choices = tuple[tuple[str, Value], ...]
_Pair = tuple[Measured, Measured]


def contrasts(grid: Sequence[Measured], objective: str) -> Iterator[Contrast]:
    """Each value against its parameter's first: over all matched pairs, then pair by pair."""
    metrics = list(dict.fromkeys((objective, *_METRICS)))
    for (label, value, against), matched in _matched_pairs(grid).items():
        groups: dict[_Choices, list[_Pair]] = {(): list(matched.values())}
        if 1 < len(matched) <= _MOST_PAIRS_LISTED:
            groups |= {held: [pair] for held, pair in matched.items()}
        for held, pairs in groups.items():
            yield Contrast(
                parameter=label,
                value=value,
                against=against,
                held=dict(held),
                pairs=len(pairs),
                val={metric: _mean_gap(pairs, "val_samples", metric) for metric in metrics},
                test={metric: _mean_gap(pairs, "test_samples", metric) for metric in metrics},
            )


def _matched_pairs(
    grid: Sequence[Measured],
) -> dict[tuple[str, Value, Value], dict[_Choices, _Pair]]:
    # A line of the grid: its points share every choice but one.
    lines: dict[tuple[str, _Choices], dict[Value, Measured]] = defaultdict(dict)
    for point in sorted(grid, key=lambda point: point.contender.trial):
        choices = point.contender.records[0].start.choices
        for label, value in choices.items():
            held = tuple(choice for choice in choices.items() if choice[0] != label)
            lines[label, held][value] = point
    found: dict[tuple[str, Value, Value], dict[_Choices, _Pair]] = defaultdict(dict)
    for (label, held), line in lines.items():
        first, *others = line
        for value in others:
            found[label, value, first][held] = line[value], line[first]
    return found


def _mean_gap(pairs: list[_Pair], split: str, metric: str) -> Difference:
    sides = ([getattr(point, split)[metric] for point in side] for side in zip(*pairs, strict=True))
    return difference(*map(Sample.pooled, sides))

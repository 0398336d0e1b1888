"""Comparisons within a run: what one parameter of a grid does, and how the encoders rank."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from data.store.stores import label_in
from models.settings import Value
from search.record.intervals import Difference, Sample, difference, figure
from search.record.ranking import best_on_each_store
from search.record.summary import BestOnStore, Contrast
from search.results.measurement import Measured, measure_on_validation
from search.scheduler.budget import Budget
from search.scheduler.executor import Executor

_METRICS = ("cider", "bleu4", "vocabulary_used")
_MOST_PAIRS_LISTED = 6

_Choices = tuple[tuple[str, Value], ...]
_Pair = tuple[Measured, Measured]
_Matched = dict[tuple[str, Value, Value], dict[_Choices, _Pair]]


def contrasts(grid: Sequence[Measured], objective: str) -> Iterator[Contrast]:
    """Each value against its parameter's first, from configurations that differ in nothing else.

    The mean over all such pairs comes first, and then each pair if they are few.
    """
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


def _matched_pairs(grid: Sequence[Measured]) -> _Matched:
    """The pairs that differ in one choice: by its label and two values, then by what they share."""
    # A line of the grid: its configurations share every choice but one.
    lines: dict[tuple[str, _Choices], dict[Value, Measured]] = defaultdict(dict)
    for config in sorted(grid, key=lambda config: config.candidate.trial):
        choices = config.candidate.records[0].start.choices
        for label, value in choices.items():
            held = tuple(choice for choice in choices.items() if choice[0] != label)
            lines[label, held][value] = config
    found: _Matched = defaultdict(dict)
    for (label, held), line in lines.items():
        first, *others = line
        for value in others:
            found[label, value, first][held] = line[value], line[first]
    return found


def _mean_gap(pairs: list[_Pair], split: str, metric: str) -> Difference:
    sides = ([getattr(each, split)[metric] for each in side] for side in zip(*pairs, strict=True))
    return difference(*map(Sample.pooled, sides))


def compare_encoders(
    executor: Executor, measured: list[Measured], budget: Budget
) -> Iterator[BestOnStore]:
    """Each store's best configuration against the winner, `measured[0]`, on validation alone.

    A store with no finalist is shown by its best trial.
    """
    coordinator = executor.coordinator
    if len(coordinator.stores) < 2:
        return
    winner, objective = measured[0], coordinator.run_state.objective
    finalists = {label_in(m.parameters): m for m in reversed(measured)}
    trials = best_on_each_store(coordinator.run_state.ranking())
    for label in coordinator.stores:
        best, trial = finalists.get(label), trials.get(label)
        has_time = budget.until(budget.end_of_extras) > 0
        if not best and trial and has_time and coordinator.has_weights(trial):
            best = measure_on_validation(executor, trial, winner)
        if best:
            sample, record = best.val_samples[objective.name], best.candidate.records[0]
            gap = difference(sample, winner.val_samples[objective.name])
            yield BestOnStore(
                features=label,
                trial=record.number,
                state=record.state,
                fresh_seeds=best.fresh_seeds,
                val=figure(sample, objective),
                against_winner=None if best is winner else gap,
            )

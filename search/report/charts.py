"""The charts of a search's course, and of what mattered in it."""

import textwrap
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from models.history import Epoch, best_epoch
from models.settings import Value
from search.console.output import printable, short
from search.record.state import TrialRecord
from search.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    SMALL,
    WIDE,
    Chart,
    drawing,
    legend,
)
from search.report.importance import NO_EFFECT, scale_of
from search.report.ranges import ranges_of
from search.report.run_view import RunView

_COLOURS = {"pruned": GREY, "unfinished": GREEN, "complete": BLUE}
_LABEL_WIDTH, _LABEL_LINES = 14, 4
_MOST_TICKS = 9

_Numbers = NDArray[np.float64]


def course_of_the_search(run: RunView) -> list[Chart]:
    """The charts of how the search went, except those for which there is nothing to show yet."""
    charts = (_best_against_compute(run), _learning_curves(run), _winners_losses(run))
    return [chart for chart in charts if chart]


def importance(shares: dict[str, float]) -> Chart:
    chart = Chart("Parameter importance")
    with drawing(chart, (WIDE[0], 0.85 + 0.24 * len(shares))) as axes:
        axes.barh(list(shares)[::-1], list(shares.values())[::-1], color=BLUE, height=0.62)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_xlabel("Share of the importance")
        axes.grid(visible=False, axis="y")
    return chart


def score_by(run: RunView, name: str) -> Chart:
    """A scatter plot of each training's score against its value of one parameter."""
    chart, scale = Chart(f"Score by {name}"), scale_of(run, name)
    shown = [r for r in run.compared if name in r.start.drawn or not scale]
    values = [record.start.settled.get(name, NO_EFFECT) for record in shown]
    scores = np.array([record.score for record in shown])
    with drawing(chart, SMALL) as axes:
        if scale:
            xs = np.array(values, dtype=float)
            axes.set_xscale(scale)
            # The axis spans the whole range searched, so that a trial at its edge is seen to be.
            ends = (end for span in ranges_of(run, name) for end in (span.low, span.high))
            axes.update_datalim([(end, scores[0]) for end in (*ends, *xs)])
        else:
            xs = _draw_columns(axes, values, scores)
        for state, colour in _COLOURS.items():
            chosen = [record.state == state for record in shown]
            axes.plot(xs[chosen], scores[chosen], "o", color=colour, markersize=3.5, alpha=0.8)
        won = [bool(run.leader and r.number == run.leader.trial) for r in shown]
        axes.plot(xs[won], scores[won], "o", color=ORANGE, markersize=5.5)
        axes.set(xlabel=name, ylabel=f"Validation {run.objective.label}")
    return chart


def _draw_columns(axes: Axes, values: list[Value], scores: _Numbers) -> _Numbers:
    """Draw a labelled column and a median for each value. Returns each score's jittered x."""
    kinds = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    columns = np.array([kinds.index(value) for value in values])
    for column in range(len(kinds)):
        middle = median(scores[columns == column])
        axes.hlines(middle, column - 0.32, column + 0.32, color=INK, linewidth=1.2)
    # Numbers may skip labels, since a reader can guess those between. Names may not.
    every = 1 if isinstance(kinds[0], str) else -(-len(kinds) // _MOST_TICKS)
    labels = [_wrapped(printable(short(kind))) for kind in kinds[::every]]
    slant: Any = {"rotation": 25, "ha": "right"} if sum(map(len, labels)) > 28 else {}
    axes.set_xticks(range(0, len(kinds), every), labels, **slant)
    axes.set_xlim(-0.6, len(kinds) - 0.4)
    axes.grid(visible=False, axis="x")
    return np.random.default_rng(0).uniform(columns - 0.18, columns + 0.18, len(values))


def _wrapped(label: str) -> str:
    return textwrap.fill(label, _LABEL_WIDTH, max_lines=_LABEL_LINES, placeholder="…")


def _best_against_compute(run: RunView) -> Chart | None:
    if not (points := run.scores_by_compute()):
        return None
    chart = Chart("Best score against compute")
    unit, name = (3600, "hours") if points[-1][0] > 7200 else (60, "minutes")
    times, scores, improved = map(np.array, zip(*points, strict=True))
    with drawing(chart) as axes:
        axes.plot(times / unit, scores, "o", color=BLUE, markersize=4, label="a complete trial")
        steps = (
            [*times[improved] / unit, times[-1] / unit],
            [*scores[improved], scores[improved][-1]],
        )
        axes.step(*steps, where="post", color=ORANGE, zorder=1, label="the best so far")
        axes.set(xlabel=f"Trial time in all, in {name}", ylabel=f"Validation {run.objective.label}")
        axes.set_xlim(left=0)
        legend(axes)
    return chart


def _learning_curves(run: RunView) -> Chart | None:
    if not run.compared:
        return None
    chart = Chart("Learning curves")
    with drawing(chart) as axes:
        for state, colour in _COLOURS.items():
            records = [record for record in run.compared if record.state == state]
            curves = [[(e.epoch, e.objective) for e in record.epochs] for record in records]
            if curves:
                axes.add_collection(
                    LineCollection(curves, colors=colour, linewidths=0.9, alpha=0.7)
                )
                ends = zip(*(curve[-1] for curve in curves), strict=True)
                marker, label = "x" if state == "pruned" else ".", run.state_of(records[-1])
                axes.plot(*ends, marker, color=colour, markersize=5, mew=1.2, label=label)
        for record in run.compared:
            if run.leader and record.number == run.leader.trial:
                curve = [(epoch.epoch, epoch.objective) for epoch in record.epochs]
                axes.plot(*zip(*curve, strict=True), ".-", color=ORANGE, label=run.leader_is)
        _mark_self_critical(axes, run.compared, lambda epoch: epoch.objective)
        decoding = ", greedy" if run.objective.judges_captions else ""
        axes.set(xlabel="Epoch", ylabel=f"Validation {run.objective.label}{decoding}")
        axes.xaxis.set_major_locator(_epoch_ticks(axes))
        legend(axes)
    return chart


def _winners_losses(run: RunView) -> Chart | None:
    if run.leader is None:
        return None
    chart = Chart("The winner's loss, by seed")
    with drawing(chart) as axes:
        for record in run.leader.records:
            epochs, best = record.epochs, best_epoch(record.epochs)
            numbers = [epoch.epoch for epoch in epochs]
            axes.plot(numbers, [e.train_loss for e in epochs], ".-", color=GREY, label="training")
            axes.plot(numbers, [e.val_loss for e in epochs], ".-", color=BLUE, label="validation")
            axes.plot(best.epoch, best.val_loss, "o", color=ORANGE, zorder=3, label="kept epoch")
        _mark_self_critical(axes, run.leader.records, lambda epoch: epoch.val_loss)
        axes.set(xlabel="Epoch", ylabel="Loss per word")
        axes.xaxis.set_major_locator(_epoch_ticks(axes))
        legend(axes)
    return chart


def _epoch_ticks(axes: Axes) -> MaxNLocator:
    """Ticks at whole epochs, unless the curves end too early for that."""
    return MaxNLocator(integer=True, min_n_ticks=1 if axes.dataLim.x0 >= 1 else 3)


def _mark_self_critical(
    axes: Axes, records: list[TrialRecord], height: Callable[[Epoch], float]
) -> None:
    """Mark each training's first self-critical epoch, which varies with early stopping."""
    firsts = (next((e for e in record.epochs if e.self_critical), None) for record in records)
    if points := [(epoch.epoch, height(epoch)) for epoch in firsts if epoch]:
        style: Any = {"color": INK, "fillstyle": "none", "markersize": 7, "zorder": 4}
        axes.plot(*zip(*points, strict=True), ">", label="first self-critical epoch", **style)

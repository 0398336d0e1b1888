"""The report's charts, as SVG."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from models.training.history import kept_epoch
from search.report.console import printable, short
from search.report.run_view import RunView
from search.report.what_mattered import is_continuous, is_logarithmic, values_of

_BLUE, _ORANGE, _GREY, _INK = "#2563a8", "#d9590b", "#a9b0ba", "#39414d"
_COLOURS = {"pruned": _GREY, "unfinished": "#8fb9a0", "complete": _BLUE}
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "captune",
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": _GREY,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}
_WIDE, _SMALL = (4.0, 2.9), (3.0, 2.2)
_LONGEST_LABEL = 14
_MOST_TICKS = 9


@dataclass
class Chart:
    title: str
    svg: bytes = b""

    @property
    def address(self) -> str:
        """As an image, nothing in a chart can act on the page."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


def course_of_the_search(run: RunView) -> list[Chart]:
    charts = (_best_against_compute(run), _learning_curves(run), _winners_losses(run))
    return [chart for chart in charts if chart]


def importance(shares: dict[str, float]) -> Chart:
    chart = Chart("Parameter importance")
    with _drawing(chart, (_WIDE[0], 0.7 + 0.24 * len(shares))) as axes:
        axes.barh(list(shares)[::-1], list(shares.values())[::-1], color=_BLUE, height=0.62)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(visible=False, axis="y")
    return chart


def score_by(run: RunView, name: str) -> Chart:
    values, chart = values_of(run, name), Chart(name)
    scores = np.array([record.score for record in run.compared])
    with _drawing(chart, _SMALL) as axes:
        if is_continuous(values):
            places = np.array(values, dtype=float)
            if is_logarithmic(places.tolist()):
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter(lambda number, _: f"{number:g}")
                axes.xaxis.set_minor_formatter("")
        else:
            kinds = sorted(set(values), key=lambda value: (isinstance(value, str), value))
            columns = np.array([kinds.index(value) for value in values])
            places = columns + np.random.default_rng(0).uniform(-0.18, 0.18, len(values))
            for column in range(len(kinds)):
                middle = median(scores[columns == column])
                axes.hlines(middle, column - 0.32, column + 0.32, color=_INK, linewidth=1.2)
            every = -(-len(kinds) // _MOST_TICKS)
            labels = [printable(short(kind))[-_LONGEST_LABEL:] for kind in kinds[::every]]
            slant = {"rotation": 25, "ha": "right"} if sum(map(len, labels)) > 28 else {}
            axes.set_xticks(range(0, len(kinds), every), labels, **slant)  # type: ignore[arg-type]
            axes.set_xlim(-0.6, len(kinds) - 0.4)
            axes.grid(visible=False, axis="x")
        for state, colour in _COLOURS.items():
            chosen = [record.state == state for record in run.compared]
            axes.plot(places[chosen], scores[chosen], "o", color=colour, markersize=3.5, alpha=0.8)
        won = [bool(run.leader and r.number == run.leader.trial) for r in run.compared]
        axes.plot(places[won], scores[won], "o", color=_ORANGE, markersize=5.5)
        axes.set_ylabel(run.objective.label)
    return chart


def _best_against_compute(run: RunView) -> Chart | None:
    if not (points := run.scores_by_compute()):
        return None
    chart = Chart("Best score against compute")
    unit, name = (3600, "hours") if points[-1][0] > 7200 else (60, "minutes")
    times, scores, improved = map(np.array, zip(*points, strict=True))
    with _drawing(chart, _WIDE) as axes:
        axes.plot(times / unit, scores, "o", color=_BLUE, markersize=4, label="a complete trial")
        steps = (
            [*times[improved] / unit, times[-1] / unit],
            [*scores[improved], scores[improved][-1]],
        )
        axes.step(*steps, where="post", color=_ORANGE, zorder=1, label="the best so far")
        axes.set(xlabel=f"Trial time in all, in {name}", ylabel=f"Validation {run.objective.label}")
        axes.set_xlim(left=0)
        _legend(axes)
    return chart


def _learning_curves(run: RunView) -> Chart | None:
    if not run.compared:
        return None
    chart = Chart("Learning curves")
    with _drawing(chart, _WIDE) as axes:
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
                axes.plot(*zip(*curve, strict=True), ".-", color=_ORANGE, label="winner")
        axes.set(xlabel="Epoch", ylabel=f"Validation {run.objective.label}, greedy")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _legend(axes)
    return chart


def _winners_losses(run: RunView) -> Chart | None:
    if run.leader is None:
        return None
    chart = Chart("The winner's loss, a line for each seed")
    with _drawing(chart, _WIDE) as axes:
        for record in run.leader.records:
            epochs, kept = record.epochs, kept_epoch(record.epochs)
            numbers = [epoch.epoch for epoch in epochs]
            axes.plot(numbers, [e.train_loss for e in epochs], ".-", color=_GREY, label="training")
            axes.plot(numbers, [e.val_loss for e in epochs], ".-", color=_BLUE, label="validation")
            axes.plot(kept.epoch, kept.val_loss, "o", color=_ORANGE, zorder=3, label="kept epoch")
        axes.set(xlabel="Epoch", ylabel="Loss per word")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _legend(axes)
    return chart


def _legend(axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    place: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0, "ncols": 4}
    axes.legend(once.values(), once.keys(), handlelength=1.2, columnspacing=1.2, **place)


@contextmanager
def _drawing(chart: Chart, inches: tuple[float, float]) -> Iterator[Axes]:
    # The browser draws the text, so it does not matter that matplotlib's font lacks a letter.
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=inches, layout="constrained")
        yield figure.subplots()
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(drawn := io.BytesIO(), format="svg", metadata=blank)
    chart.svg = drawn.getvalue()

"""The report's section on quality against size and against latency, with the Pareto fronts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from matplotlib.ticker import EngFormatter

from models.metrics.registry import Metric
from search.console.output import short
from search.console.scores import score_text
from search.console.table import Table
from search.record.journal import ModelProfile
from search.record.rejected import describe_rejected
from search.record.state import TrialRecord
from search.report.drawing import BLUE, GREY, INK, ORANGE, Chart, drawing, legend
from search.report.run_view import RunView
from search.report.sections import Section

_LOGARITHMIC_FROM = 10
_MOST_NUMBERED = 12


@dataclass(frozen=True)
class Entry:
    """A configuration. Its score is its trial's, or in a whole grid the mean over its seeds."""

    record: TrialRecord
    score: float

    @property
    def profile(self) -> ModelProfile:
        return self.record.footprint


@dataclass(frozen=True)
class Cost:
    """A measure that quality is traded against: size or latency."""

    name: str
    key: str
    """Its name in a space's `limits`, and in a `ModelProfile`."""
    axis: str

    def of(self, entry: Entry) -> float:
        """The entry's cost, or 0 if it was not measured."""
        return float(getattr(entry.profile, self.key) or 0)


SIZE = Cost("size", "parameter_count", "Parameters")
_LATENCY = Cost("latency", "latency_ms", "Latency in ms")


def trade_offs_section(run: RunView) -> Section | None:
    entries = list(_entries(run))
    measured = {cost: some for cost in (SIZE, _LATENCY) if (some := list(filter(cost.of, entries)))}
    if not (measured or run.rejected):
        return None
    fronts = {cost: pareto_front(some, cost, run.objective) for cost, some in measured.items()}
    return Section(
        "Size",
        "Quality against size and latency",
        notes=list(_notes(run, entries)),
        tables=[_table(run, fronts)] if fronts else [],
        charts=[_chart(run, some, cost, fronts[cost]) for cost, some in measured.items()],
    )


def pareto_front(entries: list[Entry], cost: Cost, objective: Metric) -> list[Entry]:
    """The entries that no other beats on both cost and score, cheapest first. Ties are all kept."""
    front: list[Entry] = []
    for entry in sorted(entries, key=lambda e: (cost.of(e), -objective.signed_score(e.score))):
        last = front[-1] if front else entry
        is_equal = (cost.of(entry), entry.score) == (cost.of(last), last.score)
        if is_equal or objective.signed_score(entry.score) > objective.signed_score(last.score):
            front.append(entry)
    return front


def _entries(run: RunView) -> Iterator[Entry]:
    by_trial = defaultdict(list)
    for record in run.compared:
        by_trial[record.number].append(record)
    for records in by_trial.values():
        counted = [record for record in records if record.state == "complete"] or records
        yield Entry(counted[0], fmean(record.score or 0 for record in counted))


def _notes(run: RunView, entries: list[Entry]) -> Iterator[str]:
    words = {"parameter_count": "{:,} parameters", "latency_ms": "{:g} ms"}
    rejected = describe_rejected(run.rejected)
    if limits := [words[name].format(most) for name, most in run.about.limits.items()]:
        yield f"No model may exceed {' or '.join(limits)}. {rejected}"
    elif run.rejected:
        yield rejected
    if cpus := sorted({entry.profile.timed_on for entry in entries if _LATENCY.of(entry)}):
        yield (
            "Latency is the time from one photo's features to a caption of full length, under the "
            f"search's slowest decoding option, on one core of {' or of '.join(cpus)}. "
            "Neither it nor the size includes the encoder. Other work on the machine, such as the "
            "trials, can double a timing, so trust only large gaps."
        )
    if lacking := sum(not _LATENCY.of(entry) for entry in entries):
        yield f"Of the {len(entries):,} scored configurations, {lacking:,} were not timed."


def _table(run: RunView, fronts: dict[Cost, list[Entry]]) -> Table:
    listed = {entry.record.number: entry for front in fronts.values() for entry in front}
    rows = [
        [
            str(entry.record.number),
            run.state_of(entry.record),
            score_text(entry.score, 4),
            f"{entry.profile.parameter_count:,}",
            f"{entry.profile.latency_ms:.2f} ms" if _LATENCY.of(entry) else "",
            " and ".join(cost.name for cost, front in fronts.items() if entry in front),
            *(short(entry.record.start.parameters.get(name, "")) for name in run.varying),
        ]
        for entry in sorted(listed.values(), key=SIZE.of)
    ]
    headings = ["Trial", "State", run.objective.label, "Parameters", "Latency", "For its"]
    title = "The best for their size or latency: no other is at once as good and as cheap."
    if len(run.run_state):
        note = "Scores are the search's. A trial that is not complete has the one that it reached."
    else:
        note = "Each score is a mean over the seeds, each under its own best decoding."
    return Table(title, [*headings, *run.varying], rows, note=note)


def _chart(run: RunView, entries: list[Entry], cost: Cost, front: list[Entry]) -> Chart:
    def coordinates(some: list[Entry]) -> tuple[list[float], list[float]]:
        return list(map(cost.of, some)), [entry.score for entry in some]

    chart = Chart(f"Quality against {cost.name}")
    complete = [entry for entry in entries if entry.record.state == "complete"]
    leading = [entry for entry in entries if run.leader and entry.record.number == run.leader.trial]
    groups = (
        ([entry for entry in entries if entry.record.state != "complete"], GREY, "not complete"),
        (complete, BLUE, "complete"),
        (leading, ORANGE, run.leader_is),
    )
    with drawing(chart) as axes:
        axes.step(*coordinates(front), where="post", color=INK, linewidth=0.8)
        for some, colour, label in groups:
            if some:
                axes.plot(*coordinates(some), "o", color=colour, markersize=4, label=label)
        axes.plot(*coordinates(front), "o", color=INK, mfc="none", markersize=8, label="unbeaten")
        for entry in front if len(front) <= _MOST_NUMBERED else []:
            place, number = (cost.of(entry), entry.score), str(entry.record.number)
            axes.annotate(number, place, (-4, 5), textcoords="offset points", ha="right", size=7)
        costs = list(map(cost.of, entries))
        if (limit := run.about.limits.get(cost.key)) and limit < _LOGARITHMIC_FROM * max(costs):
            axes.axvline(limit, color=GREY, linestyle="--", linewidth=1, label="limit")
        if max(costs) > _LOGARITHMIC_FROM * min(costs):
            axes.set_xscale("log")
        else:
            axes.locator_params(axis="x", nbins=5)
            axes.xaxis.set_major_formatter(EngFormatter(sep="") if cost is SIZE else "{x:g}")
        axes.set(xlabel=cost.axis, ylabel=f"Validation {run.objective.label}")
        axes.margins(0.1)
        legend(axes)
    return chart

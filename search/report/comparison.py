"""The winners of several runs, side by side and in pairs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from data.io.files import write_json, write_text
from data.io.publishing import publishing
from models.metrics.comparable import why_not_comparable
from models.metrics.registry import METRICS, in_table_order
from search.console.output import demo_notice, duration, short
from search.console.scores import score_text
from search.console.table import Table, flattened, markdown_prose
from search.record.intervals import Difference, difference
from search.record.outputs import COMPARISON
from search.report import tables
from search.report.compared_runs import HELD_OUT, ComparedRun, read_runs, without_seen_photos
from search.report.ranges import searched
from search.report.run_view import encoder_of

# The largest ratio of two runs' budgets that draws no warning. Beyond it they may explain a gap.
_EQUAL_ENOUGH = 1.5


class Comparison:
    """The tables and warnings that compare finished runs with the same held-out data."""

    def __init__(self, paths: list[Path]) -> None:
        runs, left_out = without_seen_photos(read_runs(paths))
        self._runs, self._pairs = runs, _pairs(runs)
        self.warnings = [*filter(None, [left_out]), *_warnings(runs)]
        self._setup = [_setup_table(runs), *filter(None, [_ranges_table(runs)])]
        title = "Paired differences, with 95% intervals."
        gaps = _pairs_table(self._pairs, lambda pair: tables.signed(pair.gap), title)
        self.tables = [_scores_table(runs), gaps, *self._setup]

    def write(self, out: Path) -> None:
        """Write compare.md, compare.tex and compare.json into `out`."""
        with publishing(out, COMPARISON) as draft:
            write_text(draft / "compare.md", self._as_markdown())
            write_text(draft / "compare.tex", self._as_latex())
            write_json(draft / "compare.json", self._as_json())

    def _as_markdown(self) -> str:
        parts = [*map(markdown_prose, self.warnings), *map(Table.as_markdown, self.tables)]
        return "\n\n".join(parts) + "\n"

    def _as_latex(self) -> str:
        printed = [_paper_scores(self._runs), _paper_pairs(self._pairs), *self._setup]
        comments = [f"% {flattened(warning)}" for warning in self.warnings]
        return "\n".join([*comments, *(table.as_latex() for table in printed)])

    def _as_json(self) -> dict[str, object]:
        shown = {"objective", "trials", "core_seconds", "best"}
        runs = {run.name: run.summary.model_dump(include=shown) for run in self._runs}
        differences = [vars(p) | {"gap": dict(p.gap), "verdict": p.verdict} for p in self._pairs]
        return {"runs": runs, "differences": differences, "warnings": self.warnings}


@dataclass(frozen=True)
class _Pair:
    """One metric's paired difference between two runs' winners: `first` minus `second`."""

    first: str
    second: str
    split: str
    metric: str
    gap: Difference

    @property
    def verdict(self) -> str:
        if not self.gap.is_clear:
            return "cannot be told apart"
        ahead = METRICS[self.metric].signed_score(self.gap.mean) > 0
        return f"{self.first if ahead else self.second} is better"


def _warnings(runs: list[ComparedRun]) -> list[str]:
    """Each way in which the comparison may be unfair, or its intervals misleading."""
    warnings = [demo_notice()] if any(run.summary.demo for run in runs) else []
    spent, tried = [run.summary.core_seconds for run in runs], [run.trainings for run in runs]
    if max(spent) > _EQUAL_ENOUGH * min(spent) or max(tried) > _EQUAL_ENOUGH * min(tried):
        budgets = "; ".join(
            f"{run.name} tried {run.trainings:,} in {duration(run.summary.core_seconds)}"
            for run in runs
        )
        warnings.append(f"The budgets are unequal, which favours the larger: {budgets}.")
    if len({run.scores.fingerprints["train"].model_dump_json() for run in runs}) > 1:
        warnings.append("The runs were trained on different images or captions.")
    if len({run.summary.objective for run in runs}) > 1:
        warnings.append("The runs chose their winners by different objectives.")
    for metric in dict.fromkeys(run.summary.objective for run in runs):
        if why := _why_not_comparable(metric, [run for run in runs if metric in run.scores.test]):
            warnings.append(f"The runs cannot all be compared by {METRICS[metric].label}: {why}.")
    warnings += [f"{run.name}: {doubt}" for run in runs for doubt in run.view.doubts]
    if cut_short := [run.name for run in runs if run.summary.cut_short]:
        warnings.append(f"{', '.join(cut_short)}: the time budget cut the search short.")
    warnings += [
        f"{run.name}: its winner is {run.summary.best.name}, whose cost is not counted here."
        for run in runs
        if run.summary.best.reused_from
    ]
    if single := [run.name for run in runs if len(run.summary.best.seeds) == 1]:
        warnings.append(
            f"{', '.join(single)}: with one seed, the intervals leave out the noise between seeds, "
            "so they are too narrow."
        )
    if few := {run.name: warning for run in runs if (warning := tables.few_seeds(run.summary))}:
        warnings.append(f"{', '.join(few)}: {next(iter(few.values()))}")
    return warnings


def _why_not_comparable(metric: str, runs: Iterable[ComparedRun]) -> str | None:
    return why_not_comparable(METRICS[metric], (run.scored_under for run in runs))


def _is_comparable(metric: str, runs: Sequence[ComparedRun]) -> bool:
    """Whether all these runs have the metric, and can be set against each other by it."""
    return all(metric in run.scores.test for run in runs) and not _why_not_comparable(metric, runs)


def _pairs(runs: list[ComparedRun]) -> list[_Pair]:
    """Each later run minus each earlier one."""
    metrics = dict.fromkeys([*(run.summary.objective for run in runs), "cider", "bleu4"])
    return [
        _Pair(a.name, b.name, split, m, difference(*(getattr(r.scores, split)[m] for r in (a, b))))
        for b, a in combinations(runs, 2)
        for split in HELD_OUT
        for m in metrics
        if _is_comparable(m, (a, b))
    ]


def _scores_table(runs: list[ComparedRun]) -> Table:
    tests = [run.summary.best.test for run in runs]
    rows, left_out = [], []
    for name in in_table_order(metric for metric in tests[0] if all(metric in t for t in tests)):
        if why := _why_not_comparable(name, runs):
            left_out.append(f"{METRICS[name].label} is left out: {why}.")
        else:
            cells = (
                f"{score_text(test[name].mean)} ({tables.interval(test[name])})" for test in tests
            )
            rows.append([METRICS[name].label, *cells])
    title = "The winners' test scores, with 95% intervals."
    note = " ".join([*left_out, tables.tokens_behind_scores([run.data.tokenizer for run in runs])])
    return Table(title, ["Metric", *(run.name for run in runs)], rows, note=note)


def _paper_scores(runs: list[ComparedRun]) -> Table:
    rows = [([run.name], run.summary.best) for run in runs]
    data = " and ".join(dict.fromkeys(tables.data_name(run.summary) for run in runs))
    objectives = [r.summary.metric for r in runs if _is_comparable(r.summary.objective, runs)]
    tokenizers = [run.data.tokenizer for run in runs]
    return tables.models_table(["Model"], rows, objectives, data, tokenizers)


def _paper_pairs(pairs: list[_Pair]) -> Table:
    def gap(pair: _Pair) -> str:
        return tables.signed(pair.gap, percent=tables.is_scaled(METRICS[pair.metric]))

    scale = tables.scale_of_scores([METRICS[pair.metric] for pair in pairs])
    return _pairs_table(pairs, gap, f"Paired differences, {scale}, with 95% intervals.")


def _pairs_table(pairs: list[_Pair], gap: Callable[[_Pair], str], title: str) -> Table:
    rows = [
        [f"{p.first} minus {p.second}", p.split, METRICS[p.metric].label, gap(p), p.verdict]
        for p in pairs
    ]
    return Table(title, ["Runs", "Split", "Metric", "Difference", "Verdict"], rows)


def _setup_table(runs: list[ComparedRun]) -> Table:
    """How the winners differ, and what each run spent."""
    winners = [run.summary.best for run in runs]
    names = tables.differing([best.parameters for best in winners])
    rows = [[name, *(short(best.parameters.get(name, "")) for best in winners)] for name in names]
    rows += [
        ["Decoding", *(str(best.decoding) for best in winners)],
        ["Encoder", *(encoder_of(run.data) for run in runs)],
        ["Tokenizer", *(f"words, version {run.data.tokenizer}" for run in runs)],
        ["Parameters", *(f"{best.parameter_count:,}" for best in winners)],
        ["Seeds", *(str(len(best.seeds)) for best in winners)],
        ["Configurations tried", *(f"{run.trainings:,}" for run in runs)],
        ["Core time", *(duration(run.summary.core_seconds) for run in runs)],
    ]
    return Table("The winners, and the compute spent.", ["", *(run.name for run in runs)], rows)


def _ranges_table(runs: list[ComparedRun]) -> Table | None:
    ranges = [searched(run.view) for run in runs]
    names = dict.fromkeys(name for each in ranges for name in each)
    rows = [[name, *(each.get(name, "not searched") for each in ranges)] for name in names]
    return Table("The ranges searched.", ["", *(run.name for run in runs)], rows) if rows else None

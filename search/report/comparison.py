"""The winners of several runs, side by side and in pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from data.errors import InputError
from data.io.files import write_json, write_text
from models.metrics.registry import METRICS, in_table_order
from search.console.output import demo_notice, duration, short
from search.console.scores import score_text
from search.console.table import Table, flattened, markdown_prose
from search.record.description import DataRecord
from search.record.folder import RunFolder
from search.record.intervals import Difference, difference
from search.record.summary import Summary, WinnerScores
from search.report import tables
from search.report.ranges import searched
from search.report.run_view import RunView, encoder_of

# The largest ratio of two runs' budgets that draws no warning. Beyond it they may explain a gap.
_EQUAL_ENOUGH = 1.5


class Comparison:
    """The tables and warnings that compare finished runs with the same held-out data."""

    def __init__(self, paths: list[Path]) -> None:
        self._runs = runs = _read(paths)
        for run in runs[1:]:
            _require_same_data(runs[0], run)
        self.warnings, self._pairs = _warnings(runs), _pairs(runs)
        self._setup = [_setup_table(runs), *filter(None, [_ranges_table(runs)])]
        title = "Paired differences, with 95% intervals."
        gaps = _pairs_table(self._pairs, lambda pair: tables.signed(pair.gap), title)
        self.tables = [_scores_table(runs), gaps, *self._setup]

    def write(self, out: Path) -> None:
        """Write compare.md, compare.tex and compare.json into `out`."""
        out.mkdir(parents=True, exist_ok=True)
        parts = [*map(markdown_prose, self.warnings), *map(Table.as_markdown, self.tables)]
        write_text(out / "compare.md", "\n\n".join(parts) + "\n")
        printed = [_paper_scores(self._runs), _paper_pairs(self._pairs), *self._setup]
        comments = [f"% {flattened(warning)}" for warning in self.warnings]
        write_text(out / "compare.tex", "\n".join([*comments, *(t.as_latex() for t in printed)]))
        shown = {"objective", "trials", "core_seconds", "best"}
        runs = {run.name: run.summary.model_dump(include=shown) for run in self._runs}
        differences = [vars(p) | {"gap": dict(p.gap), "verdict": p.verdict} for p in self._pairs]
        content = {"runs": runs, "differences": differences, "warnings": self.warnings}
        write_json(out / "compare.json", content)


@dataclass(frozen=True)
class _Run:
    """What a comparison needs of one finished run."""

    name: str
    summary: Summary
    scores: WinnerScores
    data: DataRecord
    searched: dict[str, str]

    @property
    def trainings(self) -> int:
        """The configurations tried: the trials, or else those of the whole grid."""
        return sum(self.summary.trials.values()) or len(self.summary.finalists)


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


def _read(paths: list[Path]) -> list[_Run]:
    if len({path.resolve() for path in paths}) != len(paths) or len(paths) < 2:
        raise InputError("Give two or more different runs to compare.")
    names_differ = len({path.resolve().name for path in paths}) == len(paths)
    runs = []
    for path in paths:
        view = RunView.of(RunFolder(path))
        if view.summary is None:
            raise InputError(f"{path} has not finished. Give its command again, to let it end.")
        name = view.name if names_differ else str(path)
        scores = WinnerScores.read(path)
        runs.append(_Run(name, view.summary, scores, view.about.data, searched(view)))
    return runs


def _require_same_data(first: _Run, other: _Run) -> None:
    for split in ("test", "val"):
        ours, theirs = first.scores.fingerprints[split], other.scores.fingerprints[split]
        if ours != theirs:
            what = "images" if ours.images != theirs.images else "references"
            raise InputError(
                f"{first.name} and {other.name} have different {split} {what}, so their scores "
                "cannot be compared. Run both on stores made from the same captions and splits."
            )


def _warnings(runs: list[_Run]) -> list[str]:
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
    elif len({run.data.metric_check for run in runs}) > 1:
        warnings.append(
            f"{runs[0].summary.objective} scored the same captions differently in these runs. "
            "Unless it is random, its figures cannot be compared."
        )
    if single := [run.name for run in runs if len(run.summary.best.seeds) == 1]:
        warnings.append(
            f"{', '.join(single)}: with one seed, the intervals leave out the noise between seeds, "
            "so they are too narrow."
        )
    if few := {run.name: warning for run in runs if (warning := tables.few_seeds(run.summary))}:
        warnings.append(f"{', '.join(few)}: {next(iter(few.values()))}")
    if len({run.data.tokenizer for run in runs}) > 1:
        warnings.append(
            "The runs have different versions of the tokenizer, which cut a few words outside "
            "ASCII differently."
        )
    return warnings


def _pairs(runs: list[_Run]) -> list[_Pair]:
    """Each later run minus each earlier one."""
    metrics = dict.fromkeys([*(run.summary.objective for run in runs), "cider", "bleu4"])
    return [
        _Pair(a.name, b.name, split, m, difference(*(getattr(r.scores, split)[m] for r in (a, b))))
        for b, a in combinations(runs, 2)
        for split in ("test", "val")
        for m in metrics
        if m in a.scores.test and m in b.scores.test  # Other runs lack a custom metric.
    ]


def _scores_table(runs: list[_Run]) -> Table:
    tests = [run.summary.best.test for run in runs]
    rows = []
    for name in in_table_order(tests[0]):
        if all(name in test for test in tests):
            cells = (
                f"{score_text(test[name].mean)} ({tables.interval(test[name])})" for test in tests
            )
            rows.append([METRICS[name].label, *cells])
    title = "The winners' test scores, with 95% intervals."
    note = tables.tokens_behind_scores([run.data.tokenizer for run in runs])
    return Table(title, ["Metric", *(run.name for run in runs)], rows, note=note)


def _paper_scores(runs: list[_Run]) -> Table:
    rows = [([run.name], run.summary.best) for run in runs]
    data = " and ".join(dict.fromkeys(tables.data_name(run.summary) for run in runs))
    objectives = [run.summary.metric for run in runs]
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


def _setup_table(runs: list[_Run]) -> Table:
    """How the winners differ, and what each run spent."""
    winners = [run.summary.best for run in runs]
    names = tables.differing([best.parameters for best in winners])
    rows = [[name, *(short(best.parameters.get(name, "")) for best in winners)] for name in names]
    stores = [run.data.used_by(run.summary.best.parameters) for run in runs]
    rows += [
        ["Decoding", *(str(best.decoding) for best in winners)],
        ["Encoder", *(encoder_of(store) for store in stores)],
        ["Tokenizer", *(f"words, version {run.data.tokenizer}" for run in runs)],
        ["Parameters", *(f"{best.parameter_count:,}" for best in winners)],
        ["Seeds", *(str(len(best.seeds)) for best in winners)],
        ["Configurations tried", *(f"{run.trainings:,}" for run in runs)],
        ["Core time", *(duration(run.summary.core_seconds) for run in runs)],
    ]
    return Table("The winners, and the compute spent.", ["", *(run.name for run in runs)], rows)


def _ranges_table(runs: list[_Run]) -> Table | None:
    names = dict.fromkeys(name for run in runs for name in run.searched)
    rows = [[name, *(run.searched.get(name, "not searched") for run in runs)] for name in names]
    return Table("The ranges searched.", ["", *(run.name for run in runs)], rows) if rows else None

"""Runs, trainings and results files, side by side and in pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from data.captions.caption_set import ReadOptions
from data.errors import counted
from data.io.files import write_json, write_text
from data.io.publishing import publishing
from data.store.reader import Split
from models.metrics.comparable import why_not_comparable
from models.metrics.registry import METRICS, in_table_order
from search.console.output import demo_notice, duration, short
from search.console.scores import score_text
from search.console.table import Prose, Table, flattened, markdown_prose
from search.record.intervals import Difference, difference
from search.record.outputs import COMPARISON
from search.record.state import is_pretrained
from search.report import tables
from search.report.compared import HELD_OUT, ComparedModel, ComparedRun
from search.report.compared_captions import (
    examples_table,
    largest_differences,
    may_have_other_ids,
    variety_of,
    variety_table,
)
from search.report.paired_scores import Scored, score_inputs
from search.report.pairing import FEWEST_PHOTOS, REASONS, Pairing
from search.report.ranges import searched

# The largest ratio of two runs' budgets that draws no warning. Beyond it they may explain a gap.
_EQUAL_ENOUGH = 1.5


class Comparison:
    """The tables and warnings that compare some inputs on the photos which they have in common.

    `references` is a caption source, read with `options`. By default it is an input's store.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        references: Path | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        self._pairing = pairing = Pairing(paths, references, options or ReadOptions())
        self._inputs = inputs = score_inputs(pairing)
        self._pairs, self._examples = _pairs(inputs), largest_differences(pairing, inputs)
        cut = pairing.references.tokenize
        self._varieties = {each.name: variety_of(list(map(cut, each.captions))) for each in inputs}
        self.warnings = list(_warnings(pairing, inputs))
        photos, has_seeds = len(inputs[0].captions), any(len(each.seeds) > 1 for each in inputs)
        details = (
            _photos_table(pairing),
            variety_table(self._varieties, photos, has_seeds=has_seeds),
            examples_table(self._examples),
            _setup_table(pairing.models),
            _ranges_table(_runs(inputs)),
        )
        self._details = list(filter(None, details))
        title = "Paired differences, with 95% intervals."
        gaps = _pairs_table(self._pairs, lambda pair: tables.signed(pair.gap), title)
        self.tables = [_scores_table(inputs, pairing.references.version), gaps, *self._details]

    def write(self, out: Path) -> None:
        """Write compare.md, compare.tex and compare.json into `out`."""
        with publishing(out, COMPARISON) as draft:
            write_text(draft / "compare.md", self._as_markdown())
            write_text(draft / "compare.tex", self._as_latex())
            write_json(draft / "compare.json", self.as_json())

    def as_json(self) -> dict[str, Any]:
        splits = self._pairing.splits.items()
        return {
            "runs": {
                each.name: _entry(each) | {"variety": self._varieties[each.name]}
                for each in self._inputs
            },
            "differences": [vars(pair) | {"gap": dict(pair.gap)} for pair in self._pairs],
            "warnings": self.warnings,
            "photos": {split: len(paired.photos) for split, paired in splits},
            "left_out": {split: paired.left_out for split, paired in splits},
            "examples": self._examples,
        }

    def _as_markdown(self) -> str:
        parts = [*map(markdown_prose, self.warnings), *map(Table.as_markdown, self.tables)]
        return "\n\n".join(parts) + "\n"

    def _as_latex(self) -> str:
        scores = _paper_scores(self._pairing, self._inputs)
        printed = [scores, _paper_pairs(self._pairs), *self._details]
        comments = [f"% {flattened(warning)}" for warning in self.warnings]
        return "\n".join([*comments, *(table.as_latex() for table in printed)])


@dataclass(frozen=True)
class _Pair:
    """One metric's paired difference between two inputs: `first` minus `second`."""

    first: str
    second: str
    split: str
    metric: str
    gap: Difference
    verdict: str

    @classmethod
    def of(cls, first: Scored, second: Scored, split: Split, metric: str) -> "_Pair":
        ours, theirs = (each.samples[split][metric] for each in (first, second))
        gap, verdict = difference(ours, theirs), "cannot be told apart"
        if gap.is_clear and len(ours.by_image) >= FEWEST_PHOTOS:
            better = first if METRICS[metric].signed_score(gap.mean) > 0 else second
            verdict = f"{better.name} is better"
        return cls(first.name, second.name, split, metric, gap, verdict)


def _entry(scored: Scored) -> dict[str, Any]:
    """An input in compare.json. Each has its figures on the paired photos under `best`."""
    source, figures = scored.source, scored.figures
    entry: dict[str, Any] = {"best": {}}
    if isinstance(source, ComparedRun):
        entry = source.summary.model_dump(include={"objective", "trials", "core_seconds", "best"})
        if objective := figures.get("val", {}).get(source.summary.objective):
            entry["best"]["score"] = objective.mean
    for split in HELD_OUT:
        entry["best"][split] = {m: dict(figure) for m, figure in figures.get(split, {}).items()}
    return entry | {"kind": source.kind}


def _runs(inputs: Sequence[Scored]) -> list[ComparedRun]:
    return [each.source for each in inputs if isinstance(each.source, ComparedRun)]


def _objectives(inputs: Sequence[Scored]) -> list[str]:
    """The runs' objectives, and any custom metric of a training."""
    custom = (name for each in inputs for name in each.samples["test"] if METRICS[name].is_custom)
    return list(dict.fromkeys([*(run.summary.objective for run in _runs(inputs)), *custom]))


def _warnings(pairing: Pairing, inputs: list[Scored]) -> Iterator[str]:
    """Each way in which the comparison may be unfair, or its intervals misleading."""
    counts = {split: sum(paired.left_out.values()) for split, paired in pairing.splits.items()}
    if left_out := " and ".join(counted(n, f"{split} photo") for split, n in counts.items() if n):
        yield f"Every score here leaves out {left_out}, so it may differ from an input's own."
    yield from pairing.warnings
    store, models = pairing.references.store, pairing.models
    if any(model.demo for model in models) or (store and store.manifest.demo):
        yield demo_notice()
    for each in inputs:
        if may_have_other_ids(pairing, each):
            yield (
                f"{each.name}: its captions fit their photos hardly better than they fit others. "
                f"Check that its numbers are those of {pairing.references.name}, and --keyed-by."
            )
    for metric in _objectives(inputs):
        having = [each for each in inputs if metric in each.samples["test"]]
        why = _why_not_comparable(metric, having)
        if why is None and len(having) < 2 and metric not in ("cider", "bleu4"):
            why = "fewer than two have recorded it on these photos"
        if why:
            yield f"They cannot all be compared by {METRICS[metric].label}: {why}."
    yield from _warnings_of_models(models)
    if pairing.files:
        names = ", ".join(file.name for file in pairing.files)
        yield f"{names}: a results file does not show whether its system was trained on the photos."
    yield from _warnings_of_runs(_runs(inputs))
    yield from _warnings_of_seeds(inputs)


def _warnings_of_models(models: list[ComparedModel]) -> Iterator[str]:
    if len({m.scores.fingerprints["train"].model_dump_json() for m in models if m.scores}) > 1:
        yield "The models were trained on different images or captions."
    yield from (f"{model.name}: {doubt}" for model in models for doubt in model.doubts)
    if tuned := [m.name for m in models if is_pretrained(m.parameters)]:
        yield f"{', '.join(tuned)}: the base model's own training data may hold these photos."


def _warnings_of_runs(runs: list[ComparedRun]) -> Iterator[str]:
    spent, tried = [run.summary.core_seconds for run in runs], [run.trainings for run in runs]
    if runs and any(max(each) > _EQUAL_ENOUGH * min(each) for each in (spent, tried)):
        budgets = "; ".join(
            f"{run.name} tried {run.trainings:,} in {duration(run.summary.core_seconds)}"
            for run in runs
        )
        yield f"The budgets are unequal, which favours the larger: {budgets}."
    if len({run.summary.objective for run in runs}) > 1:
        yield "The runs chose their winners by different objectives."
    if cut_short := [run.name for run in runs if run.summary.cut_short]:
        yield f"{', '.join(cut_short)}: the time budget cut the search short."
    for run in runs:
        if (best := run.summary.best).reused_from:
            yield f"{run.name}: its winner is {best.name}, whose cost is not counted here."


def _warnings_of_seeds(inputs: list[Scored]) -> Iterator[str]:
    single = [each for each in inputs if len(each.seeds) == 1]
    for run in _runs(single):
        if len(run.summary.best.seeds) > 1:
            yield (
                f"{run.name} had to be scored anew, and has kept the captions of only one seed. "
                "Its own command writes those of all."
            )
    if single:
        yield (
            f"{', '.join(each.name for each in single)}: with one seed, the intervals leave out "
            "the noise between seeds, so they are too narrow to judge a method by."
        )
    several = _runs([each for each in inputs if len(each.seeds) > 1])
    if few := {run.name: text for run in several if (text := tables.few_seeds(run.summary))}:
        yield f"{', '.join(few)}: {next(iter(few.values()))}"


def _why_not_comparable(metric: str, inputs: Sequence[Scored]) -> str | None:
    models = (each.source for each in inputs if isinstance(each.source, ComparedModel))
    return why_not_comparable(METRICS[metric], (model.scored_under for model in models))


def _is_comparable(metric: str, inputs: Sequence[Scored], split: Split = "test") -> bool:
    """Whether all these have the metric, and can be set against each other by it."""
    have_it = all(metric in each.samples[split] for each in inputs)
    return have_it and not _why_not_comparable(metric, inputs)


def _pairs(inputs: list[Scored]) -> list[_Pair]:
    """Each later input minus each earlier one."""
    metrics = dict.fromkeys([*_objectives(inputs), "cider", "bleu4"])
    return [
        _Pair.of(a, b, split, m)
        for b, a in combinations(inputs, 2)
        for split in a.samples
        for m in metrics
        if _is_comparable(m, (a, b), split)
    ]


def _scores_table(inputs: list[Scored], tokenizer: int) -> Table:
    tests = [each.test for each in inputs]
    rows, left_out = [], []
    for name in in_table_order(metric for metric in tests[0] if all(metric in t for t in tests)):
        if why := _why_not_comparable(name, inputs):
            left_out.append(f"{METRICS[name].label} is left out: {why}.")
        else:
            cells = (
                f"{score_text(test[name].mean)} ({tables.interval(test[name])})" for test in tests
            )
            rows.append([METRICS[name].label, *cells])
    title = f"Scores on {counted(len(inputs[0].captions), 'test photo')}, with 95% intervals."
    note = " ".join([*left_out, tables.tokens_behind_scores([tokenizer])])
    return Table(title, ["Metric", *(each.name for each in inputs)], rows, note=note)


def _paper_scores(pairing: Pairing, inputs: list[Scored]) -> Table:
    references, rows = pairing.references, [([each.name], each) for each in inputs]
    store, is_demo = references.store, any(model.demo for model in pairing.models)
    data = "DEMO DATA" if is_demo or (store and store.manifest.demo) else references.name
    extra = [METRICS[name] for name in _objectives(inputs) if _is_comparable(name, inputs)]
    return tables.models_table(["Model"], rows, extra, data, [references.version])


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
    return Table(title, ["Pair", "Split", "Metric", "Difference", "Verdict"], rows)


def _photos_table(pairing: Pairing) -> Table:
    """How many photos were paired, and why the others were not."""
    splits = pairing.splits.values()
    rows = [["Paired", *(f"{len(paired.photos):,}" for paired in splits)]]
    rows += [
        [Prose(f"Left out. {text}"), *(f"{paired.left_out.get(key, 0):,}" for paired in splits)]
        for key, text in REASONS.items()
        if any(key in paired.left_out for paired in splits)
    ]
    title = f"The photos, with the references of {pairing.references.name}."
    return Table(title, ["", *pairing.splits], rows)


def _setup_table(models: list[ComparedModel]) -> Table | None:
    """How the models differ, and what each run spent."""
    if not models:
        return None
    given = tables.differing([model.parameters for model in models])
    values = [{name: model.every_parameter.get(name, "") for name in given} for model in models]
    rows = [[name, *(short(own[name]) for own in values)] for name in tables.differing(values)]
    rows += [
        ["Decoding", *(str(model.decoding) for model in models)],
        ["Encoder", *(model.encoder for model in models)],
        ["Tokenizer", *(f"words, version {m.data.tokenizer}" if m.data else "" for m in models)],
        ["Parameters", *(f"{model.parameter_count:,}" for model in models)],
    ]
    of_a_run: dict[str, Callable[[ComparedRun], str]] = {
        "Seeds": lambda run: str(len(run.summary.best.seeds)),
        "Configurations tried": lambda run: f"{run.trainings:,}",
        "Core time": lambda run: duration(run.summary.core_seconds),
    }
    for heading, cell in of_a_run.items():
        if any(cells := [cell(m) if isinstance(m, ComparedRun) else "" for m in models]):
            rows.append([heading, *cells])
    return Table("The models, and the compute spent.", ["", *(m.name for m in models)], rows)


def _ranges_table(runs: list[ComparedRun]) -> Table | None:
    ranges = [searched(run.view) for run in runs]
    names = dict.fromkeys(name for each in ranges for name in each)
    rows = [[name, *(each.get(name, "not searched") for each in ranges)] for name in names]
    return Table("The ranges searched.", ["", *(run.name for run in runs)], rows) if rows else None

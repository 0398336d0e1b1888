"""The tables of a finished run's scores, and the caveats that go with them.

The report and the terminal show scores as they are. The tables for a paper have a row for each
model and scores times 100, as captioning papers do.
"""

from collections.abc import Mapping, Sequence, Sized
from typing import Protocol

from data.errors import counted
from models.metrics.registry import METRICS, Metric, in_table_order
from models.settings import Value
from search.console.output import pairs, short
from search.console.scores import score_text
from search.console.table import Table
from search.record.intervals import Difference, Figure, students_t
from search.record.migrate import in_column_order
from search.record.summary import Finalist, Result, Summary

_BLEUS = ("bleu1", "bleu2", "bleu3", "bleu4")
_GRID_METRICS = ("vocabulary_used", "cider", "meteor", "rouge_l", *_BLEUS)
_PAPER_METRICS = (*_BLEUS, "meteor", "rouge_l", "cider")
_NAMING_A_MODEL = ("cell", "features")
_ENOUGH_SEEDS = 5


class _Tested(Protocol):
    """A `Result`, or an input of a comparison."""

    @property
    def test(self) -> Mapping[str, Figure]: ...

    @property
    def seeds(self) -> Sized: ...


_Model = tuple[Sequence[str], _Tested]
"""One model in a table for a paper: the cells that name it, and its scores."""


def answer_tables(summary: Summary) -> list[Table]:
    """The winner's table, and those of the others that apply to the run."""
    makers = (_winner_table, _baselines_table, finalists_table, _grid_table, _contrasts_table)
    return [table for make in makers if (table := make(summary))]


def _winner_table(summary: Summary) -> Table:
    best = summary.best
    metrics = in_table_order(metric for metric in best.test if metric in best.val)
    cells = (mean_and_sd, interval)
    rows = [
        [METRICS[m].label, *(cell(split[m]) for split in (best.test, best.val) for cell in cells)]
        for m in metrics
    ]
    headings = ["Metric", "Test", "95% interval", "Validation", "95% interval"]
    title = f"The winner on {data_name(summary)}: {_over_seeds(best)}."
    return Table(title, headings, rows, metrics.index(summary.objective))


def _baselines_table(summary: Summary) -> Table | None:
    """What could be had with no search, and how it compares with the winner."""
    if not summary.baselines:
        return None
    names = {"nearest": "The nearest training photos", "zero_shot": "The untrained model"}
    rows = [
        [
            f"The model of {entry.run}" if entry.run else names[entry.name],
            *(mean_and_sd(split[entry.metric]) for split in (entry.test, entry.val)),
            "it is the winner" if entry.delivered else signed(entry.against_winner),
            f"{entry.images['test']:,} and {entry.images['val']:,}",
        ]
        for entry in summary.baselines
    ]
    note = "Differences are on validation, with 95% intervals."
    for prompt in (entry.prompt for entry in summary.baselines if entry.prompt):
        shown = prompt.replace("`", "'")  # A note's backticks mark code.
        note += f' The untrained model was asked "{shown}"'
    if any(entry.run for entry in summary.baselines):
        note += (
            " An earlier model is scored on the photos that it was not trained on, and is set "
            "against the model in `model/` on just those."
        )
    headings = ["Baseline", "Test", "Validation", "Against the winner", "Photos"]
    return Table(f"Baselines by {summary.metric.for_decodings.label}.", headings, rows, note=note)


def finalists_table(summary: Summary) -> Table | None:
    """Each finalist's validation score, and its gap to the winner. None for a sole finalist."""
    if len(summary.finalists) < 2:
        return None
    entries = summary.finalists
    names = differing([entry.parameters for entry in entries])
    first = summary.best_of_search_is
    columns = {
        "Trial": [str(entry.trial) for entry in entries],
        "Verdict": [first, *(entry.verdict for entry in entries[1:])],
    }
    mean, note = "Retrained", "Retrained is the mean (sd) over fresh seeds"
    if summary.search_counts_as_seed:
        mean, note = "All seeds", "All seeds is the mean (sd) over the search's seed and fresh ones"
        columns["Seeds"] = [str(len(entry.seeds)) for entry in entries]
    if summary.metric.judges_captions:
        note += (
            ", all under the one decoding that is best on their mean. The retrainings' table and "
            "finalists.csv give each seed under its own best decoding, which can be higher"
        )
    if any(entry.search_score is not None for entry in entries):
        note += ". In search is the one seed for which the trial was picked, so it is optimistic"
        columns["In search"] = [score_text(entry.search_score or 0) for entry in entries]
    columns |= {
        mean: [mean_and_sd(entry.val[summary.objective]) for entry in entries],
        f"Against the {first}": [signed(entry.against_winner) for entry in entries],
        "Differs in": [
            pairs({n: e.parameters[n] for n in names if n in e.parameters}) for e in entries
        ],
    }
    title = f"Finalists by validation {summary.metric.label}, with 95% intervals."
    return Table(title, list(columns), list(zip(*columns.values(), strict=True)), 0, f"{note}.")


def _tested_grid(summary: Summary) -> list[Finalist]:
    """Every configuration of the grid, if `top: all` had them all tested, and else nothing."""
    entries = sorted((e for e in summary.finalists if e.test), key=lambda entry: entry.trial)
    return entries if len(entries) > 1 else []


def _grid_table(summary: Summary) -> Table | None:
    """Every configuration of the grid on the test split, as in table 1 of Tanti 2017."""
    if not (entries := _tested_grid(summary)):
        return None
    names = differing([entry.parameters for entry in entries])
    wanted = dict.fromkeys((*_GRID_METRICS, summary.objective))
    metrics = [metric for metric in wanted if all(metric in entry.test for entry in entries)]
    rows = [
        [short(entry.parameters.get(name, "")) for name in names]
        + [mean_and_sd(entry.test[metric]) for metric in metrics]
        for entry in entries
    ]
    title = f"Test scores on {data_name(summary)}: {_over_seeds(entries[0])}."
    won = entries.index(summary.finalists[0])
    return Table(title, [*names, *(METRICS[metric].label for metric in metrics)], rows, won)


def _contrasts_table(summary: Summary) -> Table | None:
    """The effect of each single choice in a whole grid, with all else held equal."""
    if not summary.contrasts:
        return None
    metrics = list(dict.fromkeys(metric for entry in summary.contrasts for metric in entry.test))

    def cell(gaps: Mapping[str, Difference], metric: str) -> str:
        return signed(gaps[metric]) if metric in gaps else "not comparable"

    rows = [
        [
            f"{entry.parameter}: {short(entry.value)} minus {short(entry.against)}",
            pairs(entry.held) or (f"mean of {entry.pairs} pairs" if entry.pairs > 1 else ""),
            cell(entry.val, summary.objective),
            *(cell(entry.test, metric) for metric in metrics),
        ]
        for entry in summary.contrasts
    ]
    title = (
        "Differences between grid points that differ in one choice, with 95% intervals. "
        "Where an interval holds zero, the two cannot be told apart."
    )
    on_test = (f"{METRICS[metric].label}, test" for metric in metrics)
    return Table(title, ["Change", "At", f"{summary.metric.label}, validation", *on_test], rows)


def _over_seeds(result: Result) -> str:
    seeds = len(result.seeds)
    return f"mean (sd) over {seeds} seeds" if seeds > 1 else "one seed"


def data_name(summary: Summary) -> str:
    return "DEMO DATA" if summary.demo else summary.data


def results_table(summary: Summary, tokenizer: int) -> Table:
    """The table of results.tex: the whole grid if it was tested, and else the winner."""
    best, data = summary.best, data_name(summary)
    if not (grid := _tested_grid(summary)):
        details = [str(best.parameters[n]) for n in _NAMING_A_MODEL if n in best.parameters]
        name = f"{best.parameters['architecture']}" + (f" ({', '.join(details)})" * bool(details))
        chosen = f"Decoding: {best.decoding}."
        return models_table(
            ["Model"], [([name], best)], [summary.metric], data, [tokenizer], chosen
        )
    names = differing([entry.parameters for entry in grid])
    rows = [([short(e.parameters.get(name, "")) for name in names], e) for e in grid]
    values = summary.finalists[0].parameters
    won = pairs({name: values[name] for name in names if name in values})
    extra = [summary.metric, METRICS["vocabulary_used"]]
    return models_table(names, rows, extra, data, [tokenizer], f"The best on validation: {won}.")


def models_table(
    headings: Sequence[str],
    models: Sequence[_Model],
    extra: Sequence[Metric],
    data: str,
    tokenizers: Sequence[int],
    remark: str = "",
) -> Table:
    """A table for a paper, with the usual metrics and then the `extra` ones."""
    wanted = {name: METRICS[name] for name in _PAPER_METRICS} | {m.name: m for m in extra}
    metrics = [m for m in wanted.values() if all(m.name in result.test for _, result in models)]
    rows = [[*names, *(_cell(result.test[m.name], m) for m in metrics)] for names, result in models]
    seeds = sorted({len(result.seeds) for _, result in models})
    over = " or ".join([*map(str, seeds[:-1]), counted(seeds[-1], "seed")])
    title = f"Test scores on {data}, {scale_of_scores(metrics)}: "
    title += f"{'one seed' if seeds == [1] else f'mean ± standard deviation over {over}'}."
    versions = " and ".join(map(str, sorted(set(tokenizers))))
    note = f"Captions are tokenized by captune (version {versions}), not by PTB. {remark}"
    return Table(title, [*headings, *(metric.label for metric in metrics)], rows, note=note)


def is_scaled(metric: Metric) -> bool:
    """Whether a paper prints this metric times 100. The loss and a custom metric are left alone."""
    return metric.judges_captions and metric.name in METRICS


def scale_of_scores(metrics: Sequence[Metric]) -> str:
    """The words in a table's title that say how a paper scales these metrics."""
    unscaled = dict.fromkeys(metric.label for metric in metrics if not is_scaled(metric))
    return f"times 100 (except {', '.join(unscaled)})" if unscaled else "times 100"


def _cell(figure: Figure, metric: Metric) -> str:
    return " ± ".join(_mean_with_sd(figure, percent=is_scaled(metric)))


def tokens_behind_scores(versions: Sequence[int]) -> str:
    """The caveat that scores depend on the tokenizer, naming its versions."""
    return (
        f"Scores are on captune's own tokenizer, `words` version "
        f"{' and '.join(map(str, sorted(set(versions))))}: lower-cased runs of letters and digits, "
        "or single characters in a script with no spaces. Most papers use the COCO server's PTB "
        "tokenizer, which `captune evaluate --tokenizer ptb` applies."
    )


def few_seeds(summary: Summary) -> str | None:
    """The caveat that two seeds give wide intervals. `Summary.certainty` has that for one seed."""
    if len(summary.best.seeds) != 2:
        return None
    remedy = f"with `--set finalists.seeds={_ENOUGH_SEEDS}`"
    if summary.search_counts_as_seed and not summary.best.confirmed:
        remedy = "with no time budget"
    return (
        f"With only 2 seeds the intervals are very wide: they span {students_t(1):.1f} standard "
        f"errors each way, where 3 seeds need {students_t(2):.1f} and {_ENOUGH_SEEDS} need "
        f"{students_t(_ENOUGH_SEEDS - 1):.1f}. To add seeds, give the run's command again "
        f"{remedy}."
    )


def mean_and_sd(figure: Figure) -> str:
    mean, *sd = _mean_with_sd(figure)
    return f"{mean} ({sd[0]})" if sd else mean


def _mean_with_sd(figure: Figure, *, percent: bool = False) -> list[str]:
    numbers = [figure.mean] if figure.sd is None else [figure.mean, figure.sd]
    return [score_text(number, beside=figure.mean, percent=percent) for number in numbers]


def interval(figure: Figure) -> str:
    return " to ".join(score_text(end, beside=figure.mean) for end in (figure.low, figure.high))


def signed(gap: Difference | None, *, percent: bool = False) -> str:
    """A difference with its interval. The winner has none from itself, and gets an empty cell."""
    if gap is None:
        return ""
    numbers = gap.mean, gap.low, gap.high
    largest = max(map(abs, numbers))
    mean, low, high = (score_text(n, sign="+", beside=largest, percent=percent) for n in numbers)
    return f"{mean} ({low} to {high})"


def differing(configurations: Sequence[Mapping[str, Value]]) -> list[str]:
    """The parameters that tell the configurations apart, except sizes that just follow another."""
    names = in_column_order(name for configuration in configurations for name in configuration)
    columns = {name: [c.get(name) for c in configurations] for name in names}

    def follows_hidden_size(name: str) -> bool:
        return name in ("embedding_size", "image_embedding_size") and all(
            c[name] == c.get("hidden_size") for c in configurations if name in c
        )

    varying = (name for name, values in columns.items() if len(set(values) - {None}) > 1)
    return [name for name in varying if not follows_hidden_size(name)]

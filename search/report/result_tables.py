"""The tables that a run's summary gives."""

from collections.abc import Mapping, Sequence

from models.scoring.metrics import METRICS, in_table_order
from models.settings import Value
from search.record.format_1 import in_column_order
from search.record.intervals import Difference, Figure
from search.record.summary import Finalist, Summary
from search.report.console import pairs, short
from search.report.table import Table

_GRID_METRICS = (
    "vocabulary_used",
    "cider",
    "meteor",
    "rouge_l",
    "bleu1",
    "bleu2",
    "bleu3",
    "bleu4",
)


def mean_and_sd(figure: Figure) -> str:
    return f"{figure.mean:.3f}" + ("" if figure.sd is None else f" ({figure.sd:.3f})")


def interval(figure: Figure) -> str:
    return f"{figure.low:.3f} to {figure.high:.3f}"


def signed(gap: Difference) -> str:
    return f"{gap.mean:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})"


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


def answer_tables(summary: Summary) -> list[Table]:
    """The winner's table, and those of the others that apply to the run."""
    makers = (winner_table, finalists_table, grid_table, contrasts_table)
    return [table for make in makers if (table := make(summary))]


def winner_table(summary: Summary) -> Table:
    best = summary.best
    metrics = in_table_order(metric for metric in best.test if metric in best.val)
    cells = (mean_and_sd, interval)
    rows = [
        [METRICS[m].label, *(cell(split[m]) for split in (best.test, best.val) for cell in cells)]
        for m in metrics
    ]
    headings = ["Metric", "Test", "95% interval", "Validation", "95% interval"]
    title = f"The winner on {data_name(summary)}: {_over_seeds(summary)}."
    return Table(title, headings, rows, metrics.index(summary.objective))


def finalists_table(summary: Summary) -> Table | None:
    if len(summary.finalists) < 2:
        return None
    names = differing([entry.parameters for entry in summary.finalists])
    entries = summary.finalists
    columns = {
        "Trial": [str(entry.trial) for entry in entries],
        "Verdict": [entry.verdict for entry in entries],
    }
    note = "Retrained is the mean (sd) over fresh seeds"
    if summary.metric.judges_captions:
        note += (
            ", all under the one decoding that is best on their mean. The retrainings' table and "
            "finalists.csv give each seed under its own best decoding, which can be higher"
        )
    if any(entry.search_score is not None for entry in entries):
        note += ". In search is the one seed for which the trial was picked, so it is optimistic"
        columns["In search"] = [f"{entry.search_score or 0:.3f}" for entry in entries]
    columns |= {
        "Retrained": [mean_and_sd(entry.val[summary.objective]) for entry in entries],
        "Against the winner": [
            signed(e.against_winner) if e.against_winner else "" for e in entries
        ],
        "Differs in": [
            pairs({n: e.parameters[n] for n in names if n in e.parameters}) for e in entries
        ],
    }
    title = f"Finalists by validation {summary.metric.label}, with 95% intervals."
    return Table(title, list(columns), list(zip(*columns.values(), strict=True)), 0, f"{note}.")


def tested_grid(summary: Summary) -> list[Finalist]:
    """Empty unless `top: all` had every grid point tested."""
    entries = sorted((e for e in summary.finalists if e.test), key=lambda entry: entry.trial)
    return entries if len(entries) > 1 else []


def grid_table(summary: Summary) -> Table | None:
    """Every grid point on the test split, as in table 1 of Tanti 2017."""
    if not (entries := tested_grid(summary)):
        return None
    names = differing([entry.parameters for entry in entries])
    wanted = dict.fromkeys((*_GRID_METRICS, summary.objective))
    metrics = [metric for metric in wanted if all(metric in entry.test for entry in entries)]
    rows = [
        [short(entry.parameters.get(name, "")) for name in names]
        + [mean_and_sd(entry.test[metric]) for metric in metrics]
        for entry in entries
    ]
    title = f"Test scores on {data_name(summary)}: {_over_seeds(summary)}."
    won = [entry.trial for entry in entries].index(summary.best.trial)
    return Table(title, [*names, *(METRICS[metric].label for metric in metrics)], rows, won)


def contrasts_table(summary: Summary) -> Table | None:
    if not summary.contrasts:
        return None
    metrics, objective = list(summary.contrasts[0].test), summary.objective
    rows = [
        [
            f"{entry.parameter}: {short(entry.value)} minus {short(entry.against)}",
            pairs(entry.held) or (f"mean of {entry.pairs} pairs" if entry.pairs > 1 else ""),
            signed(entry.val[objective]),
            *(signed(entry.test[metric]) for metric in metrics),
        ]
        for entry in summary.contrasts
    ]
    title = (
        "Differences between grid points that differ in one choice, with 95% intervals. "
        "Where an interval holds zero, the two cannot be told apart."
    )
    on_test = (f"{METRICS[metric].label}, test" for metric in metrics)
    return Table(title, ["Change", "At", f"{summary.metric.label}, validation", *on_test], rows)


def _over_seeds(summary: Summary) -> str:
    seeds = len(summary.best.seeds)
    return f"mean (sd) over {seeds} seeds" if seeds > 1 else "one seed"


def data_name(summary: Summary) -> str:
    return "DEMO DATA" if summary.demo else summary.data

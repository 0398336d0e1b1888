"""Results as captioning papers print them: a row for each model, and scores times 100."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from data.errors import counted
from models.scoring.metrics import METRICS, Metric
from search.record.intervals import Figure
from search.record.summary import Summary
from search.report.console import pairs, short
from search.report.result_tables import data_name, differing, tested_grid
from search.report.table import Table

_USUAL = ("bleu1", "bleu2", "bleu3", "bleu4", "meteor", "rouge_l", "cider")
_NAMING_A_MODEL = ("cell", "features")


@dataclass(frozen=True)
class ModelRow:
    names: Sequence[str]
    test: Mapping[str, Figure]
    seeds: int


def results_table(summary: Summary, tokenizer: int) -> Table:
    """Every grid point if all were tested, and else the winner."""
    best, data = summary.best, data_name(summary)
    if not (grid := tested_grid(summary)):
        details = [str(best.parameters[n]) for n in _NAMING_A_MODEL if n in best.parameters]
        name = f"{best.parameters['architecture']}" + (f" ({', '.join(details)})" * bool(details))
        row = ModelRow([name], best.test, len(best.seeds))
        chosen = f"Decoding: {best.decoding}."
        return models_table(["Model"], [row], [summary.metric], data, [tokenizer], chosen)
    names = differing([entry.parameters for entry in grid])
    rows = [
        ModelRow([short(e.parameters.get(name, "")) for name in names], e.test, len(e.seeds))
        for e in grid
    ]
    won = pairs({name: best.parameters[name] for name in names if name in best.parameters})
    extra = [summary.metric, METRICS["vocabulary_used"]]
    return models_table(names, rows, extra, data, [tokenizer], f"The best on validation: {won}.")


def models_table(
    headings: Sequence[str],
    models: Sequence[ModelRow],
    extra: Sequence[Metric],
    data: str,
    tokenizers: Sequence[int],
    remark: str = "",
) -> Table:
    """`extra` metrics follow the usual ones."""
    wanted = {metric.name: metric for metric in (*(METRICS[name] for name in _USUAL), *extra)}
    metrics = [m for m in wanted.values() if all(m.name in model.test for model in models)]
    rows = [[*m.names, *(_cell(m.test[each.name], each) for each in metrics)] for m in models]
    seeds = sorted({model.seeds for model in models})
    over = " or ".join([*map(str, seeds[:-1]), counted(seeds[-1], "seed")])
    title = f"Test scores on {data}, times 100{exceptions(metrics)}: "
    title += f"{'one seed' if seeds == [1] else f'mean ± standard deviation over {over}'}."
    versions = " and ".join(map(str, sorted(set(tokenizers))))
    note = f"Captions are tokenized by captune (version {versions}), not by PTB. {remark}"
    return Table(title, [*headings, *(metric.label for metric in metrics)], rows, note=note)


def is_scaled(metric: Metric) -> bool:
    """The loss is no score, and the scale of a user's own metric is the user's."""
    return metric.judges_captions and metric.name in METRICS


def exceptions(metrics: Sequence[Metric]) -> str:
    as_they_are = dict.fromkeys(metric.label for metric in metrics if not is_scaled(metric))
    return f" (except {', '.join(as_they_are)})" if as_they_are else ""


def as_printed(number: float, metric: Metric, sign: str = "") -> str:
    return f"{100 * number:{sign}.1f}" if is_scaled(metric) else f"{number:{sign}.3f}"


def _cell(figure: Figure, metric: Metric) -> str:
    numbers = [figure.mean] if figure.sd is None else [figure.mean, figure.sd]
    return " ± ".join(as_printed(number, metric) for number in numbers)

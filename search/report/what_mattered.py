"""Which parameters moved the score, and whether the space was wide enough."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from models.settings import Value
from models.training.history import kept_epoch
from search.report.console import short
from search.report.run_view import RunView

_MOST_CATEGORIES = 8
_FEWEST_FOR_IMPORTANCE = 4
_TRIALS_PER_PARAMETER = 10
_EDGE_SHARE = 0.05
# A winner at one of these has nowhere further to go.
_NATURAL_ENDS = (0, 1)


def values_of(run: RunView, name: str) -> list[Value]:
    return [record.start.parameters.get(name, "n/a") for record in run.compared]


def is_continuous(values: list[Value]) -> bool:
    return len(set(values)) > _MOST_CATEGORIES and not any(isinstance(v, str) for v in values)


def is_logarithmic(numbers: list[float]) -> bool:
    return min(numbers) > 0 and max(numbers) / min(numbers) > 20


def importances(run: RunView) -> dict[str, float]:
    """Optuna's measure, in which a pruned trial counts with the score that it had reached."""
    columns = {name: values_of(run, name) for name in run.varying}
    columns = {name: values for name, values in columns.items() if len(set(values)) > 1}
    scores = [run.objective.merit(record.score or 0) for record in run.compared]
    if not columns or len(scores) < _FEWEST_FOR_IMPORTANCE or len(set(scores)) < 2:
        return {}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize")
    distributions = {name: _distribution(values) for name, values in columns.items()}
    for row, score in enumerate(scores):
        # Leave out parameters with no effect, which Optuna then treats as conditional.
        chosen = {name: values[row] for name, values in columns.items() if values[row] != "n/a"}
        used = {name: distributions[name] for name in chosen}
        study.add_trial(optuna.trial.create_trial(params=chosen, distributions=used, value=score))
    with warnings.catch_warnings(action="ignore"):
        # Compare the best quarter with the whole space, and not with the other trials: those
        # crowd around TPE's favourite values, which would then seem not to matter.
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25, evaluate_on_local=False)
        return get_param_importances(study, evaluator=evaluator)


def caveat(run: RunView) -> str | None:
    configurations = len({record.number for record in run.compared})
    if configurations >= _TRIALS_PER_PARAMETER * max(2, len(run.varying)):
        return None
    return (
        f"There are too few trials to tell what mattered: {configurations:,} scored, for "
        f"{len(run.varying)} varying parameters. Read these charts as hints."
    )


def edges(run: RunView) -> list[str]:
    """A sentence for each way in which the winner presses against the space's limits."""
    if run.leader is None:
        return []
    records = run.leader.records
    chosen = records[0].start.parameters
    notes = []
    for name in run.varying:
        for entry in _offers(run.about.space["parameters"][name], chosen):
            if end := _end_reached(entry, chosen.get(name)):
                notes.append(
                    f"The winner's {name}, {short(chosen[name])}, is at the {end} edge of its "
                    "range. A better value may lie beyond it."
                )
    if all(kept_epoch(r.epochs).epoch == r.max_epochs for r in records):
        notes.append("The winner's best epoch was its last, so a higher max_epochs may help.")
    return notes


def _distribution(values: list[Value]) -> BaseDistribution:
    given = [value for value in values if value != "n/a"]
    if not is_continuous(given):
        return CategoricalDistribution(list(dict.fromkeys(given)))
    numbers = list(map(float, given))
    return FloatDistribution(min(numbers), max(numbers), log=is_logarithmic(numbers))


def _offers(entry: Any, chosen: Mapping[str, Value]) -> Iterator[Any]:
    """The list or range from which the winner's value came."""
    if isinstance(entry, list) or (isinstance(entry, dict) and "low" in entry):
        yield entry
    elif isinstance(entry, dict) and "by" in entry:
        yield from _offers(entry.get(str(chosen.get(entry["by"]))), chosen)
    elif isinstance(entry, dict):
        yield from _offers(entry.get("values"), chosen)


def _end_reached(offer: Any, value: Value | None) -> str | None:
    listed = offer if isinstance(offer, list) else [offer["low"], offer["high"]]
    numbers = [number for number in listed if not isinstance(number, str | bool)]
    if value is None or isinstance(value, str) or len(numbers) < 2:
        return None
    low, high = min(numbers), max(numbers)
    if not low <= value <= high:
        return None
    scale = math.log if isinstance(offer, dict) and offer.get("log") else float
    place = (scale(value) - scale(low)) / (scale(high) - scale(low))
    margin = _EDGE_SHARE if isinstance(offer, dict) else 0
    if place <= margin and low not in _NATURAL_ENDS:
        return "lower"
    return "upper" if place >= 1 - margin else None

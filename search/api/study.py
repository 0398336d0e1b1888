"""A run's trials as an Optuna study, from run.json and the journal alone."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from models.settings import Value
from search.record.description import RunDescription
from search.record.distributions import Choice, Distribution, Leaf, Range, cases
from search.record.state import TrialRecord

_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
    "unfinished": TrialState.RUNNING,
}


def as_study(name: str, about: RunDescription, records: Sequence[TrialRecord]) -> optuna.Study:
    """An in-memory study of `records`. Fixed parameters are left out, or they would crowd plots."""
    values = [record.start.settled for record in records]
    distributions: dict[str, BaseDistribution] = {}
    for parameter, distribution in about.distributions.items():
        seen = [given[parameter] for given in values if parameter in given]
        if seen and (found := _covering(distribution, seen)):
            distributions[parameter] = found.to_optuna()
    study = optuna.create_study(study_name=name, direction=about.objective.direction)
    study.set_user_attr("objective", about.objective.name)
    study.add_trials(_trial(record, distributions) for record in records)
    return study


def _trial(record: TrialRecord, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    params = {name: value for name, value in record.start.settled.items() if name in distributions}
    about = {"trial": record.number, "seed": record.start.seed}
    trial = create_trial(
        state=(state := _STATES[record.state]),
        value=record.score if state.is_finished() else None,
        params=params,
        distributions={name: distributions[name] for name in params},
        intermediate_values={math.ceil(epoch.epoch): epoch.objective for epoch in record.epochs},
        user_attrs=about | {"parameters": dict(record.start.parameters)},
    )
    trial.datetime_start = datetime.fromtimestamp(record.start.time)
    if state.is_finished():
        last = record.end or (record.reports[-1] if record.reports else record.start)
        trial.datetime_complete = datetime.fromtimestamp(last.time)
    return trial


def _covering(distribution: Distribution, seen: list[Value]) -> Leaf | None:
    """One list or range that holds every branch and every value `seen`, or None if they are fixed.

    Optuna allows each name only one distribution.
    """
    leaves = [leaf for leaf, _ in cases(distribution) if isinstance(leaf, Leaf)]
    ranges = [leaf for leaf in leaves if isinstance(leaf, Range)]
    listed = (value for leaf in leaves if isinstance(leaf, Choice) for value in leaf.values)
    values: list[Any] = list(dict.fromkeys([*listed, *seen]))
    if not leaves or (not ranges and len(values) == 1):
        return None
    if not ranges or any(isinstance(value, str) for value in values):
        return Choice(values)
    ends = [end for span in ranges for end in (span.low, span.high)]
    low, high = min(*ends, *values), max(*ends, *values)
    if any(isinstance(value, float) for value in values):  # such as a shortened `max_epochs`
        low, high = float(low), float(high)
    log = low > 0 and all(span.log for span in ranges)
    step = ranges[0].step if len(leaves) == 1 and not log else None
    is_on_steps = step and all(_is_whole((value - low) / step) for value in values)
    return Range(low, high, log, step if is_on_steps else None)


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < 1e-8

"""Shortening a training's schedule, so that its learning rate has decayed by the deadline."""

import math
from collections.abc import Mapping

from models.settings import FEWEST_EPOCHS, Parameters, Value, as_epochs
from search.record.state import TrialRecord
from search.scheduler.budget import BudgetPlan

_WHOLE_FROM = 8
# Self-critical epochs refine a model that writes sentences already, so they give way until the
# likelihood phase has this many epochs. If that leaves them under this part of their share, they
# are dropped.
_EPOCHS_BEFORE_SELF_CRITICAL, _LEAST_PART_LEFT = 3, 0.25


def shortened(record: TrialRecord, plan: BudgetPlan, least_share: float = 0) -> TrialRecord | None:
    """The training from its start, with its schedule shortened to fit the time that is left.

    None if it has been scored already, if the finalists need the time, or if no more than
    `least_share` of it would be left. A guided one must get over twice as far as it was.
    """
    if record.reports or plan.keeps_time_for_finalists:
        return None
    if not least_share < (share := plan.share_that_fits(record)) < 1:
        return None
    if share * record.max_epochs < max(FEWEST_EPOCHS, 2 * record.progress):
        return None
    start = record.start.model_copy(update={"parameters": scaled(record.start.parameters, share)})
    return TrialRecord(start, record.objective, timed=record.timed)


def scaled(parameters: Mapping[str, Value], share: float) -> dict[str, Value]:
    """The parameters of a schedule of the same shape, with at most `share` of the epochs.

    | `max_epochs` + `self_critical_epochs` | `share` | Becomes |
    |---|---|---|
    | 30 + 0 | 0.42 | 12 + 0 |
    | 10 + 4 | 0.55 | 5.5 + 2.2 |
    | 10 + 4 | 0.25 | 3 + 0.5 |
    | 10 + 4 | 0.1 | 1.4 + 0 |
    """
    short = dict(parameters)
    before = float(parameters.get("max_epochs", Parameters().max_epochs))
    self_critical = share * float(parameters.get("self_critical_epochs", 0))
    total = share * before + self_critical
    likelihood = max(share * before, min(before, total, _EPOCHS_BEFORE_SELF_CRITICAL))
    if total - likelihood > max(FEWEST_EPOCHS, _LEAST_PART_LEFT * self_critical):
        short["self_critical_epochs"] = _readable(total - likelihood)
    elif self_critical:
        likelihood, short["self_critical_epochs"] = min(before, total), 0
        short.pop("self_critical_learning_rate", None)  # It has no effect.
    short["max_epochs"] = after = _readable(likelihood)
    if warmup := parameters.get("warmup_epochs"):
        short["warmup_epochs"] = float(_readable(float(warmup) * after / before))
    if parameters.get("lr_scheduler") == "step":
        every = float(parameters.get("step_epochs", Parameters().step_epochs))
        short["step_epochs"] = _readable(every * after / before)
    return short


def _readable(epochs: float) -> float:
    """Rounded down to two significant digits, or to whole epochs where there are many."""
    epochs = max(FEWEST_EPOCHS, as_epochs(epochs))
    unit = 1 if epochs >= _WHOLE_FROM else 10.0 ** (math.floor(math.log10(epochs)) - 1)
    return as_epochs(math.floor(as_epochs(epochs / unit)) * unit)

"""Shortening a training's schedule, so that its learning rate has decayed by the deadline."""

from search.record.state import TrialRecord
from search.scheduler.budget import BudgetPlan


def shortened(record: TrialRecord, plan: BudgetPlan, least_share: float = 0) -> TrialRecord | None:
    """The training from its start, with every phase shortened alike to fit the time that is left.

    None if it has been scored already, or if no more than `least_share` of it would be left.
    """
    if record.reports or not least_share < (share := plan.share_that_fits(record)) < 1:
        return None
    parameters = dict(record.start.parameters)
    parameters["max_epochs"] = int(share * float(parameters["max_epochs"]))
    if not parameters["max_epochs"]:
        return None
    start = record.start.model_copy(update={"parameters": parameters})
    return TrialRecord(start, record.objective, timed=record.timed)

"""How long a training was to be, and how long it was. A time budget can make the two differ.

A *shortened* training was started anew with fewer epochs, and went through that whole schedule.
One that was *cut off* stopped part of the way through its schedule.
"""

from collections.abc import Mapping, Sequence

from models.history import Epoch, likelihood_epochs
from models.settings import Value, as_epochs
from search.record.journal import TrialStarted
from search.record.state import RunState, max_epochs_of


def planned_parameters(run_state: RunState, trial: int) -> dict[str, Value]:
    """A trial's parameters as the space gave them, before any shortening."""
    starts = (event for event in run_state.events if isinstance(event, TrialStarted))
    return next(start.parameters for start in starts if start.trial == trial)


def planned_epochs(run_state: RunState, trial: int, trained: Mapping[str, Value]) -> float | None:
    """The epochs that the space gave a trial, if the parameters `trained` have fewer."""
    planned = max_epochs_of(planned_parameters(run_state, trial))
    return planned if max_epochs_of(trained) < planned else None


def as_far_as(history: Sequence[Epoch], parameters: Mapping[str, Value]) -> dict[str, Value]:
    """The parameters of a training that was cut off, with the lengths that it reached."""
    likelihood = likelihood_epochs(history)[-1].epoch
    if self_critical := as_epochs(history[-1].epoch - likelihood):
        return {**parameters, "self_critical_epochs": self_critical}
    reached = {**parameters, "max_epochs": likelihood}
    if reached.get("self_critical_epochs"):
        reached["self_critical_epochs"] = 0
        del reached["self_critical_learning_rate"]
    return reached

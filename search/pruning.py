"""Ray's ASHA, fed from the journal's events so that its rungs outlive the process."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from search.journal import EpochEnded
from search.space import Space


class AshaPruner:
    """Passes each epoch to a stock `ASHAScheduler`, under the trial's number in the journal.

    Tune gives a continued trial a new id, under which it would fill its rungs a second time.
    """

    def __init__(self, space: Space) -> None:
        self._merit = space.early_merit
        self._asha: Any = None
        longest = max(int(epochs) for epochs in space.parameters.landmarks("max_epochs"))
        if space.asha and space.asha.min_epochs < longest:
            self._asha = ASHAScheduler(
                time_attr="epoch",
                metric="merit",
                mode="max",
                max_t=longest + 1,  # Reaching it is a stop, which must not cut off the last step.
                grace_period=space.asha.min_epochs,
                reduction_factor=space.asha.reduction_factor,
            )

    def should_prune(self, report: EpochEnded) -> bool:
        if self._asha is None or report.repeat:
            return False
        trial, epoch = SimpleNamespace(trial_id=report.trial), report.result
        self._asha.on_trial_add(None, trial)
        result = {"epoch": epoch.epoch, "merit": self._merit(epoch)}
        verdict = self._asha.on_trial_result(None, trial, result)
        # After the last epoch there is no training left to save.
        return verdict == TrialScheduler.STOP and not report.last

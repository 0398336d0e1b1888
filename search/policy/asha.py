"""Ray's ASHA, fed from the journal's events so that its rungs outlive the process."""

import math
from functools import partial
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from models.training.history import Epoch
from search.record.journal import EpochEnded
from search.space import Space

_TIE_BREAK = 1e-9


def early_merit(space: Space, epoch: Epoch) -> float:
    """What a trial is judged by before it completes. More is better."""
    watched = space.watched
    value = epoch.objective if watched == space.objective else epoch.val_loss
    # Models that have learnt nothing yet write the same captions, and ASHA lets ties pass.
    return watched.merit(value) - _TIE_BREAK * epoch.val_loss


class AshaPruner:
    """Passes each epoch to a stock `ASHAScheduler`, under the trial's number in the journal.

    Tune gives a continued trial a new id, under which it would fill its rungs a second time.
    """

    def __init__(self, space: Space) -> None:
        self._merit = partial(early_merit, space)
        self._asha: Any = None
        self._leader, self._best_merit = 0, -math.inf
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
        merit = self._merit(epoch)
        if merit > self._best_merit:
            self._leader, self._best_merit = report.trial, merit
        verdict = self._asha.on_trial_result(None, trial, {"epoch": epoch.epoch, "merit": merit})
        if report.last:  # There is no training left to save.
            return False
        return verdict == TrialScheduler.STOP or self._was_overtaken(report.trial, epoch.epoch)

    def _was_overtaken(self, trial: int, epoch: int) -> bool:
        """Whether a rung that the trial has passed would stop it, were it to arrive there now.

        ASHA lets its first arrivals pass for want of rivals, and would train them to the end.
        The trial with the best result so far is spared, however slowly it started.
        """
        [bracket] = self._asha._brackets  # Private, like the hook that pins Ray's minor version.
        return trial != self._leader and any(
            merits[trial] < bracket.cutoff(merits)
            for rung, merits in bracket._rungs
            if rung < epoch and trial in merits
        )

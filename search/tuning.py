"""Running a coordinator's trials on Ray Tune, through a thin searcher and one callback."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from data.errors import CaptuneError
from search.cluster.resources import Resources
from search.coordinator import Coordinator
from search.journal import EpochEnded, TrialEnded
from search.pruning import AshaPruner
from search.trial import CaptionTrial

log = logging.getLogger(__name__)

_TUNE_SWITCHES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Tables and TensorBoard come from the journal,
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # and so does a continued run.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _LeaveTune(BaseException):
    """Ends `fit` at once. On an ordinary exception Tune would wait for running epochs to end."""


class _NeverSaved:
    """Tune pickles its searcher and callbacks. Ours hold nothing that the journal lacks."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(_NeverSaved, Searcher):
    def __init__(self, coordinator: Coordinator, threads: int) -> None:
        super().__init__()
        self._coordinator, self._threads = coordinator, threads

    def suggest(self, trial_id: str) -> Any:
        if record := self._coordinator.next_trial():
            return {"order": self._coordinator.order(record, self._threads)}
        # A running trial may yet lose its worker and need another.
        return None if self._coordinator.running else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Optuna is told when the trial's end reaches the journal."""

    def save(self, checkpoint_path: str) -> None:
        """The journal is the saved state."""


class _Recorder(_NeverSaved, tune.Callback):
    def __init__(self, coordinator: Coordinator, keep_going: Callable[[], bool]) -> None:
        self._coordinator, self._keep_going = coordinator, keep_going
        self.fault: str | None = None

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self.fault = self.fault or result.get("fault")
        if self.fault:
            return
        try:
            self._coordinator.record(event := result["event"])
            if isinstance(event, EpochEnded) and result["done"]:
                self._coordinator.record(TrialEnded(trial=event.trial, state="pruned"))
        except OSError as error:
            self.fault = f"{self._coordinator.folder.path} cannot be written ({error})."

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        number = trial.config["order"].trial
        if number in self._coordinator.running and self._keep_going():
            log.warning("trial %d lost its worker", number)
            cause = str(trial.get_pickled_error() or "no cause is known").partition("\n")[0]
            self._coordinator.worker_lost(number, cause)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        coordinator = self._coordinator
        all_ended = not coordinator.running and not coordinator.trials_to_start
        if not self._keep_going() or self.fault or coordinator.hopeless or all_ended:
            raise _LeaveTune


def run_trials(
    coordinator: Coordinator, resources: Resources, scratch: Path, keep_going: Callable[[], bool]
) -> None:
    """Run until every trial has ended, or until `keep_going`, asked ten times a second, says no.

    Ray must be up. Trials that are cut short run on until it is shut down.
    """
    os.environ.update(_TUNE_SWITCHES)
    recorder = _Recorder(coordinator, keep_going)
    tuner = tune.Tuner(
        tune.with_resources(CaptionTrial, {"cpu": resources.cpus, "gpu": resources.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(coordinator, resources.cpus),
            scheduler=_rebuilt_pruner(coordinator),
            num_samples=-1,
            # With a higher limit Tune would ask ahead, and TPE would choose blind.
            max_concurrent_trials=resources.slots,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(scratch),
            callbacks=[recorder],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    with suppress(_LeaveTune):
        tuner.fit()
    if recorder.fault:
        raise CaptuneError(f"{recorder.fault} Free some space; the same command then continues.")


def _rebuilt_pruner(coordinator: Coordinator) -> AshaPruner:
    pruner = AshaPruner(coordinator.space)
    for event in coordinator.past_events:
        stopped = isinstance(event, EpochEnded) and pruner.should_prune(event)
        # A crash can come between an epoch's line and the line of ASHA's verdict on it.
        if stopped and not coordinator.ledger[event.trial].end:
            coordinator.record(TrialEnded(trial=event.trial, state="pruned"))
    return pruner

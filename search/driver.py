"""Driving a run on this machine, from its journal so far to its results."""

import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import torch

from data.errors import CaptuneError, counted
from data.store.stores import Stores
from models.device.hardware import usable_cores
from search.cluster.executor import RayExecutor, demand_of
from search.cluster.resources import Node, RunOptions, share_out
from search.cluster.target import Joined, Private
from search.console.output import note
from search.console.progress import Progress
from search.constraints.checker import Constraints
from search.constraints.limits import require_a_fit
from search.record.exports import write_csv_files
from search.record.folder import RunFolder
from search.record.rejected import describe_rejected
from search.record.state import RunState, describe_counts
from search.report.pages import write_report
from search.results.write import write_results
from search.scheduler.budget import Budget
from search.scheduler.coordinator import Coordinator
from search.scheduler.cost import CostModel
from search.scheduler.earlier_model import kept_models
from search.scheduler.executor import Executor, InProcessExecutor
from search.signals import Interrupted, interrupting
from search.tracking.trackers import Trackers

_PHOTOS_TO_TELL_THE_LANGUAGE = 1000


def drive(
    target: Private | Joined,
    constraints: Constraints,
    stores: Stores,
    folder: RunFolder,
    options: RunOptions,
    *,
    show_progress: bool = True,
) -> None:
    """Start or continue the run in `folder`, on the executor that `target` calls for."""
    coordinator = Coordinator(constraints, stores, folder, folder.description().seed)
    if isinstance(target, Private) and target.is_in_process:
        executor: Executor = InProcessExecutor(coordinator, threads=options.cpus or 1)
    else:
        executor = RayExecutor(coordinator, target, options)
    drive_on(executor, options, show_progress=show_progress)


def drive_on(executor: Executor, options: RunOptions, *, show_progress: bool = True) -> None:
    """Train until the search or its time is over, then write the results and the report."""
    coordinator = executor.coordinator
    run = coordinator.folder, coordinator.space, coordinator.stores, coordinator.run_state.events
    with Trackers(*run, options.track, options.seconds_left) as trackers:
        coordinator.listeners.append(trackers.observe)
        _search(executor, options, show_progress)


def _search(executor: Executor, options: RunOptions, show_progress: bool) -> None:
    coordinator, on_worker = executor.coordinator, executor.scores_on_worker
    constraints, run_state = coordinator.constraints, coordinator.run_state
    folder, started = coordinator.folder, options.started
    costs, clock = _cost_model(coordinator), options.clock
    budget = Budget(started, options.seconds, costs, clock, scores_on_worker=on_worker)
    coordinator.has_deadline = options.seconds is not None
    progress = Progress(constraints, run_state, coordinator.running, started, budget.end, clock)
    progress.names_silent_trials = show_progress
    coordinator.listeners += [progress.observe] if show_progress else []
    if len(run_state):
        note(f"Continuing from {describe_counts(run_state.counts(), run_state.paused_count())}.")
    trains = not coordinator.finals_are_over and budget.until(budget.end_of_training) > 0
    signals: list[int] = []
    try:
        if trains or (on_worker and coordinator.candidates):
            # Signals are only noted, so that no start is left half done and no event half handled.
            with executor.started(on_signal=signals.append):
                if trains:
                    _train(executor, budget, progress, is_stopped=lambda: bool(signals))
                if on_worker and coordinator.candidates and not signals:
                    with interrupting():
                        executor.wait_to_score(lambda: budget.until(budget.end_of_extras) > 0)
                        _finish(executor, budget)
    finally:
        folder.remove_drafts()
        with suppress(OSError):  # On a full disk, this must not hide the error that says so.
            write_csv_files(run_state, folder)
    if signals:
        raise Interrupted(signals[0], "Interrupted. The same command continues the run.")
    if not (on_worker and coordinator.candidates):
        _finish(executor, budget)


def require_room_here(constraints: Constraints, stores: Stores, options: RunOptions) -> None:
    """Refuse options that this machine cannot meet, before a run's folder is made for them."""
    here = Node(socket.gethostname(), usable_cores(), torch.cuda.device_count())
    share_out(demand_of(constraints, stores, options), [here])


def _cost_model(coordinator: Coordinator) -> CostModel:
    store = coordinator.stores.first
    counts = store.manifest.counts
    images: dict[str, int] = {split: each.images for split, each in counts.items()}
    rows = store.rows("val")[:_PHOTOS_TO_TELL_THE_LANGUAGE].tolist()
    references = [store.tokens.captions_of(row) for row in rows]
    constraints, run_state = coordinator.constraints, coordinator.run_state
    return CostModel(constraints, run_state, images=images, references=references)


def _train(
    executor: Executor, budget: Budget, progress: Progress, is_stopped: Callable[[], bool]
) -> None:
    coordinator = executor.coordinator

    def has_time() -> bool:
        return not is_stopped() and budget.until(budget.end_of_training) > 0

    def keep_going() -> bool:
        progress.redraw()
        if is_stopped() or has_time():
            return not is_stopped()
        # A run that ends late is better than one that ends with no model.
        awaits_a_score = not coordinator.candidates and budget.until(budget.end) > 0
        return awaits_a_score or coordinator.has_scores_but_no_weights

    executor.wait_to_train(has_time)
    if has_time():
        coordinator.budget_plan = lambda: budget.plan(executor.slots)
        try:
            with progress.shown():
                executor.run(keep_going)
        finally:  # The workers are about to go, and cannot be counted any more.
            coordinator.budget_plan = lambda: budget.plan(slots=1)


def _finish(executor: Executor, budget: Budget) -> None:
    """Choose the winner, and write the results and the report."""
    coordinator, space = executor.coordinator, executor.coordinator.space
    run_state, constraints = coordinator.run_state, coordinator.constraints
    candidates, has_failures = coordinator.candidates, any(r.end for r in run_state.trainings)
    if not candidates and (has_failures or not kept_models(coordinator.folder)):
        write_report(coordinator.folder)
        if not run_state.trainings:  # A reused latency may have put the last one over a limit.
            require_a_fit(constraints)
        raise CaptuneError(_why_no_winner(run_state))
    if coordinator.is_cut_short and space.runs_to_deadline:
        note("The time is up. The same command searches on.")
    elif coordinator.is_cut_short:
        note("The time budget has cut the run short. The same command continues it.")
    elif len(run_state) < space.plan.trials and not space.trains_whole_grid:
        note(_why_fewer_trials(constraints, len(run_state)))
    if constraints.rejected or space.limits.any:
        note(describe_rejected(constraints.rejected.values()))
    if candidates:
        note(f"Exporting and scoring trial {candidates[0].trial}.")
    write_results(executor, candidates, budget)
    write_report(coordinator.folder)


def _why_fewer_trials(constraints: Constraints, trials: int) -> str:
    found, rejected = counted(trials, "distinct training"), len(constraints.rejected)
    if rejected and trials + rejected < constraints.space.count:
        return f"The search has ended early: it found only {found} to be allowed."
    return f"The grid is used up: it {'allows' if rejected else 'has'} only {found}."


def _why_no_winner(run_state: RunState) -> str:
    reasons = Counter(record.end.reason for record in run_state.trainings if record.end)
    if not reasons:
        return (
            "The time budget ran out before any epoch was scored. "
            "Raise --time-budget, or make the models smaller with --set."
        )
    causes = "\n".join(f"  {counted(n, 'trial')}: {why}" for why, n in reasons.most_common(3))
    return (
        f"Every trial that ended has failed.\n{causes}\n"
        "Mend the cause, then delete the run's folder or choose another --out."
    )

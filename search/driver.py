"""Driving a run on this machine, from its journal so far to its results."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import torch

from data.errors import CaptuneError, counted
from data.store import Store
from models.hardware import usable_cores
from search.cluster.attached import joined_ray
from search.cluster.local import local_ray
from search.cluster.resources import Demand, Limits, Resources, share_out, this_node
from search.cluster.signals import Interrupted, handling
from search.cluster.target import Joined, Private
from search.policy.budget import Budget
from search.policy.coordinator import Coordinator
from search.record.folder import RunFolder
from search.record.ledger import Ledger, describe_counts
from search.record.standings import standings
from search.record.trials_csv import write_csv_files
from search.report.console import note
from search.report.pages import write_report
from search.report.progress import Progress
from search.report.tensorboard_log import TensorBoardLog
from search.results.answer import write_results
from search.space import Space
from search.space.sizing import largest_model, training_bytes
from search.trial.worker import Storage


def drive(
    target: Private | Joined,
    space: Space,
    store: Store,
    folder: RunFolder,
    limits: Limits,
    *,
    show_progress: bool = True,
) -> None:
    coordinator = Coordinator(space, store, folder, folder.description().seed)
    ledger = coordinator.ledger
    budget = Budget(limits.started, limits.seconds, space, ledger)
    for listener in (budget.observe, TensorBoardLog(folder.tensorboard, space, store).observe):
        coordinator.listeners.append(listener)
        for event in ledger.events:
            listener(event)
    if len(ledger):
        note(f"Continuing from {describe_counts(ledger.counts())}.")
    progress = Progress(space, ledger, coordinator.running, limits.started, budget.end)
    progress.names_silent_trials = show_progress
    if show_progress:
        coordinator.listeners.append(progress.observe)
    try:
        if not coordinator.finals_are_over and time.monotonic() < budget.end_of_training:
            _train(target, coordinator, _demand(space, store, limits), budget, progress)
    finally:
        folder.remove_drafts()
        with suppress(OSError):  # On a full disk, this must not hide the error that says so.
            write_csv_files(ledger, folder)
    finish(coordinator, budget)


def require_room_here(space: Space, store: Store, limits: Limits) -> None:
    """Refuse limits that this machine cannot meet, before a run's folder is made for them."""
    _local_resources(_demand(space, store, limits))


def _demand(space: Space, store: Store, limits: Limits) -> Demand:
    model_bytes = training_bytes(largest_model(space, store)) + store.features.nbytes
    trials = max(space.planned, space.retrainings)
    learns = space.plan.sampler == "tpe" and not space.trains_whole_grid
    blind = max(space.plan.startup_trials, space.planned // 2) if learns else None
    return Demand(trials, model_bytes, limits.cpus, limits.gpus, blind)


def _local_resources(demand: Demand) -> Resources:
    return share_out(demand, [this_node(usable_cores(), torch.cuda.device_count())])


def _train(
    target: Private | Joined,
    coordinator: Coordinator,
    demand: Demand,
    budget: Budget,
    progress: Progress,
) -> None:
    signals: list[int] = []

    def has_time() -> bool:
        return not signals and time.monotonic() < budget.end_of_training

    def keep_going() -> bool:
        progress.redraw()
        return has_time()

    # Signals are only noted, so that Ray is never left half started and no event half handled.
    with handling(signals.append), ExitStack() as stack:
        scratch = stack.enter_context(_ray(target, coordinator.space))
        # Again, since Ray's start replaces our SIGTERM handler.
        stack.enter_context(handling(signals.append))
        storage, resources = stack.enter_context(_nodes(target, coordinator, demand, has_time))
        coordinator.timetable = lambda: budget.timetable(resources().slots)
        # Ray may be imported only once its switches are set.
        from search.cluster.tune import Tuning

        if has_time():
            with progress.shown():
                Tuning(coordinator, storage, resources, keep_going).run(scratch)
    if signals:
        raise Interrupted(signals[0], "Interrupted. The same command continues the run.")


def _ray(target: Private | Joined, space: Space) -> AbstractContextManager[Path]:
    if isinstance(target, Joined):
        return joined_ray(target.address, space)
    return local_ray(usable_cores(), torch.cuda.device_count())


@contextmanager
def _nodes(
    target: Private | Joined, coordinator: Coordinator, demand: Demand, has_time: Callable[[], bool]
) -> Iterator[tuple[Storage, Callable[[], Resources]]]:
    """How workers reach the run's files, and how to ask what room there is for them."""
    if isinstance(target, Private):
        resources = _local_resources(demand)
        note(f"This machine: {resources}.")
        yield Storage(), lambda: resources
        return
    from search.cluster.capacity import Capacity
    from search.cluster.transport import serving

    capacity = Capacity(demand)
    with serving(coordinator.store, coordinator.folder) as storage:
        capacity.await_nodes(has_time)
        yield storage, capacity.resources


def finish(coordinator: Coordinator, budget: Budget) -> None:
    """Choose the winner, and write the results and the report."""
    ledger, space = coordinator.ledger, coordinator.space
    contenders = standings(ledger, coordinator.seeds, coordinator.finals_are_over)
    if not contenders:
        write_report(coordinator.folder)
        raise CaptuneError(_why_no_winner(ledger))
    if coordinator.is_cut_short:
        note("The time budget has cut the run short. The same command continues it.")
    elif len(ledger) < space.plan.trials and not space.trains_whole_grid:
        note(f"The grid is used up: it has only {counted(len(ledger), 'distinct training')}.")
    note(f"Exporting and scoring trial {contenders[0].trial}.")
    write_results(coordinator, contenders, budget)
    write_report(coordinator.folder)


def _why_no_winner(ledger: Ledger) -> str:
    reasons = Counter(record.end.reason for record in ledger.trainings if record.end)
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

"""`captune run`: a search from start to finish."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

import torch

from data.errors import CaptuneError, counted
from data.store import Store
from data.vocabulary import Vocabulary
from models.hardware import usable_cores
from search.budget import Budget
from search.cluster.local import local_ray
from search.cluster.resources import Resources, share_out
from search.console import note
from search.coordinator import Coordinator
from search.data_choice import choose_data
from search.dry_run import dry_run
from search.ledger import Ledger
from search.progress import Progress, describe_counts
from search.results import print_winner, tensorboard_command, write_results, write_trials_table
from search.run_folder import open_run
from search.signals import Interrupted, handling
from search.space import Space, load_space
from search.tensorboard_log import TensorBoardLog
from search.winner import export_winner


def main(arguments: Namespace) -> None:
    trials = [f"trials={arguments.trials}"] if arguments.trials else []
    space = load_space(arguments.space, [*arguments.set, *trials])
    if arguments.dry_run:
        dry_run(space, arguments.data)
        return
    cores, cards = usable_cores(), torch.cuda.device_count()
    planned = int(min(space.plan.trials, space.parameters.count()))
    resources = share_out(cores, cards, planned, arguments.cpus_per_trial, arguments.gpus_per_trial)
    store = choose_data(arguments.data, space.data, space.path.parent)
    _check_fit(space, store)
    out = arguments.out or Path("runs") / f"{space.path.stem}-{store.manifest.name}"
    with open_run(out, space, store, arguments.seed) as folder:
        coordinator = Coordinator(space, store, folder, arguments.seed)
        budget = Budget(arguments.started, arguments.time_budget, space.decodings)
        board = TensorBoardLog(folder.tensorboard, space, store)
        for listener in (budget.observe, board.observe):
            coordinator.listeners.append(listener)
            for event in coordinator.past_events:
                listener(event)
        if coordinator.past_events:
            note(f"Continuing {out}: {describe_counts(coordinator.ledger)}.")
        try:
            if coordinator.trials_to_start:
                note(f"Local Ray: {resources}; {coordinator.planned} on {store.manifest.name}.")
                note(f"Watch with: {tensorboard_command(out)}")
                _search(coordinator, budget, resources, cores, cards)
        finally:
            folder.remove_drafts()
            write_trials_table(coordinator.ledger, folder.path)
        _finish(coordinator, budget, out)


def _check_fit(space: Space, store: Store) -> None:
    """Find out now, and not in every trial, what cannot work on this store."""
    thresholds = [int(count) for count in space.parameters.landmarks("min_token_count")]
    Vocabulary.from_store(store, min(thresholds))
    if space.plan.objective == "loss" and len(thresholds) > 1:
        note(
            "Losses cannot be compared across vocabularies: a higher min_token_count will win "
            "by having fewer words to predict. Fix it, or choose another objective."
        )
    if space.plan.objective == "cider" and store.manifest.counts["val"].images == 1:
        note("With one validation image CIDEr is always 0. Add images, or set objective=bleu1.")


def _search(
    coordinator: Coordinator, budget: Budget, resources: Resources, cores: int, cards: int
) -> None:
    signals: list[int] = []

    def keep_going() -> bool:
        redraw()
        return not signals and not budget.search_is_over

    # Signals are only noted, so that Ray is never left half started and no event half handled.
    # The handlers are set twice because Ray's start replaces the one for SIGTERM.
    with (
        handling(signals.append),
        local_ray(cores, cards) as scratch,
        handling(signals.append),
        Progress(coordinator, budget, resources.slots).shown() as redraw,
    ):
        from search.tuning import run_trials  # Ray may be imported only after `local_ray` has.

        run_trials(coordinator, resources, scratch, keep_going)
    if signals:
        raise Interrupted(signals[0], "Interrupted. The same command continues the run.")


def _finish(coordinator: Coordinator, budget: Budget, out: Path) -> None:
    ledger = coordinator.ledger
    leader = ledger.leader()
    if leader is None:
        raise CaptuneError(_why_no_winner(ledger, out))
    cut_short = bool(coordinator.running or coordinator.trials_to_start)
    if cut_short:
        note("The time budget is used up. The same command continues the run.")
    elif len(ledger) < coordinator.space.plan.trials:
        note(f"The grid is used up: it has only {counted(len(ledger), 'distinct training')}.")
    note(f"Exporting and scoring trial {leader.number}.")
    winner = export_winner(coordinator, leader, budget)
    write_results(coordinator, winner, cut_short)
    print_winner(coordinator, winner, out)


def _why_no_winner(ledger: Ledger, out: Path) -> str:
    reasons = Counter(record.end.reason for record in ledger if record.end)
    if not reasons:
        return (
            "The time budget ran out before any epoch was scored. "
            "Raise --time-budget, or make the models smaller with --set."
        )
    causes = "\n".join(f"  {counted(n, 'trial')}: {why}" for why, n in reasons.most_common(3))
    return (
        f"Every trial that ended has failed.\n{causes}\n"
        f"Mend the cause, then delete {out} or choose another --out."
    )

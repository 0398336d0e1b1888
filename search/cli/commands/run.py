"""`captune run`: settle the space, the data and the machines, and then see the run through."""

from argparse import Namespace
from pathlib import Path

from data.store import Store
from data.vocabulary import Vocabulary
from models.scoring.metrics import CIDER
from search.cli.closing_words import print_winner, tensorboard_command
from search.cli.data_choice import choose_data
from search.cli.dry_run import dry_run
from search.cluster.target import Private
from search.driver import Limits, drive, require_room_here
from search.record.folder import DataRecord, RunFolder, open_run
from search.remote import job_record
from search.remote.cluster_file import Head
from search.remote.discovery import choose_target
from search.remote.follow import run_on_cluster
from search.remote.job_record import JobRecord
from search.report.console import note
from search.space import Space
from search.space.loading import load_space


def main(arguments: Namespace) -> int:
    trials = [f"trials={arguments.trials}"] if arguments.trials else []
    space = load_space(arguments.space, [*arguments.set, *trials])
    if arguments.dry_run:
        dry_run(space, arguments.data)
        return 0
    limits = Limits(
        arguments.started, arguments.time_budget, arguments.cpus_per_trial, arguments.gpus_per_trial
    )
    data = choose_data(arguments.data, space.data, space.path.parent)
    out = arguments.out or Path("runs") / f"{space.path.stem}-{data.name}"
    target = choose_target(arguments.local, arguments.cluster, arguments.address, out)
    note(f"Running on {target}, with {'DEMO DATA' if data.demo else data.name}.")
    store = data.open()
    _check_fit(space, store)
    if isinstance(target, Private):
        require_room_here(space, store, limits)
    with open_run(out, space, DataRecord.of(store), arguments.seed) as folder:
        note(f"Watch with: {tensorboard_command(out)}")
        if not isinstance(target, Head):
            _part_from_cluster(folder)
            drive(target, space, store, folder, limits)
        elif status := run_on_cluster(target, space, store, folder, limits):
            return status
        print_winner(out, space.data)
    return 0


def _check_fit(space: Space, store: Store) -> None:
    """Find out now, and not in every trial, what cannot work on this store."""
    thresholds = [int(count) for count in space.parameters.landmarks("min_token_count")]
    Vocabulary.from_store(store, min(thresholds))
    if not space.objective.judges_captions and not space.has_one_vocabulary:
        note(
            "Losses cannot be compared across vocabularies: a higher min_token_count will win "
            "by having fewer words to predict. Fix it, or choose another objective."
        )
    if space.objective == CIDER and store.manifest.counts["val"].images == 1:
        note("With one validation image CIDEr is always 0. Add images, or set objective=bleu1.")


def _part_from_cluster(folder: RunFolder) -> None:
    """From here on this folder is the run, and no longer a copy of the one on a head."""
    record = JobRecord.read(folder.path)
    if record and record.job:
        note(
            f"This run was last on {record.head}, in ~/{record.folder}. It goes on from what had "
            f"reached this folder. If its job still runs there: `ray job stop {record.job}`."
        )
    (folder.path / job_record.FILE).unlink(missing_ok=True)

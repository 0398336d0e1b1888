"""`captune run`: settle the space, the data and the machines, and then see the run through."""

from argparse import Namespace
from pathlib import Path

from search import api
from search.cli.closing_words import print_winner
from search.cli.data_choice import choose_data
from search.cli.dry_run import dry_run
from search.cluster.resources import Limits
from search.remote.discovery import choose_target
from search.report.console import note
from search.space.loading import as_run_began, load_space


def main(arguments: Namespace) -> int:
    trials = [f"trials={arguments.trials}"] if arguments.trials else []
    space = load_space(arguments.space, [*arguments.set, *trials])
    if arguments.dry_run:
        dry_run(as_run_began(space, arguments.out) if arguments.out else space, arguments.data)
        return 0
    limits = Limits(
        arguments.started, arguments.time_budget, arguments.cpus_per_trial, arguments.gpus_per_trial
    )
    data = choose_data(arguments.data, space.data, space.path.parent)
    out = arguments.out or Path("runs") / f"{space.path.stem}-{data.name}"
    target = choose_target(arguments.local, arguments.cluster, arguments.address, out)
    note(f"Running on {target}, with {'DEMO DATA' if data.demo else data.name}.")
    status = api.run(space, data.open(), out, arguments.seed, target, limits)
    if status == 0:
        print_winner(out, space.data)
    return status

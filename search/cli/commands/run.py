"""`captune run`: settle the space, the data and the machines, and then see the run through."""

import shlex
from argparse import Namespace
from itertools import count
from pathlib import Path

from data.errors import InputError
from search import api
from search.cli.closing_words import print_winner
from search.cli.data_choice import choose_data
from search.cli.dry_run import dry_run
from search.cluster.resources import Limits
from search.cluster.submitted import run_folder
from search.policy.reuse import reusable_configurations
from search.record.description import RunDescription
from search.record.folder import OtherSearchError, RunFolder
from search.remote.discovery import choose_target
from search.report.console import note
from search.space import Space
from search.space.loading import load_space


def main(arguments: Namespace) -> int:
    trials = [f"trials={arguments.trials}"] if arguments.trials else []
    space = load_space(arguments.space, [*arguments.set, *trials])
    if arguments.dry_run:
        dry_run(space, arguments.data, arguments.out)
        return 0
    limits = Limits(
        arguments.started, arguments.time_budget, arguments.cpus_per_trial, arguments.gpus_per_trial
    )
    data = choose_data(arguments.data, space.data, space.path.parent)
    out = run_folder(arguments.out, Path("runs") / f"{space.path.stem}-{data.name}")
    target = choose_target(arguments.local, arguments.cluster, arguments.address, out)
    note(f"Running on {target}, with {'DEMO DATA' if data.demo else data.name}.")
    try:
        status = api.run(space, data.open(), out, arguments.seed, target, limits, arguments.reuse)
    except OtherSearchError as refusal:
        command = _reusing(arguments, space, out, refusal.refused)
        raise InputError(f"{refusal} To go on from its results in a new run:\n{command}") from None
    if status == 0:
        print_winner(out, space.data)
    return status


def _reusing(arguments: Namespace, space: Space, run: Path, refused: RunDescription) -> str:
    """The command that was given, for a new run that has room for new trials beside `run`'s."""
    run = run if run.name not in ("", "..") else run.resolve()
    names = (run.with_name(f"{run.name}-{number}") for number in count(2))
    earlier = [run, *(path for path in arguments.reuse if RunFolder(path).is_run)]
    filled = 0 if space.trains_whole_grid else reusable_configurations(earlier, space, refused)
    trials = space.plan.trials + filled if filled else arguments.trials
    flags = {
        "--data": [arguments.data],
        "--set": arguments.set,
        "--seed": [arguments.seed or None],
        "--trials": [trials],
        "--time-budget": [arguments.time_budget and f"{arguments.time_budget:.0f}s"],
        "--cpus-per-trial": [arguments.cpus_per_trial],
        "--gpus-per-trial": [arguments.gpus_per_trial],
        "--cluster": [arguments.cluster],
        "--address": [arguments.address],
        "--out": [next(name for name in names if not name.exists())],
        "--reuse": earlier,
    }
    words = ["captune", "run", str(arguments.space), *(["--local"] if arguments.local else [])]
    for flag, values in flags.items():
        words += [word for value in values if value is not None for word in (flag, str(value))]
    return shlex.join(words)

"""`captune run`: settle the space, the data and the machines, and then see the run through."""

import shlex
from argparse import Namespace
from itertools import count
from pathlib import Path

from data.errors import InputError
from search.api.named_stores import space_on
from search.api.searching import JobError, run
from search.cli.arguments import keywords_of
from search.cli.closing_words import print_winner
from search.cli.data_choice import choose_data
from search.cluster.resources import Limits
from search.policy.reuse import reusable_configurations
from search.record.description import RunDescription
from search.record.folder import OtherSearchError, RunFolder
from search.space import Space
from search.space.data import data_from_flags


def main(arguments: Namespace) -> int:
    data = data_from_flags(arguments.data)
    if arguments.dry_run or arguments.estimate:
        run(**keywords_of(arguments, data=data))
        return 0
    space = space_on(arguments.space, data, arguments.set, arguments.trials)
    limits = Limits(0, arguments.time_budget, arguments.cpus_per_trial, arguments.gpus_per_trial)
    try:
        path = run(**keywords_of(arguments, data=choose_data(space, limits))).path
    except OtherSearchError as refusal:
        command = _reusing(arguments, space, refusal.path, refusal.refused)
        raise InputError(f"{refusal} To go on from its results in a new run:\n{command}") from None
    except JobError as error:
        return error.status
    nearby = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    print_winner(arguments.out or nearby)
    return 0


def _reusing(arguments: Namespace, space: Space, run: Path, refused: RunDescription) -> str:
    """The command that was given, for a new run that has room for new trials beside `run`'s."""
    run = run if run.name not in ("", "..") else run.resolve()
    names = (run.with_name(f"{run.name}-{number}") for number in count(2))
    earlier = [run, *(path for path in arguments.reuse if RunFolder(path).is_run)]
    filled = 0 if space.trains_whole_grid else reusable_configurations(earlier, space, refused)
    trials = space.plan.trials + filled if filled else arguments.trials
    flags = {
        "--data": arguments.data,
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

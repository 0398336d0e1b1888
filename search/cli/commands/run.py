"""`captune run`: run or continue a search, and print its winner."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from data.errors import InputError
from data.io.addresses import is_s3
from data.io.s3 import Prefix
from data.io.s3_copies import NothingThereError
from search.api.search import JobError, run
from search.api.stores import space_on
from search.cli.arguments import keywords_of
from search.cli.prompts import choose_data
from search.cluster.resources import RunOptions
from search.record.description import RunDescription
from search.record.fetching import fetch_run
from search.record.folder import OtherSearchError, RunFolder
from search.report.closing import print_winner
from search.report.commands import beside_in_s3
from search.scheduler.reuse import reusable_configurations
from search.space import Space
from search.space.data import data_from_flags


def main(arguments: Namespace) -> int:
    data = data_from_flags(arguments.data)
    if arguments.dry_run or arguments.estimate:
        run(**keywords_of(arguments, data=data))
        return 0
    space = space_on(arguments.space, data, arguments.set, arguments.trials)
    options = RunOptions(
        0, arguments.time_budget, arguments.cpus_per_trial, arguments.gpus_per_trial
    )
    try:
        data = choose_data(space, options)
        path = run(**keywords_of(arguments, space=space.document, data=data)).path
    except OtherSearchError as refusal:
        command = _command_to_reuse(arguments, space, refusal.path, refusal.refused)
        raise InputError(f"{refusal} To go on from its results in a new run:\n{command}") from None
    except JobError as error:
        return error.status
    nearby = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    if arguments.out and is_s3(arguments.out):
        print_winner(path, arguments.out)
    else:
        print_winner(arguments.out or nearby)
    return 0


def _command_to_reuse(
    arguments: Namespace, space: Space, run: Path, refused: RunDescription
) -> str:
    """The user's command, changed so that it starts a new run which reuses the results of `run`.

    Reused configurations count as trials, so `--trials` grows by their number.
    """
    run = run if run.name not in ("", "..") else run.resolve()
    place = arguments.out if arguments.out and is_s3(arguments.out) else run
    earlier = {place: run} | dict(_existing_runs(arguments.reuse))
    has_no_limit = space.trains_whole_grid or (space.has_auto_trials and arguments.time_budget)
    reusable = 0 if has_no_limit else reusable_configurations([*earlier.values()], space, refused)
    trials = space.plan.trials + reusable if reusable else arguments.trials
    flags = {
        "--data": arguments.data,
        "--set": arguments.set,
        "--seed": [arguments.seed or None],
        "--trials": [trials],
        "--time-budget": [arguments.time_budget and f"{arguments.time_budget:.0f}s"],
        "--cpus-per-trial": [arguments.cpus_per_trial],
        "--gpus-per-trial": [arguments.gpus_per_trial],
        "--track": arguments.track,
        "--cluster": [arguments.cluster],
        "--address": [arguments.address],
        "--out": [_free_place_beside(place)],
        "--reuse": list(earlier),
    }
    words = ["captune", "run", *([str(arguments.space)] if arguments.space else [])]
    words += ["--local"] if arguments.local else []
    for flag, values in flags.items():
        words += [word for value in values if value is not None for word in (flag, str(value))]
    return shlex.join(words)


def _existing_runs(places: list[Path | str]) -> Iterator[tuple[Path | str, Path]]:
    """Each of the places that holds a run, with its local path."""
    for place in places:
        with suppress(NothingThereError):
            if RunFolder(path := fetch_run(place)).is_run:
                yield place, path


def _free_place_beside(run: Path | str) -> Path | str:
    if isinstance(run, str):
        addresses = (beside_in_s3(run, number) for number in count(2))
        return next(address for address in addresses if not Prefix(address).files(recursive=False))
    paths = (run.with_name(f"{run.name}-{number}") for number in count(2))
    return next(path for path in paths if not path.exists())

"""Asking which data to use, when a space names a data set that the cache lacks."""

import sys

from data.errors import InputError
from data.prepare.catalog import FIRST_SET, PUBLIC_SETS, advice_on_data, is_unprepared
from data.prepare.demo import DEMO
from search.cluster.resources import RunOptions
from search.console.output import note
from search.space import Space
from search.space.data import Data


def choose_data(space: Space, options: RunOptions | None = None) -> Data | None:
    """The value to pass as `data`: the flag's, unless the space names a set that the cache lacks.

    Then a user at a terminal is asked, and for any other `open_stores` refuses the space. Only a
    space with one store is asked about, since another set would not match the others. `options`
    are those of a search, and None for a single training.
    """
    can_ask = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    if not (can_ask and space.data_flag is None and space.data and is_unprepared(space.data)):
        return space.data_flag
    if (chosen := _ask(space, space.data, options)) != space.data:
        note(f"Next time, add `--data {chosen}` to skip this question.")
    return chosen


def _ask(space: Space, wanted: str, options: RunOptions | None) -> str:
    """Show how long each data set would take here, and ask until one of them is chosen."""
    from search.estimate.datasets import table_of_choices

    offered = dict.fromkeys((DEMO, FIRST_SET, wanted))
    names = [name for name in offered if name in (DEMO, *PUBLIC_SETS)]
    note(
        f"The space asks for {wanted}, which is not in the cache. Timing this machine for a moment."
    )
    note(table_of_choices(space, names, options).as_text())
    note(advice_on_data())
    answers = {name: name for name in names} | ({"download": wanted} if wanted in names else {})
    while True:
        note(f"Type {', '.join(f'`{name}`' for name in names[:-1])} or `{names[-1]}`:")
        if not (line := sys.stdin.readline()):
            raise InputError("No answer was given. Choose the data with --data.")
        if answer := answers.get(line.strip().strip("`").lower()):
            return answer

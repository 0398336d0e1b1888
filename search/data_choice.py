"""Which store a command works on, and the notice that goes with demo data."""

import sys
from pathlib import Path

from data.catalog import DEMO, is_name, is_unprepared, open_data
from data.errors import InputError
from data.store import Store
from search.console import note


def demo_notice() -> str:
    return (
        "DEMO DATA: drawn shapes with generated captions; scores on it say nothing about photos. "
        "For real data, run `captune prepare CAPTIONS --features FILE.npz --out STORE` "
        "and add `--data STORE`."
    )


def choose_data(flag: str | None, in_space: str | None, space_folder: Path) -> Store:
    """Open and verify `--data`, else the space's `data`, else the demo set."""
    data = flag if flag is not None else _from_space(in_space, space_folder)
    store = open_data(data)
    store.verify()
    return store


def _from_space(data: str | None, space_folder: Path) -> str:
    if data is None:
        return DEMO
    if not is_name(data):
        beside = space_folder / data
        return str(beside) if beside.exists() and not Path(data).exists() else data
    if not is_unprepared(data):
        return data
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        note(f"The space asks for {data}, which is not in the cache, so the demo set stands in.")
        return DEMO
    note(f"The space asks for {data}, which is not in the cache. Try the demo set instead? [Y/n]")
    answer = sys.stdin.readline()
    if not answer:
        raise InputError("No answer was given. Choose the data with --data.")
    return DEMO if answer.strip().lower() in ("", "y", "yes") else data

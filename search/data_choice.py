"""Which store a command works on, and the notice that goes with demo data."""

import sys
from pathlib import Path

from data.catalog import DEMO, PUBLIC_SETS, is_name, is_unprepared, open_data
from data.errors import InputError
from data.store import Store
from search.console import note


def demo_notice(wanted: str | None = None) -> str:
    """`wanted` is the data that the space names."""
    real = wanted if wanted in PUBLIC_SETS else "flickr8k"
    return (
        "DEMO DATA: drawn shapes with generated captions; scores on it say nothing about photos. "
        f"For real data add `--data {real}` (a download of {PUBLIC_SETS[real].size}), "
        "or make a store of your own with `captune prepare`."
    )


def named_data(flag: str | None, in_space: str | None, space_folder: Path) -> str:
    """`--data`, else the space's `data`, whose path may start at the space, else the demo set."""
    if flag is not None or in_space is None:
        return DEMO if flag is None else flag
    beside = space_folder / in_space
    elsewhere = is_name(in_space) or Path(in_space).exists() or not beside.exists()
    return in_space if elsewhere else str(beside)


def choose_data(flag: str | None, in_space: str | None, space_folder: Path) -> Store:
    """Open and verify the data. A space alone never starts a download."""
    data = named_data(flag, in_space, space_folder)
    stands_in = flag is None and is_unprepared(data) and not _user_wants_download(data)
    store = open_data(DEMO if stands_in else data)
    store.verify()
    if store.manifest.demo:
        note(demo_notice(in_space))
    if stands_in:
        note(f"It stands in for {data}, which the space asks for and the cache lacks.")
    return store


def _user_wants_download(name: str) -> bool:
    absent = f"The space asks for {name}, which is not in the cache"
    if not (name in PUBLIC_SETS and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    while True:
        note(f"{absent}. Type `download` to get it ({PUBLIC_SETS[name].size}), or `demo`:")
        answer = sys.stdin.readline()
        if not answer:
            raise InputError("No answer was given. Choose the data with --data.")
        if answer.strip().lower() in ("download", "demo"):
            return answer.strip().lower() == "download"

"""Which store a command works on: the one that is named, or the demo set in its place."""

import sys
from dataclasses import dataclass
from pathlib import Path

from data.catalog import PUBLIC_SETS, is_name, is_unprepared, open_data
from data.demo import DEMO
from data.errors import InputError
from data.store import Store
from search.report.console import note
from search.report.demo_notice import demo_notice
from search.space.data import named_data


@dataclass(frozen=True)
class DataChoice:
    """The data that a command will use. Nothing is downloaded until it is opened."""

    source: str
    name: str
    demo: bool
    in_space: str | None
    stands_in: bool

    def open(self) -> Store:
        if self.demo:
            note(demo_notice(self.in_space))
        if self.stands_in:
            note(f"It stands in for {self.in_space}, which the space asks for and the cache lacks.")
        store = open_data(self.source)
        store.verify()
        return store


def choose_data(flag: str | None, in_space: str | None, space_folder: Path) -> DataChoice:
    """A space alone never starts a download."""
    source = named_data(flag, in_space, space_folder)
    stands_in = flag is None and is_unprepared(source) and not _user_wants_download(source)
    source = DEMO if stands_in else source
    if is_name(source):
        return DataChoice(source, source, source == DEMO, in_space, stands_in)
    manifest = open_data(source).manifest
    return DataChoice(source, manifest.name, manifest.demo, in_space, stands_in)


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

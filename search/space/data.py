"""The data that a space names."""

from pathlib import Path

from data.catalog import is_name
from data.demo import DEMO


def named_data(flag: str | None, in_space: str | None, space_folder: Path) -> str:
    """`--data`, else the space's `data`, whose path may start at the space, else the demo set."""
    if flag is not None or in_space is None:
        return DEMO if flag is None else flag
    beside = space_folder / in_space
    elsewhere = is_name(in_space) or Path(in_space).exists() or not beside.exists()
    return in_space if elsewhere else str(beside)

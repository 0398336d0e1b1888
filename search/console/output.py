"""Printing to the terminal, and the short texts that several commands share.

Results go to standard output, and everything else to standard error.
"""

import logging
import math
import re
import shlex
import shutil
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from data.io.aliases import with_aliases
from data.prepare.catalog import advice_on_data
from data.store.reader import Split, Store

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BREAKS = re.compile(r"[\t\n\r\u2028\u2029]")
_LONGEST_LINE = 100
_LONGEST_EXAMPLE = 160


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that a caption cannot steer a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def one_line(text: str) -> str:
    """`text` with its tabs and line breaks spelt out too, so that it stays in its cell."""
    return _BREAKS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    """Print a result, to standard output."""
    print(printable(text), flush=True)


def note(text: str) -> None:
    """Print progress, a warning or an error, to standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def terminal_width() -> float:
    """The columns of standard output. A pipe or a file has infinitely many."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf


def wrapped(text: str, indent: str = "") -> str:
    width = int(min(_LONGEST_LINE, terminal_width())) - len(indent)
    lines = textwrap.wrap(text, max(1, width), break_long_words=False, break_on_hyphens=False)
    return "\n".join(indent + line for line in lines)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def show_package_logs() -> None:
    """Print what captune's packages log, from INFO up, as notes."""
    for package in ("data", "models", "search"):
        logger = logging.getLogger(package)
        logger.handlers = [_NoteHandler()]
        logger.setLevel(logging.INFO)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(max(0, seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"


def short(value: object) -> str:
    """A value as text: a float rounded to three significant digits, and a path as its alias."""
    return f"{value:.3g}" if isinstance(value, float) else with_aliases(str(value))


def pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={short(value)}" for name, value in values.items())


def split_line(split: str, images: int, captions: int) -> str:
    return f"  {split:<6}{images:>8,} images{captions:>9,} captions"


def tensorboard_command(out: Path) -> str:
    return shlex.join(["tensorboard", "--logdir", str(out / "tensorboard")])


def demo_notice() -> str:
    """The warning that goes with every result on demo data."""
    return (
        "DEMO DATA: drawn shapes with generated captions; scores on it say nothing about photos. "
        f"{advice_on_data()}"
    )


def describe_contents(store: Store) -> list[str]:
    """What `prepare` understood of a source, in a few lines that a user can check at a glance."""
    understood, counts = dict(store.manifest.understood), store.manifest.counts
    left_out = {"left out": understood.pop("left out")} if understood else {}
    split: Split = "val" if counts["val"].images else "test"
    name, (caption, *_) = store.image_names(split)[0], store.captions(split)[0]
    shown = caption if len(caption) <= _LONGEST_EXAMPLE else f"{caption[:_LONGEST_EXAMPLE]}..."
    lengths = np.diff(store.tokens.caption_starts)
    unit = "characters, as this script has no spaces" if store.goes_by_character else "words"
    length = f"usually {np.median(lengths):.0f} and at most {lengths.max():,} {unit}"
    if grid := store.manifest.encoder.grid:
        understood.setdefault("grid", str(grid))
    return [
        *labelled(understood | {"example": f"{name}: {shown}", "length": length}),
        *(split_line(split, n.images, n.captions) for split, n in counts.items() if n.images),
        *labelled(left_out),
    ]


def labelled(facts: Mapping[str, str]) -> list[str]:
    """A line for each fact, with its label in a column on the left."""
    return [
        f"  {label:<10}{textwrap.indent(text, ' ' * 12).lstrip()}" for label, text in facts.items()
    ]

"""Showing a search as it goes: a live table on a terminal, and plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from models.scoring import Objective
from models.training import Epoch
from search.budget import Budget
from search.console import duration, note, pairs, printable, short
from search.journal import EpochEnded, Event, TrialEnded, TrialStarted
from search.ledger import Ledger, TrialRecord

if TYPE_CHECKING:
    from search.coordinator import Coordinator

_REFRESH_SECONDS = 0.5
_LINES_AROUND_TABLE = 9
_STYLES = {"running": "cyan", "complete": "green", "pruned": "dim", "failed": "red"}


def describe_epoch(epoch: Epoch, objective: Objective) -> str:
    score = "" if objective == "loss" else f", greedy {objective} {epoch.objective:.4f}"
    seconds = duration(epoch.training_seconds + epoch.validation_seconds)
    losses = f"train loss {epoch.train_loss:.3f}, val loss {epoch.val_loss:.3f}"
    return f"epoch {epoch.epoch}: {losses}{score} ({seconds})"


def describe_counts(ledger: Ledger) -> str:
    return ", ".join(f"{count} {state}" for state, count in ledger.counts().items())


class Progress:
    def __init__(self, coordinator: "Coordinator", budget: Budget, slots: int) -> None:
        self._coordinator, self._ledger = coordinator, coordinator.ledger
        self._budget, self._slots = budget, slots
        self._varying = coordinator.space.parameters.varying()

    @contextmanager
    def shown(self) -> Iterator[Callable[[], None]]:
        """Show progress within the block. Call what it yields often, to redraw the table."""
        console = Console(stderr=True)
        if not (sys.stderr.isatty() and console.is_interactive):
            self._coordinator.listeners.append(self._print_line)
            yield lambda: None
            return
        drawn = -math.inf

        def redraw() -> None:
            nonlocal drawn
            if time.monotonic() - drawn > _REFRESH_SECONDS:
                drawn = time.monotonic()
                live.update(self._screen(console), refresh=True)

        with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
            yield redraw
            live.update(self._screen(console))

    def _print_line(self, event: Event) -> None:
        record = self._ledger[event.trial]
        match event:
            case TrialStarted():
                given = event.parameters
                text = f"started {pairs({n: given[n] for n in self._varying if n in given})}"
            case EpochEnded():
                text = describe_epoch(event.result, self._ledger.objective)
            case TrialEnded(state="failed"):
                text = f"failed: {event.reason}"
            case TrialEnded():
                text = f"{event.state}, score {record.score:.4f} | {self._status()}"
        note(f"[{duration(time.monotonic() - self._budget.started)}] trial {event.trial} {text}")

    def _status(self) -> str:
        ended = [record for record in self._ledger if record.end]
        parts = [f"{len(ended)} of {self._coordinator.planned} trials ended"]
        if leader := self._ledger.leader():
            parts.append(f"best {leader.objective} {leader.score:.4f} (trial {leader.number})")
        left = self._budget.end - time.monotonic()
        if ended:
            mean = sum(record.seconds for record in ended) / len(ended)
            left = min(left, mean * (self._coordinator.planned - len(ended)) / self._slots)
        parts.append(f"about {duration(left)} left" if left < math.inf else "time left unknown")
        return " | ".join(parts)

    def _screen(self, console: Console) -> Group:
        running = [self._ledger[number] for number in sorted(self._coordinator.running)]
        others = [*self._ledger.ranking(), *(r for r in self._ledger if r.score is None)]
        records = running + [r for r in others if r.number not in self._coordinator.running]
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        headings = ("trial", "state", "epochs", "score", "time")
        for heading, width in zip(headings, (5, 10, 6, 6, 7), strict=True):
            table.add_column(heading, no_wrap=True, min_width=width)
        # One cell that can be cut short, where a column for each would not fit a narrow terminal.
        table.add_column(", ".join(self._varying), no_wrap=True, max_width=console.width - 44)
        for record in records[: max(3, console.height - _LINES_AROUND_TABLE)]:
            cells = self._cells(record)
            table.add_row(*(Text(printable(c)) for c in cells), style=_STYLES.get(cells[1]))
        return Group(table, Text(self._status(), style="bold"))

    def _cells(self, record: TrialRecord) -> list[str]:
        parameters = record.start.parameters
        return [
            str(record.number),
            "running" if record.number in self._coordinator.running else record.state,
            f"{len(record.reports)}/{parameters['max_epochs']}",
            "" if record.score is None else f"{record.score:.4f}",
            duration(record.seconds),
            ", ".join(short(parameters.get(name, "-")) for name in self._varying),
        ]

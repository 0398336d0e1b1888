"""Showing a run as it goes: a live table on a terminal, and plain lines anywhere else."""

import math
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from models.history import Epoch
from models.metrics.registry import Metric
from search.clock import WALL_CLOCK, Clock
from search.console.output import duration, note, pairs, short
from search.console.scores import score_text
from search.console.table import flattened
from search.constraints.checker import Constraints
from search.record.distributions import Range
from search.record.journal import (
    EpochEnded,
    Event,
    GuideMeasured,
    Key,
    TrialEnded,
    TrialPaused,
    TrialPromoted,
    TrialStarted,
    TrialTimed,
)
from search.record.state import RunState, TrialRecord
from search.scheduler.cost import WORKER_START_SECONDS, CostModel
from search.space import Space

# A hung worker looks just like a busy one, so a trial is named once its report is this many times
# overdue. It always gets `_LEAST_SILENCE` seconds, which a new worker may need for its imports.
_TIMES_OVERDUE, _LEAST_SILENCE = 10, 2 * WORKER_START_SECONDS
_REFRESH_SECONDS = 0.5
_LINES_AROUND_TABLE = 9
_FIXED_COLUMNS = {"trial": 5, "state": 8, "epochs": 6, "score": 6, "time": 6}
_GAP = 2
_FRACTION_WIDTH, _WIDEST_VALUE = len("0.000123"), 20
_STYLES = {"running": "cyan", "promoted": "cyan", "complete": "green", "failed": "red"}
_STYLES |= {"paused": "dim", "pruned": "dim", "silent": "yellow"}


def describe_epoch(epoch: Epoch, objective: Metric) -> str:
    greedy = f", greedy {objective.name} {score_text(epoch.objective, 4)}"
    score = greedy if objective.judges_captions else ""
    losses = f"train loss {score_text(epoch.train_loss)}, val loss {score_text(epoch.val_loss)}"
    kind = " (self-critical)" if epoch.self_critical else ""
    return f"epoch {epoch.epoch}{kind}: {losses}{score} ({duration(epoch.seconds)})"


def _describe_report(event: GuideMeasured | EpochEnded, objective: Metric) -> str:
    if isinstance(event, EpochEnded):
        return describe_epoch(event.result, objective)
    losses = f"train loss {score_text(event.train_loss)}, guide loss {score_text(event.loss)}"
    return f"epoch {event.epoch}: {losses} ({duration(event.seconds)})"


class Progress:
    """Shows each trial's state, the time that is left, and any trial that has stopped reporting.

    Args:
        run_state: The caller keeps it up to date, and `running` too.
        started: When the run began, on `clock`.
        end: When its time budget ends, on `clock`.
    """

    def __init__(
        self,
        constraints: Constraints,
        run_state: RunState,
        running: Collection[Key],
        started: float,
        end: float,
        clock: Clock = WALL_CLOCK,
    ) -> None:
        space, self._constraints = constraints.space, constraints
        self._space, self._run_state, self._running = space, run_state, running
        self._started, self._end, self._clock = started, end, clock
        self._costs = CostModel(constraints, run_state)
        self._varying = space.parameters.varying()
        self._widths = {name: _width_of(space, name) for name in self._varying}
        self._live: Live | None = None
        self._drawn = -math.inf
        self._most_at_once = 1
        self._last_heard: dict[Key, tuple[float, float]] = {}  # its progress, and since when
        self._silent: dict[Key, float] = {}
        self._lengths = {record.key: record.max_epochs for record in run_state.trainings}
        self.names_silent_trials = True

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Within the block, a terminal gets a table, which `redraw` keeps fresh."""
        console = Console(stderr=True)
        if not (sys.stderr.isatty() and console.is_interactive):
            yield
            return
        with Live(console=console, auto_refresh=False, redirect_stdout=False) as self._live:
            yield
            self._live.update(self._screen(console))

    def redraw(self) -> None:
        """Refresh the table, and look for silent trials. Call it several times a second."""
        self._most_at_once = max(self._most_at_once, len(self._running))
        named, self._silent = self._silent, self._overdue()
        if self.names_silent_trials and not self._live:
            for key in self._silent.keys() - named.keys():
                note(self._about_silence(key))
        if self._live and self._clock.now() - self._drawn > _REFRESH_SECONDS:
            self._drawn = self._clock.now()
            self._live.update(self._screen(self._live.console), refresh=True)

    def observe(self, event: Event) -> None:
        """Print a line for the event, unless the table is showing."""
        if self._live:
            return
        length = self._run_state[event.key].max_epochs
        planned, self._lengths[event.key] = self._lengths.get(event.key, length), length
        match event:
            case TrialStarted() if length < planned:
                text = f"starts over with {length} of its {planned} epochs, to end in time"
            case TrialStarted():
                given = event.parameters
                varied = pairs({name: given[name] for name in self._varying if name in given})
                text = f"started {varied}".rstrip()
            case TrialTimed():
                epoch = event.training_seconds + event.validation_seconds
                text = f"needs about {duration(epoch)} for an epoch"
            case GuideMeasured() | EpochEnded():
                text = _describe_report(event, self._run_state.objective)
                text += ", and has no time for more" if event.at_deadline else ""
            case TrialPaused():
                record = self._run_state[event.key]
                text = f"paused after epoch {record.progress} | {self._status()}"
            case TrialPromoted():
                text = f"promoted, up to epoch {event.until_epoch}"
            case TrialEnded(state="failed"):
                text = f"failed: {event.reason}"
            case TrialEnded():
                score = _score_of(self._run_state[event.key])
                text = f"{event.state}, score {score} | {self._status()}"
        note(f"[{duration(self._clock.now() - self._started)}] {event.key} {text}")

    def _overdue(self) -> dict[Key, float]:
        """The running trials that have been silent for too long, and their seconds."""
        now, earlier, self._last_heard, overdue = self._clock.now(), self._last_heard, {}, {}
        expected = self._costs.to_next_report
        for record in (self._run_state[key] for key in self._running):
            progress, since = earlier.get(record.key, (-1, now))
            since = since if progress == record.progress else now
            self._last_heard[record.key], silence = (record.progress, since), now - since
            if silence > _LEAST_SILENCE and silence > _TIMES_OVERDUE * expected(record):
                overdue[record.key] = silence
        return overdue

    def _status(self) -> str:
        space, run_state = self._space, self._run_state
        trials = [record for record in run_state if record.end or record.paused]
        retrainings = [record for record in run_state.retrainings.values() if record.end]
        most = 0 if space.trains_whole_grid else max(self._constraints.most_trials, len(run_state))
        out_of = "" if space.runs_to_deadline else f" of {most}"
        paused = run_state.paused_count()
        counts = f"{len(run_state)}{out_of} trials started, {len(trials) - paused} ended"
        parts = [f"{counts}, {paused} paused" if paused else counts] if most else []
        if run_state.retrainings:
            is_only_a_limit = space.has_auto_finalists and space.has_time_budget
            planned = 0 if is_only_a_limit else self._constraints.retrainings
            needed = max(planned, len(run_state.retrainings))
            parts.append(f"{len(retrainings)} of {needed} retrainings ended")
        if leader := run_state.leader():
            parts.append(
                f"best {leader.objective.name} {_score_of(leader)} (trial {leader.number})"
            )
        costs, slots, left = self._costs, self._most_at_once, self._end - self._clock.now()
        if costs.usual_training < math.inf:  # Trials that were only paused say too little.
            left = min(left, costs.search_left(slots) + costs.retraining_left(slots))
        parts.append(f"about {duration(left)} left" if left < math.inf else "time left unknown")
        return " | ".join(parts)

    def _screen(self, console: Console) -> Group:
        run_state = self._run_state
        unscored = (record for record in run_state if record.score is None)
        others = [*run_state.retrainings.values(), *run_state.ranking(), *unscored]
        records = [run_state[key] for key in sorted(self._running)]
        records += [record for record in others if record.key not in self._running]
        records = records[: max(3, console.height - _LINES_AROUND_TABLE)]
        table, left_out = self._table(records, console.width)
        no_room = f"No room for {', '.join(left_out)}."
        notes = [Text(no_room, "dim", no_wrap=True, overflow="ellipsis")] if left_out else []
        notes += [Text(self._about_silence(key), style="yellow") for key in self._silent]
        return Group(table, *notes, Text(self._status(), style="bold"))

    def _table(self, records: list[TrialRecord], width: int) -> tuple[Table, list[str]]:
        """The table, with a column for each searched parameter that fits, and the others' names."""
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=0, show_edge=False)
        rows = [self._cells(record) for record in records]
        for place, (heading, least) in enumerate(_FIXED_COLUMNS.items()):
            needed = max([least, *(cell_len(row[place]) for row in rows)])
            table.add_column(heading, no_wrap=True, width=needed + _GAP - 1)
            width -= needed + _GAP
        shown = _fitting(self._widths, width + 1)
        for name, heading in shown.items():
            needed = max(self._widths[name], *map(cell_len, heading.splitlines()))
            table.add_column(Text(heading), no_wrap=True, width=needed + _GAP - 1)
        for record, row in zip(records, rows, strict=True):
            row += [short(record.start.parameters.get(name, "-")) for name in shown]
            table.add_row(*(Text(flattened(cell)) for cell in row), style=_STYLES.get(row[1]))
        return table, [name for name in self._varying if name not in shown]

    def _about_silence(self, key: Key) -> str:
        silence = duration(self._silent[key])
        return f"{key} has reported nothing for {silence}, many times its usual epoch. It may hang."

    def _cells(self, record: TrialRecord) -> list[str]:
        name = f"{record.number}" + (f" seed {record.start.seed}" if record.key.repeat else "")
        epochs = f"{record.progress}/{record.max_epochs}"
        return [name, self._state(record), epochs, _score_of(record), duration(record.seconds)]

    def _state(self, record: TrialRecord) -> str:
        if record.key in self._silent:
            return "silent"
        if record.key in self._running:
            return "promoted" if record.promotions else "running"
        return "paused" if record.paused else record.state


def _score_of(record: TrialRecord) -> str:
    return "" if record.score is None else score_text(record.score, 4)


def _width_of(space: Space, name: str) -> int:
    """A column's width, for any value that may come, so that the columns never move."""
    leaves = space.parameters.leaves(name)
    has_fractions = any(isinstance(leaf, Range) and isinstance(leaf.low, float) for leaf in leaves)
    widths = [cell_len(short(value)) for value in space.parameters.choices_and_bounds(name)]
    return min(_WIDEST_VALUE, max(*widths, _FRACTION_WIDTH * has_fractions))


def _fitting(widths: dict[str, int], room: int) -> dict[str, str]:
    """The headings of the columns that fit. Unless all do, names break after their underscores."""
    if sum(max(width, cell_len(name)) + _GAP for name, width in widths.items()) <= room:
        return {name: name for name in widths}
    headings = {}
    for name, width in widths.items():
        heading = name if cell_len(name) <= width else name.replace("_", "_\n", 2)
        if (needed := max(width, *map(cell_len, heading.splitlines())) + _GAP) <= room:
            headings[name] = heading
            room -= needed
    return headings

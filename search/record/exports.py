"""A run's trainings as CSV, for other tools."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from data.io.files import write_text
from data.io.publishing import publishing
from models.settings import Value
from search.record.folder import RunFolder
from search.record.outputs import TABLES
from search.record.state import RunState, TrialRecord

FIRST_COLUMNS = ("trial", "seed", "state", "epochs", "seconds", "node", "score")
LAST_COLUMNS = ("val_loss", "parameter_count", "latency_ms")
"""They follow the parameters, so that no column of an existing file moves."""
FIXED_COLUMNS = (*FIRST_COLUMNS, *LAST_COLUMNS)


def write_csv_files(run_state: RunState, folder: RunFolder) -> None:
    """Write trials.csv and finalists.csv, with a row for each training."""
    columns = [*FIRST_COLUMNS, *folder.description().parameter_names, *LAST_COLUMNS]
    with publishing(folder.path, TABLES) as draft:
        _write(draft / "trials.csv", run_state, [name for name in columns if name != "seed"])
        if run_state.retrainings:
            _write(draft / "finalists.csv", run_state.retrainings.values(), columns)


def cells_of(record: TrialRecord) -> dict[str, Value | None]:
    """A training's row, by column. It lacks the parameters that have no effect."""
    return record.start.parameters | {
        "trial": record.number,
        "seed": record.start.seed,
        "state": record.state,
        "epochs": record.progress,
        "seconds": round(record.seconds, 2),
        "node": record.reports[-1].node if record.reports else None,
        "score": record.score,
        "val_loss": None if record.score is None else record.best.val_loss,
        "parameter_count": record.footprint.parameter_count,
        "latency_ms": record.footprint.latency_ms,
    }


def _write(path: Path, records: Iterable[TrialRecord], columns: list[str]) -> None:
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow(columns)
    for cells in map(cells_of, records):
        table.writerow(_never_a_formula(cells.get(name)) for name in columns)
    write_text(path, text.getvalue())


def _never_a_formula(cell: object) -> object:
    """Put a quote before text that a spreadsheet would run."""
    is_live = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_live else cell

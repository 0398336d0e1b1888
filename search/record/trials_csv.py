"""trials.csv and finalists.csv: a row for each training."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from data.files import write_text
from models.settings import Value
from search.record.folder import RunFolder
from search.record.ledger import Ledger, TrialRecord

FIRST_COLUMNS = ("trial", "seed", "state", "epochs", "seconds", "node", "score")
LAST_COLUMNS = ("val_loss", "parameter_count", "latency_ms")
"""They follow the parameters, which keep the places that they had in format 1."""
OWN_COLUMNS = (*FIRST_COLUMNS, *LAST_COLUMNS)


def write_csv_files(ledger: Ledger, folder: RunFolder) -> None:
    columns = [*FIRST_COLUMNS, *folder.description().parameter_names, *LAST_COLUMNS]
    _write(folder.path / "trials.csv", ledger, [name for name in columns if name != "seed"])
    if ledger.retrainings:
        _write(folder.path / "finalists.csv", ledger.retrainings.values(), columns)


def cells_of(record: TrialRecord) -> dict[str, Value | None]:
    """A training's row, by column. It lacks the parameters that have no effect."""
    return record.start.parameters | {
        "trial": record.number,
        "seed": record.start.seed,
        "state": record.state,
        "epochs": len(record.reports),
        "seconds": round(record.seconds, 2),
        "node": record.reports[-1].node if record.reports else None,
        "score": record.score,
        "val_loss": None if record.score is None else record.kept.val_loss,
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
    is_live = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_live else cell

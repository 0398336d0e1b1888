"""trials.csv and finalists.csv: a row for each training."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from data.files import write_text
from models.settings import Parameters
from search.record.ledger import Ledger, TrialRecord

_NAMES = tuple(Parameters.model_fields)


def write_csv_files(ledger: Ledger, folder: Path) -> None:
    _write(folder / "trials.csv", ledger, with_seed=False)
    if ledger.retrainings:
        _write(folder / "finalists.csv", ledger.retrainings.values(), with_seed=True)


def _write(path: Path, records: Iterable[TrialRecord], *, with_seed: bool) -> None:
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    headings = ["trial", *["seed"] * with_seed, "state", "epochs", "seconds", "node", "score"]
    table.writerow([*headings, *_NAMES])
    for record in records:
        row: list[object] = [record.number, *[record.start.seed] * with_seed]
        row += [record.state, len(record.reports)]
        row += [round(record.seconds, 2), record.reports[-1].node if record.reports else None]
        row += [record.score, *map(record.start.parameters.get, _NAMES)]
        table.writerow(map(_never_a_formula, row))
    write_text(path, text.getvalue())


def _never_a_formula(cell: object) -> object:
    is_live = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_live else cell

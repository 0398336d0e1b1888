"""A run's files for other tools: its trainings as CSV, and its captions under COCO's ids."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path

from data.io.files import write_json, write_text
from data.io.publishing import publishing
from data.store.reader import Split, Store
from models.settings import Value
from search.record.coco_results import under_source_ids
from search.record.folder import RunFolder
from search.record.outputs import TABLES
from search.record.state import RunState, TrialRecord

RESULTS_BY_ID: dict[Split, str] = {
    "val": "val_captions_by_id.json",
    "test": "test_captions_by_id.json",
}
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


def write_results_by_id(folder: Path, store: Store) -> None:
    """Copy each file of captions in `folder` under the source's ids, if all images have one."""
    for split, name in RESULTS_BY_ID.items():
        results = json.loads((folder / f"{split}_captions.json").read_bytes())
        if by_id := under_source_ids(results, store, split):
            write_json(folder / name, by_id)

"""`open_run` and `Run`: reading a run's folder from Python."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pyarrow as pa
import torch
from pydantic import PlainValidator

from data.io.addresses import is_s3
from models.architectures import look_for_architectures_in
from models.saved.fetching import fetch_model
from models.saved.model import Model, load_model
from models.settings import Value
from search.api.arguments import Place, StrPath, place_of
from search.record.exports import FIRST_COLUMNS, LAST_COLUMNS, cells_of
from search.record.fetching import fetch_results
from search.record.folder import RunFolder, read_state, read_summary
from search.record.state import TrialRecord
from search.record.summary import Summary

if TYPE_CHECKING:
    import optuna

# The types of fixed columns, which Arrow could not infer while no trial has a value.
_TYPES = (
    dict.fromkeys(("trial", "seed", "epochs", "parameter_count"), pa.int64())
    | dict.fromkeys(("seconds", "score", "val_loss", "latency_ms"), pa.float64())
    | dict.fromkeys(("state", "node"), pa.string())
)


class Run:
    """A search, finished or not. Each member reads the folder as it is at that moment.

    It can be given wherever the path of a run is asked for. For a run that was opened at an
    address in S3, `path` is a copy of the files that its members have needed.
    """

    def __init__(
        self, path: Path, import_folders: Sequence[Path] = (), address: str | None = None
    ) -> None:
        self.path, self.import_folders, self._address = path.absolute(), import_folders, address
        self._folder = RunFolder(self.path)

    def __fspath__(self) -> str:
        return self._address or str(self.path)

    def __repr__(self) -> str:
        return f"captune.open_run({self.__fspath__()!r})"

    @property
    def trials(self) -> pa.Table:
        """The rows and columns of trials.csv, with null where a parameter has no effect.

        Under `finalists.top: all` there is no search, so it has those of finalists.csv.
        """
        records = self._records()
        rows = list(map(cells_of, records))
        columns = [*FIRST_COLUMNS, *self._folder.description().parameter_names, *LAST_COLUMNS]
        if not any(record.key.repeat for record in records):
            columns.remove("seed")
        return pa.table({name: _column(name, [row.get(name) for row in rows]) for name in columns})

    @property
    def best(self) -> dict[str, Any]:
        """summary.json's `best`: the winner's `trial`, `parameters`, `val`, `test` and more.

        If an earlier run's model was delivered, `reused_from` names that run, and `trial` is 0.
        """
        read_summary(RunFolder(fetch_results(self)))  # Refuses an unfinished run.
        best: dict[str, Any] = json.loads((self.path / Summary.name).read_bytes())["best"]
        return best

    def study(self) -> "optuna.Study":
        """The trials as a new Optuna study, with each epoch's score as an intermediate value."""
        from search.api.study import as_study

        records = self._records()
        return as_study(self.path.name, self._folder.description(), records)

    def model(self, *, trust_code: bool = False) -> Model:
        """The winner's model. `trust_code` is that of `load_model`."""
        read_summary(RunFolder(fetch_results(self)))
        path = list(sys.path)  # The folders of custom modules are on it only during the loading.
        try:
            for folder in self.import_folders:
                look_for_architectures_in(folder)
            with torch.random.fork_rng(devices=[]):
                return load_model(fetch_model(self) / "model", trust_code=trust_code)
        finally:
            sys.path[:] = path

    def _records(self) -> list[TrialRecord]:
        run_state = read_state(RunFolder(fetch_results(self)))
        return list(run_state) or run_state.trainings


# A `Run` is passed on as it is, since it knows where its custom modules are.
RunGiven = Annotated[
    StrPath, PlainValidator(lambda given: given if isinstance(given, Run) else place_of(given))
]


def open_run(run: Place) -> Run:
    """Open a run's folder, or its address in S3. No custom module is imported."""
    RunFolder(path := fetch_results(run)).description()
    return Run(path, address=str(run) if is_s3(run) else None)


def _column(name: str, values: list[Value | None]) -> pa.Array:
    """One column of `Run.trials`. Numbers mixed with words, as in `patience`, become text."""
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) > 1 and kinds != {int, float}:
        values = [None if value is None else str(value) for value in values]
    has_fractions = name == "epochs" and float in kinds
    return pa.array(values, pa.float64() if has_fractions else _TYPES.get(name))

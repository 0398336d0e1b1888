"""priors.json: results of earlier runs, which steer a search and are never reported by it."""

import math
from pathlib import Path

from pydantic import BaseModel

from data.io.files import read_versioned, write_json
from models.settings import Epochs, Value
from search.record.migrate import RUN_VERSION

_FILE = "priors.json"


class Curve(BaseModel):
    """A configuration's learning curve."""

    values: dict[str, Value]
    """The configuration."""
    merits: dict[Epochs, float | None]
    """The best signed score so far, by epoch. More is better, and None is a failure."""

    @property
    def latest(self) -> float:
        score = self.merits[max(self.merits)]
        return -math.inf if score is None else score

    def is_same_training(self, other: "Curve") -> bool:
        """Whether both are of one training, which two runs may hold and one may have taken on."""
        first = min(self.merits)
        return self.values == other.values and self.merits[first] == other.merits.get(first)


class Source(BaseModel, frozen=True):
    """An earlier run as it was when `--reuse` read it."""

    id: str
    name: str
    """Its folder's."""
    place: str
    """Its path from this run's folder."""
    journal_events: int


class Priors(BaseModel):
    """The learning curves of each run that was given to `--reuse`."""

    format_version: int = RUN_VERSION
    runs: dict[str, list[Curve]] = {}
    """By a key that ends in `/` and the earlier run's name. Scores compare only within one run."""
    sources: list[Source] = []
    winners: list[dict[str, Value]] = []
    """The parameters of each earlier run's winner, which are tried first."""

    @classmethod
    def read(cls, run: Path) -> "Priors":
        file, remedy = run / _FILE, "Delete it, and give --reuse again."
        return read_versioned(file, cls, remedy, RUN_VERSION) if file.exists() else cls()

    def has_taken_in(self, source: Source) -> bool:
        """Whether it has that run. A copy that has gone on elsewhere is not the same."""
        return any(
            source.place == known.place or source.journal_events == known.journal_events
            for known in self.sources
            if known.id == source.id
        )

    def has_run_called(self, name: str) -> bool:
        return name in [*(Path(key).name for key in self.runs), *(s.name for s in self.sources)]

    def add(self, source: Source, curves: list[Curve]) -> int:
        """Take in the curves that are not here yet, from any run. Returns their number."""
        known = [curve for run in self.runs.values() for curve in run]
        new = [curve for curve in curves if not any(map(curve.is_same_training, known))]
        same_run = (key for key in self.runs if key.startswith(f"{source.id}/"))
        if new or not curves:
            self.runs.setdefault(next(same_run, f"{source.id}/{source.name}"), []).extend(new)
        self.sources.append(source)
        return len(new)

    def write(self, run: Path) -> None:
        write_json(run / _FILE, self.model_dump(mode="json"))

"""A local folder for a run that is to be read: its own, or a copy of just enough of it from S3."""

import os
from pathlib import Path

from data.io.addresses import is_s3
from data.io.s3_copies import fetch
from search.record.folder import DESCRIPTION, RunFolder, read_summary
from search.record.journal import Key
from search.record.outputs import METRICS

Place = str | os.PathLike[str]

# No report: `captune report` writes its own into the copy.
RESULTS = (
    r"(?!cluster\.json)[^/]+\.(jsonl?|csv)|best_config\.yaml|model/([^/]+\.json|seen_photos\..+)"
)
"""The names of a run's or a training's records and results, which hold no weights."""
_WITH_MODEL = rf"{RESULTS}|model/.+|.+\.py"


def fetch_results(run: Place) -> Path:
    return fetch(run, "a run", {DESCRIPTION: RESULTS})


def fetch_run(run: Place) -> Path:
    """With its model and every checkpoint."""
    return fetch(run, "a run", {DESCRIPTION: rf"{_WITH_MODEL}|checkpoints/trial-[^/]+"})


def fetch_compared(place: Place) -> Path:
    """A run's or a training's results, or a results file."""
    needs = dict.fromkeys((DESCRIPTION, METRICS), RESULTS)
    return fetch(place, "a run, a training or a file", needs, or_file=True)


def fetch_winner(place: Place) -> Path:
    """A model, a training, or a run with the checkpoints of its winner's seeds."""
    what, needs = "a run, a training or a model", {METRICS: _WITH_MODEL, "model.json": ".+"}
    path = fetch(place, what, {DESCRIPTION: _WITH_MODEL} | needs)
    if is_s3(place) and (folder := RunFolder(path)).is_run:
        trial = Key(read_summary(folder).best.trial).file_name
        fetch(place, what, {DESCRIPTION: rf"{_WITH_MODEL}|checkpoints/{trial}[-.][^/]+"})
    return path

"""A local folder for a model: its own, or a copy from S3 without the rest of its run."""

from os import PathLike
from pathlib import Path

from data.io.s3_copies import fetch
from models.saved.folder import DESCRIPTION

# A run's modules come too, for `trust_code`, and its run.json, which marks them as not trusted.
_NEEDS = {DESCRIPTION: r".+", f"model/{DESCRIPTION}": r"model/.+|run\.json|metrics\.json|.+\.py"}


def fetch_model(place: str | PathLike[str]) -> Path:
    return fetch(place, "a model, or a finished run or training", _NEEDS)

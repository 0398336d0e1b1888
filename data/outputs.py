"""Telling the folders that captune wrote, which people pass around, from a user's own."""

import os
from pathlib import Path

# Any of these pairs marks a folder that captune wrote.
_MARKS = (
    ("model.json", "weights.safetensors"),
    ("run.json", "journal.jsonl"),
    ("run.json", "model/model.json"),
    ("metrics.json", "model/model.json"),
)


def holder_of(path: Path) -> Path | None:
    """The model, run or training that `path` is, or is inside."""
    for place in dict.fromkeys((path.absolute(), path.resolve())):
        for folder in (place, *place.parents):
            if any(all(os.path.lexists(folder / name) for name in pair) for pair in _MARKS):
                return folder
    return None

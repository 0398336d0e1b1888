"""Telling the folders that captune wrote, which people pass around, from a user's own."""

import json
import os
from contextlib import suppress
from pathlib import Path


def holder_of(path: Path) -> Path | None:
    """The model, run or training that `path` is, or is inside."""
    for place in dict.fromkeys((path.absolute(), path.resolve())):
        if holder := next(filter(_is_output, (place, *place.parents)), None):
            return holder
    return None


def _is_output(folder: Path) -> bool:
    def has(*names: str) -> bool:
        return all(os.path.lexists(folder / name) for name in names)

    if has("model.json", "weights.safetensors") or has("metrics.json", "model/model.json"):
        return True
    if not os.path.isfile(description := folder / "run.json"):  # noqa: PTH113 (it never raises)
        return False
    with suppress(OSError, ValueError, TypeError, RecursionError):  # Other tools have one too.
        return {"format_version", "space"} <= set(json.loads(description.read_bytes()))
    return has("journal.jsonl")

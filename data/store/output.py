"""A store as an output, which `prepare` and a node's copy of a store replace whole."""

from contextlib import suppress
from pathlib import Path

from data.io.ownership import Files, Output
from data.store.reader import CAPTIONS, FEATURES, MANIFEST, TOKENS, Manifest


def _described(folder: Path) -> Files:
    """The manifest and the files that it lists, if it is a store's."""
    if (file := folder / MANIFEST).is_file():
        with suppress(ValueError):
            listed = Manifest.model_validate_json(file.read_bytes()).files
            return {MANIFEST: None} | {name: record.sha256 for name, record in listed.items()}
    return {}


STORE = Output("store", (MANIFEST, CAPTIONS, FEATURES, TOKENS), _described)

"""The command that makes a store again, with a grid."""

import os
import shlex
from itertools import count
from pathlib import Path

from data.io.cache import cache_folder, cache_path
from data.prepare.demo import DEMO
from data.store.reader import Store

_SIDE = 3  # Small on disk, and within the map of any encoder.


def how_to_add_a_grid(store: Store, side: int | None = None) -> str:
    """A sentence or two for the user, with a `captune prepare` command in backticks."""
    manifest, encoder = store.manifest, store.manifest.encoder
    all_test = [] if manifest.counts["train"].images else ["--all-test"]
    if encoder.name == DEMO:
        return f"{_advice(store, side, [DEMO, *all_test])}."
    paths = filter(Path.is_absolute, map(Path, manifest.arguments or ()))
    if manifest.arguments and all(map(os.path.exists, paths)):
        return f"{_advice(store, side, manifest.arguments)}."
    of_encoder = ["--encoder", encoder.pinned_name] if encoder.pinned_name else []
    if store.path == cache_path(manifest.name).resolve():
        return f"{_advice(store, side, [manifest.name, *of_encoder])}."
    # A store is a source too, which keeps its captions, splits and ids.
    arguments = [str(store.path), "--images", "PHOTOS"]
    arguments += of_encoder
    arguments += ["--weights", encoder.weights["path"]] if encoder.weights else []
    arguments += ["--precision", encoder.precision] if encoder.precision != "float32" else []
    arguments += all_test
    advice = f"{_advice(store, side, arguments)}, where PHOTOS is the folder or zip of its photos."
    if encoder.preprocessing is None:
        advice += (
            " That computes new features, since these were made elsewhere. To keep to your own "
            "encoder, prepare it with --features of shape [photos, patches, width]."
        )
    return advice


def _advice(store: Store, side: int | None, arguments: list[str]) -> str:
    """The start of the advice: a command with these arguments, --grid and an unused --out."""
    is_cached = store.path.is_relative_to(cache_folder().resolve())
    folder = Path("stores") if is_cached else store.path.parent
    name = f"{store.manifest.name if is_cached else store.path.name}-grid"
    places = (folder / (f"{name}-{number}" if number > 1 else name) for number in count(1))
    out = next(place for place in places if not place.exists())  # `prepare` replaces a store.
    flags = ["--grid", str(side or _SIDE), "--out", str(out)]
    return f"To get the grid, run `{shlex.join(['captune', 'prepare', *arguments, *flags])}`"

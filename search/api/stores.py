"""Loading a space from a call's arguments, and opening the stores that it names.

Only `data`, given by the caller, starts a download. A name in the space's file never does.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data.errors import InputError
from data.io.aliases import remember_paths
from data.io.cache import COPIES, cache_folder
from data.prepare.catalog import PUBLIC_SETS, advice_on_data, is_name, is_unprepared, open_data
from data.prepare.demo import DEMO
from data.store.reader import Store
from data.store.stores import Stores
from search.api.arguments import StrPath, overrides_of, stores_of
from search.console.output import demo_notice, note
from search.constraints.data_checks import require_no_grid
from search.record.folder import RunFolder
from search.record.pinned_stores import remember, store_of
from search.space import Space
from search.space.document import Document
from search.space.loading import default_space, load_space, resolve


def space_on(
    space: StrPath | Mapping[str, Any] | Document | None,
    data: StrPath | Mapping[str, StrPath] | None,
    overrides: object,
    trials: int | None = None,
) -> Space:
    """The space that a call's `space`, `data`, `set` and `trials` describe.

    A command that has read the space to ask about its data passes the `Document`, which already
    holds `set` and `trials`. With no `space`, it is spaces/auto.yaml.
    """
    stores = None if data is None else stores_of(data)
    if isinstance(space, Document):
        return resolve(space, {}, data=stores)
    changes = [*overrides_of(overrides), *([f"trials={trials}"] if trials else [])]
    given = default_space() if space is None else space
    loaded = load_space(given if isinstance(given, Mapping) else Path(given), changes, data=stores)
    if space is None and not (stores or loaded.data or loaded.stores):
        raise InputError(
            "There is nothing to search on. Give your store, as in `captune run --data STORE "
            f"--time-budget 20m`, or try `--data {DEMO}`, or name a space that has its `data`."
        )
    return loaded


def name_of_data(space: Space) -> tuple[str, bool]:
    """What the stores are called, and whether any is the demo set. Nothing is downloaded."""
    found = []
    for source in _sources(space).values():
        about = None if is_name(source) else open_data(source).manifest
        found.append((about.name, about.demo) if about else (source, source == DEMO))
    return "+".join(dict.fromkeys(name for name, _ in found)), any(demo for _, demo in found)


def check_absent_sets(space: Space) -> None:
    """Refuse a space that a set which is not yet in the cache could not serve."""
    for label, source in space.sources.items():
        if is_unprepared(source):
            require_no_grid(space, label, source)


def open_stores(space: Space, run: Path | None = None) -> Stores:
    """Open and verify the space's stores, and tell the user if any is the demo set."""
    check_absent_sets(space)
    stores = {label: open_for(run, label, source) for label, source in _sources(space).items()}
    if any(store.manifest.demo for store in stores.values()):
        note(demo_notice())
    for store in stores.values():
        store.verify()
        remember(store)
    remember_paths(space.parameters.to_plain())
    return Stores(stores)


def open_for(run: Path | None, label: str, source: str) -> Store:
    """Open a store. To a `run` that has begun, `demo` means the drawings that it began on."""
    store = open_data(source)
    if not (source == DEMO and is_name(source) and run and RunFolder(run).is_run):
        return store
    record = RunFolder(run).description().data.by_label.get(label)
    copies = (cache_folder() / COPIES).resolve()
    if record and record.demo and (record.path == DEMO or Path(record.path).parent == copies):
        return store_of(record, run) or store
    return store


def _sources(space: Space) -> dict[str, str]:
    """`space.sources`, unless the file names a set that would have to be downloaded."""
    for label, source in (sources := space.sources).items():
        if space.data_flag is None and is_unprepared(source):
            raise InputError(_how_to_get(source, label))
    return sources


def _how_to_get(name: str, label: str) -> str:
    """The refusal of a set that is not in the cache, with a command for each way to go on."""
    if public := PUBLIC_SETS.get(name):
        get = f"Download it ({public.size}) with `captune prepare {name}`, and try again."
    else:
        get = f"`captune prepare {name}` says how to get it."
    if label:
        return f"data.{label} is {name}, which is not in the cache. {get}"
    return (
        f"The space asks for {name}, which is not in the cache.\n{get}\n"
        f"To try the space on drawn shapes, with no download, add `--data {DEMO}`.\n"
        f"{advice_on_data()}"
    )

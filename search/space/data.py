"""The data that a space names: one store, or several under labels."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from data.errors import InputError
from data.io.addresses import is_s3, require_local, s3_address, without_credentials
from data.prepare.catalog import is_name
from data.prepare.demo import DEMO
from search.record.pinned_stores import find_pinned
from search.space.document import BadValueError

Data = str | dict[str, str]
"""A store's path or a data set's name, or several of them by label."""

# In a parameter's entry, these would be read as its form and not as a branch.
_RESERVED_LABELS = ("", "by", "when")


def named_data(flag: str | None, in_space: str | None, space_folder: Path) -> str:
    """The store to open: `--data`, else the space's `data`, else the demo set.

    A path in the space counts from the current folder, or failing that from the space's own. A
    store that is pinned by its hash is looked for.
    """
    if flag is not None or in_space is None:
        return DEMO if flag is None else flag
    if found := find_pinned(in_space, space_folder):
        return found
    if is_s3(in_space):
        return in_space
    require_local(in_space)
    beside = space_folder / in_space
    elsewhere = is_name(in_space) or Path(in_space).exists() or not beside.exists()
    return in_space if elsewhere else str(beside)


def read_data(raw: Any) -> Data | None:
    """Check the value of the key `data`."""
    if isinstance(raw, list):
        paths = list(map(_source, raw)) or ["stores/resnet", "stores/siglip"]
        names = [Path(path).name for path in paths]
        labels = names if len(set(names)) == len(names) else paths
        example = json.dumps(dict(zip(labels, paths, strict=True)), ensure_ascii=False)
        raise BadValueError(
            ("data",), f"several stores need labels, for the parameter `features`: data: {example}"
        )
    if not isinstance(raw, dict):
        return None if raw is None else _source(raw)
    if not raw:
        raise BadValueError(("data",), "it names no store. Give a path, or {label: path, ...}.")
    for label, source in raw.items():
        key = "data", label
        if label.strip() in _RESERVED_LABELS:
            raise BadValueError(key, f"{label!r} cannot be a label. Choose another.")
        if source in (None, "") or isinstance(source, dict | list):
            raise BadValueError(key, "expected one store's path, or one data set's name.")
    return {label: _source(source) for label, source in raw.items()}


def _source(raw: Any) -> str:
    """An address is checked at once, since run.json has it even if it is never opened."""
    return s3_address(str(raw)) if is_s3(str(raw)) else str(raw)


def labelled_stores(in_space: Data | None, flag: Data | None, parameters: Any) -> dict[str, str]:
    """The stores that `features` chooses among. `parameters` is the section as it was typed."""
    if isinstance(flag, dict):
        read_data(flag)
        return flag
    keeps_labels = flag is None or (isinstance(parameters, dict) and "features" in parameters)
    return in_space if isinstance(in_space, dict) and keeps_labels else {}


def standing_in(flag: str, stores: Mapping[str, str], used: Sequence[object]) -> dict[str, str]:
    """`stores`, with the unlabelled store of `--data` in place of the one label that is `used`."""
    if len(used) > 1:
        each = " ".join(f"--data {label}=STORE" for label in used)
        raise InputError(
            f"--data gives one store, but parameters.features chooses among {len(used)}. Give each "
            f"its own, as in {each}, or add --set parameters.features={used[0]}."
        )
    return {**stores, str(used[0]): flag}


def data_from_flags(flags: Sequence[str]) -> Data | None:
    """Combine every `--data STORE` or `--data LABEL=STORE`. Where they clash, the last wins."""
    labelled = {
        label: source
        for flag in flags
        for label, equals, source in [flag.partition("=")]
        if equals and "/" not in label and not Path(flag).exists()
    }
    if not labelled:
        return flags[-1] if flags else None
    if plain := [flag for flag in flags if flag.partition("=")[0] not in labelled]:
        shown = without_credentials(plain[0])
        raise InputError(f"--data {shown} has no label, though others do. Write LABEL=STORE.")
    return labelled

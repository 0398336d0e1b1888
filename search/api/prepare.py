"""`prepare`: making a store."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from data.captions.caption_set import ReadOptions
from data.errors import InputError
from data.io.cache import cache_path
from data.precision import Precision
from data.prepare import build
from data.prepare.catalog import is_name, prepare_named
from data.prepare.demo import DEMO
from search.api.arguments import Count, File, ImageCount, KeyedBy, optional_path


def prepare(
    source: File,
    *,
    out: File | None = None,
    images: File | None = None,
    encoder: str | None = None,
    weights: File | None = None,
    features: File | None = None,
    precision: Precision | None = None,
    grid: Count | None = None,
    feature_order: File | None = None,
    max_images: ImageCount | None = None,
    all_test: bool = False,
    image_column: str | None = None,
    caption_column: str | None = None,
    split_column: str | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    keyed_by: KeyedBy | None = None,
    encoding: str | None = None,
    match: str | None = None,
) -> Path:
    """Turn captions, and photos or features, into a store. Returns its folder.

    `source` is a caption file, a folder or a zip, or the name of a data set.
    """
    source = str(source)
    options = ReadOptions(
        image_column,
        caption_column,
        split_column,
        encoding,
        match,
        id_column,
        keyed_by,
        group_column,
    )
    flags: dict[str, Any] = {
        "images": optional_path(images),
        "features": optional_path(features),
        "feature_order": feature_order and str(feature_order),
        "encoder": encoder,
        "weights": optional_path(weights),
        "max_images": max_images,
        "precision": precision,
        "all_test": all_test,
        "grid": grid,
    }
    named = is_name(source) and not Path(source).exists()
    _refuse_clashes(source, named, out is not None, flags | asdict(options))
    folder, whole = optional_path(out) or cache_path(source), bool(images and out is None)
    request = build.Request(Path(source), folder, **flags, options=options, whole=whole)
    return (prepare_named(source, request) if named else build.prepare(request)).path


def _refuse_clashes(source: str, named: bool, has_out: bool, flags: dict[str, Any]) -> None:
    """Raise `InputError` for flags that contradict each other or the source.

    `named` says that the source is the name of a data set, and not a path.
    """
    given = [f"--{name.replace('_', '-')}" for name, v in flags.items() if v not in (None, False)]
    unused = [flag for flag in given if flag not in ("--grid", "--all-test")]
    if named and source == DEMO and unused:
        raise InputError(f"The demo set is drawn and encoded by captune. Leave out {unused[0]}.")
    for flag in ("--weights", "--precision"):
        if "--features" in given and flag in given:
            raise InputError(f"With --features no encoder is run. Leave out {flag}.")
    if not has_out and not named:
        raise InputError("Say where the store goes, with --out STORE.")
    if not has_out and (changes := [flag for flag in given if flag != "--images"]):
        raise InputError(
            f"The cache keeps {source} as it was published, for `--data {source}`, and "
            f"{changes[0]} may change that. Say where this store goes, with --out STORE."
        )

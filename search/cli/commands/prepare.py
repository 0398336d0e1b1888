"""`captune prepare`: make a store."""

from argparse import Namespace
from pathlib import Path

from data.cache import cache_path
from data.catalog import is_name, prepare_named
from data.demo import DEMO
from data.errors import InputError
from data.prepare import Request, prepare
from data.sources.caption_set import ReadOptions
from search.report.console import say, split_line
from search.report.demo_notice import demo_notice

_FLAGS = ("images", "features", "feature_order", "encoder", "weights", "max_images")


def main(arguments: Namespace) -> None:
    source, flags = arguments.source, {flag: getattr(arguments, flag) for flag in _FLAGS}
    given = [f"--{flag.replace('_', '-')}" for flag, value in flags.items() if value is not None]
    named = is_name(source) and not Path(source).exists()
    if named and source == DEMO and given:
        raise InputError(f"The demo set is drawn and encoded by captune. Leave out {given[0]}.")
    if arguments.features and arguments.weights:
        raise InputError("With --features no encoder is run. Leave out --weights.")
    # The cache is for a named set as published, since spaces that name it expect just that.
    if arguments.out is None and (not named or set(given) - {"--images"}):
        raise InputError("Say where the store goes, with --out STORE.")
    out = arguments.out or cache_path(source)
    request = Request(Path(source), out, **flags, options=ReadOptions.from_flags(arguments))
    store = prepare_named(source, request) if named else prepare(request)
    say(f"Wrote {out}, with {store.manifest.encoder.feature_size:,} features per image.")
    for split, counts in store.manifest.counts.items():
        say(split_line(split, counts.images, counts.captions))
    if store.manifest.demo:
        say(demo_notice())

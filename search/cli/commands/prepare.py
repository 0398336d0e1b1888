"""`captune prepare`: make a store."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from data.cache import cache_path
from data.catalog import is_name, prepare_named
from data.demo import DEMO
from data.errors import InputError
from data.prepare import Request, prepare
from data.sources.caption_set import ReadOptions
from search.report.console import say
from search.report.demo_notice import demo_notice
from search.report.store_summary import describe_contents

_FLAGS = ("images", "features", "feature_order", "encoder", "weights", "max_images", "precision")


def main(arguments: Namespace) -> None:
    source, flags = arguments.source, {flag: getattr(arguments, flag) for flag in _FLAGS}
    options = ReadOptions.from_flags(arguments)
    every = flags | asdict(options)
    given = [f"--{flag.replace('_', '-')}" for flag, value in every.items() if value is not None]
    given += ["--all-test"] if arguments.all_test else []
    named = is_name(source) and not Path(source).exists()
    if named and source == DEMO and given:
        raise InputError(f"The demo set is drawn and encoded by captune. Leave out {given[0]}.")
    if arguments.features and arguments.weights:
        raise InputError("With --features no encoder is run. Leave out --weights.")
    if arguments.features and arguments.precision:
        raise InputError("With --features no encoder is run. Leave out --precision.")
    if arguments.out is None and not named:
        raise InputError("Say where the store goes, with --out STORE.")
    if arguments.out is None and (changes := [flag for flag in given if flag != "--images"]):
        raise InputError(
            f"The cache keeps {source} as it was published, for `--data {source}`, and "
            f"{changes[0]} may change that. Say where this store goes, with --out STORE."
        )
    out, whole = arguments.out or cache_path(source), bool(arguments.images and not arguments.out)
    request = Request(
        Path(source), out, **flags, options=options, whole=whole, all_test=arguments.all_test
    )
    store = prepare_named(source, request) if named else prepare(request)
    say(f"Wrote {out}, with {store.manifest.encoder.feature_size:,} features per image.")
    say("\n".join(describe_contents(store)))
    if store.manifest.demo:
        say(demo_notice())

"""`captune prepare`: make a store."""

from argparse import Namespace
from pathlib import Path

from data.catalog import DEMO
from data.demo import write_demo_store
from data.errors import InputError
from data.prepare import prepare
from search.console import say
from search.data_choice import demo_notice


def main(arguments: Namespace) -> None:
    if arguments.features is not None:
        source = Path(arguments.source)
        store = prepare(source, arguments.features, arguments.out, arguments.encoder)
    elif arguments.source == DEMO:
        store = write_demo_store(arguments.out)
    else:
        raise InputError("Captions need image features beside them. Add --features FILE.npz.")
    say(f"Wrote {arguments.out}, with {store.manifest.encoder.feature_size:,} features per image.")
    for split, counts in store.manifest.counts.items():
        say(f"  {split:<6}{counts.images:>8,} images{counts.captions:>9,} captions")
    if store.manifest.demo:
        say(demo_notice())

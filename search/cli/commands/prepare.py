"""`captune prepare`: make a store."""

from argparse import Namespace

from data.store import Store
from search.api.preparing import prepare
from search.cli.arguments import keywords_of
from search.report.console import say
from search.report.demo_notice import demo_notice
from search.report.store_summary import describe_contents


def main(arguments: Namespace) -> None:
    store = Store(prepare(**keywords_of(arguments)))
    width = store.manifest.encoder.feature_size
    say(f"Wrote {arguments.out or store.path}, with {width:,} features per image.")
    say("\n".join(describe_contents(store)))
    if store.manifest.demo:
        say(demo_notice())

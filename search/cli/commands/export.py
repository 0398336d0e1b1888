"""`captune export`: write a trained model in a form that runs without captune."""

from argparse import Namespace

from search.api.export import export
from search.cli.arguments import keywords_of
from search.console.output import say


def main(arguments: Namespace) -> None:
    out = export(**keywords_of(arguments))
    say(f"Wrote {out}, and checked it against the model. Its README.md says how to use it.")

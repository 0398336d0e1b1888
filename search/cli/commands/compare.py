"""`captune compare`: set runs, trainings and results files side by side."""

import json
from argparse import Namespace

from data.captions.caption_set import ReadOptions
from search.api.compare import comparison_of
from search.cli.arguments import keywords_of
from search.console.output import say


def main(arguments: Namespace) -> None:
    flags = keywords_of(arguments)
    paths, references, out = (flags.pop(name) for name in ("inputs", "references", "out"))
    comparison = comparison_of(paths, references, out, ReadOptions(**flags))
    if arguments.json:
        say(json.dumps(comparison.as_json()))
        return
    say("\n\n".join(table.as_text() for table in comparison.tables))
    if out:
        say(f"\nWrote compare.md, compare.tex and compare.json to {out}.")

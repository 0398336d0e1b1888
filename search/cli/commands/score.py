"""`captune score`: score a COCO results file against any caption source."""

import json
from argparse import Namespace

from search.api.score import score
from search.cli.arguments import keywords_of
from search.console.output import say
from search.console.scores import score_table


def main(arguments: Namespace) -> None:
    scores = score(**keywords_of(arguments))
    say(json.dumps(scores) if arguments.json else score_table({"": scores}))

"""`captune train`: train and score one configuration, with no Ray."""

from argparse import Namespace

from models.settings import Decoding
from search.api.stores import space_on
from search.api.train import check_training, train
from search.cli.arguments import keywords_of
from search.cli.prompts import choose_data
from search.console.output import demo_notice, say
from search.console.scores import score_table
from search.space.data import data_from_flags


def main(arguments: Namespace) -> None:
    space = space_on(arguments.space, data_from_flags(arguments.data), arguments.set)
    check_training(space, arguments.out)  # before any question
    metrics = train(**keywords_of(arguments, space=space.document, data=choose_data(space)))
    decoding = Decoding.model_validate(metrics["decoding"])
    say(f"Kept epoch {metrics['kept_epoch']} of {metrics['epochs']}. Decoding: {decoding}.")
    say(score_table({split: metrics[split] for split in ("val", "test")}))
    say(f"Wrote {arguments.out}.")
    if metrics["demo"]:
        say(demo_notice())

"""`captune train`: train and score one configuration, with no Ray."""

from argparse import Namespace

from models.settings import Decoding
from search import api
from search.cli.data_choice import choose_data
from search.report.console import say, score_table
from search.report.demo_notice import demo_notice
from search.space.loading import load_space


def main(arguments: Namespace) -> None:
    space = load_space(arguments.space, arguments.set)
    api.check_training(space, arguments.out)  # before any download
    store = choose_data(arguments.data, space.data, space.path.parent).open()
    metrics = api.train(space, store, arguments.out, arguments.seed, arguments.threads)
    decoding = Decoding.model_validate(metrics["decoding"])
    say(f"Kept epoch {metrics['kept_epoch']} of {metrics['epochs']}. Decoding: {decoding}.")
    say(score_table({split: metrics[split] for split in ("val", "test")}))
    say(f"Wrote {arguments.out}.")
    if store.manifest.demo:
        say(demo_notice(space.data))

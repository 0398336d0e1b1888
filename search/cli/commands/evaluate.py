"""`captune evaluate`: score a run's winner, a training or a model on a store."""

import json
from argparse import Namespace

from data.errors import counted
from data.prepare.catalog import open_data
from models.metrics.registry import METRICS, in_table_order
from search.api.evaluate import figures_and_count, open_evaluated
from search.console.output import demo_notice, note, say
from search.console.table import Table
from search.record.intervals import Figure
from search.report.tables import interval, mean_and_sd


def main(arguments: Namespace) -> None:
    model = open_evaluated(arguments.run)
    figures, count = figures_and_count(model, arguments.data, arguments.split, arguments.tokenizer)
    about = open_data(arguments.data).manifest
    if model.demo or about.demo:
        note(demo_notice())
    if arguments.json:
        say(json.dumps(figures))
        return
    rows = [
        [METRICS[name].label, mean_and_sd(figure), interval(figure)]
        for name in in_table_order(figures)
        for figure in [Figure(**figures[name])]
    ]
    title = (
        f"{model.title}, over {counted(len(model.seeds), 'seed')}, on the "
        f"{counted(count, f'{arguments.split} image')} of "
        f"{about.name}, with the {arguments.tokenizer} tokenizer."
    )
    say(Table(title, ["Metric", "Mean (sd)", "95% interval"], rows).as_text())

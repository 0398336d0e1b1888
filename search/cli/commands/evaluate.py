"""`captune evaluate`: score a run's winner on a store."""

import json
from argparse import Namespace

from data.errors import counted
from data.prepare.catalog import open_data
from models.metrics.registry import METRICS, in_table_order
from search.api.evaluate import figures_and_count
from search.cli.arguments import keywords_of
from search.console.output import demo_notice, note, say
from search.console.table import Table
from search.record.intervals import Figure
from search.record.summary import Summary
from search.report.tables import interval, mean_and_sd


def main(arguments: Namespace) -> None:
    figures, count = figures_and_count(**keywords_of(arguments))
    summary, about = Summary.read(arguments.run), open_data(arguments.data).manifest
    if summary.demo or about.demo:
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
        f"{summary.best.title}, over {counted(len(summary.best.seeds), 'seed')}, on the "
        f"{counted(count, f'{arguments.split} image')} of "
        f"{about.name}, with the {arguments.tokenizer} tokenizer."
    )
    say(Table(title, ["Metric", "Mean (sd)", "95% interval"], rows).as_text())

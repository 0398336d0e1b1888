"""What a run prints at its end, from the files that it wrote."""

import textwrap
from pathlib import Path

from data.errors import counted
from search.record.ledger import describe_counts
from search.record.summary import Gallery, Summary
from search.report.console import pairs, say, tensorboard_command
from search.report.demo_notice import demo_notice
from search.report.result_tables import answer_tables

_WIDTH = 100


def print_winner(out: Path, wanted_data: str | None) -> None:
    summary = Summary.read(out)
    best, trials = summary.best, sum(summary.trials.values())
    say(f"\n{counted(trials, 'trial')}: {describe_counts(summary.trials)}." if trials else "")
    say(f"Winner: trial {best.trial}, with validation {summary.objective} {best.score:.4f}.")
    say(textwrap.indent(textwrap.fill(pairs(best.parameters), _WIDTH - 2), "  "))
    say(f"  decoding: {best.decoding}\n")
    for table in answer_tables(summary):
        say(f"{table.as_text()}\n")
    say(f"{textwrap.fill(summary.certainty, _WIDTH, break_on_hyphens=False)}\n")
    for exhibit in Gallery.read(out).exhibits:
        if exhibit.group == "typical":
            say(f"{exhibit.image}\n  model:     {exhibit.caption}")
            say(f"  reference: {exhibit.references[0]}")
    say(f"\nReport:  {out / 'report.html'}")
    say(f"Results: {out} (trials.csv, summary.json, best_config.yaml, model/)")
    say(f"Curves:  {tensorboard_command(out)}")
    if summary.demo:
        say(demo_notice(wanted_data))

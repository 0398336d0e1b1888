"""What a run prints at its end, from the files that it wrote."""

from pathlib import Path

from data.errors import counted
from search.record.folder import RunFolder
from search.record.ledger import describe_counts
from search.record.summary import Gallery, Summary
from search.report.caveats import few_seeds, tokens_behind_scores
from search.report.commands import widening
from search.report.console import pairs, say, tensorboard_command, wrapped
from search.report.demo_notice import demo_notice
from search.report.edges import advise
from search.report.ranges import ranges_table
from search.report.result_tables import answer_tables
from search.report.run_view import RunView


def print_winner(out: Path) -> None:
    run, summary = RunView.of(RunFolder(out)), Summary.read(out)
    best, trials = summary.best, sum(summary.trials.values())
    say(f"\n{counted(trials, 'trial')}: {describe_counts(summary.trials)}." if trials else "")
    say(f"Winner: trial {best.trial}, with validation {summary.objective} {best.score:.4f}.")
    say(wrapped(pairs(best.parameters), "  "))
    say(f"  decoding: {best.decoding}\n")
    for table in filter(None, [ranges_table(run), *answer_tables(summary)]):
        say(f"{table.as_text()}\n")
    tokens = tokens_behind_scores([run.about.data.tokenizer])
    for paragraph in filter(None, [tokens, summary.certainty, few_seeds(summary)]):
        say(f"{wrapped(paragraph)}\n")
    if (advice := advise(run)).changes:
        command = widening(run, advice.changes, out)
        say("\n".join(map(wrapped, [*advice.sentences, command.purpose])))
        say(f"  {command.line}\n")
    for exhibit in Gallery.read(out).exhibits:
        if exhibit.group == "typical":
            say(f"{exhibit.image}\n  model:     {exhibit.caption}")
            say(f"  reference: {exhibit.references[0]}")
    say(f"\nReport:  {out / 'report.html'}")
    say(f"Results: {out} (trials.csv, summary.json, best_config.yaml, model/)")
    say(f"Curves:  {tensorboard_command(out)}")
    if summary.demo:
        say(demo_notice())

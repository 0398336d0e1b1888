"""The closing words of `captune run`: the outcome of a finished run, for the terminal."""

from pathlib import Path

from data.errors import counted
from search.console.output import demo_notice, pairs, say, tensorboard_command, wrapped
from search.console.scores import score_text
from search.record.folder import RunFolder
from search.record.state import describe_counts
from search.record.summary import Gallery, Summary
from search.record.verdicts import without_unfair_verdicts
from search.report.boundaries import advise
from search.report.commands import widening
from search.report.ranges import ranges_table
from search.report.run_view import RunView
from search.report.tables import answer_tables, few_seeds, tokens_behind_scores


def print_winner(out: Path, address: str | None = None) -> None:
    """Print the outcome of the finished run in `out`, which may be a copy of one in S3."""
    run, summary = RunView.of(RunFolder(out)), without_unfair_verdicts(Summary.read(out))
    best, trials = summary.best, sum(summary.trials.values())
    for sentence in summary.shortfalls:
        say(f"\n{wrapped(sentence)}")
    say(f"\n{counted(trials, 'trial')}: {describe_counts(summary.trials)}." if trials else "")
    say(f"Winner: {best.name}, with validation {summary.objective} {score_text(best.score, 4)}.")
    say(wrapped(pairs(best.parameters), "  "))
    say(f"  decoding: {best.decoding}\n")
    for table in filter(None, [ranges_table(run), *answer_tables(summary)]):
        say(f"{table.as_text()}\n")
    tokens = tokens_behind_scores([run.about.data.tokenizer])
    for paragraph in filter(None, [tokens, summary.certainty, few_seeds(summary)]):
        say(f"{wrapped(paragraph)}\n")
    if (advice := advise(run)).changes:
        command = widening(run, advice.changes, out, address)
        say("\n".join(map(wrapped, [*advice.sentences, command.purpose])))
        say(f"  {command.line}\n")
    for exhibit in Gallery.read(out).exhibits:
        if exhibit.group == "typical":
            say(f"{exhibit.image}\n  model:     {exhibit.caption}")
            say(f"  reference: {exhibit.references[0]}")
    say(f"\nReport:  {out / 'report.html'}")
    say(f"Results: {address or out} (trials.csv, summary.json, best_config.yaml, model/)")
    say(f"Curves:  {tensorboard_command(out)}")
    if summary.demo:
        say(demo_notice())

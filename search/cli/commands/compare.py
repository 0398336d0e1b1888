"""`captune compare`: set the winners of several runs side by side."""

from argparse import Namespace

from data.io.publishing import check_output
from search.console.output import note, say
from search.record.outputs import COMPARISON
from search.report.comparison import Comparison


def main(arguments: Namespace) -> None:
    if arguments.out:
        check_output(arguments.out, COMPARISON)
    comparison = Comparison(arguments.runs)
    say("\n\n".join(table.as_text() for table in comparison.tables))
    for warning in comparison.warnings:
        note(warning)
    if arguments.out:
        comparison.write(arguments.out)
        say(f"\nWrote compare.md, compare.tex and compare.json to {arguments.out}.")

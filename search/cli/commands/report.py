"""`captune report`: write a run's report as things stand. A running search is not disturbed."""

from argparse import Namespace

from data.io.ownership import require_ours
from search.console.output import say
from search.record.fetching import fetch_results
from search.record.folder import RunFolder
from search.record.outputs import REPORT
from search.report.pages import write_report


def main(arguments: Namespace) -> None:
    folder = RunFolder(fetch_results(arguments.run))
    folder.description()  # Refuses a folder that is not a run.
    folder.require_no_links()
    require_ours(folder.path, REPORT)
    for path in write_report(folder):
        say(f"Wrote {path}.")

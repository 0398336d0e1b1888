"""What a tracker is: another tool's view of a run, which is fed from the journal."""

from typing import Literal, Protocol

from search.record.journal import Event

Outcome = Literal["complete", "failed", "unfinished", "running"]
"""How a command leaves its search. One on a cluster is still running after a detach."""


class Tracker(Protocol):
    """Shows a run as it goes. Neither method may keep the search waiting."""

    def observe(self, *events: Event) -> None:
        """These events have been added to the journal."""

    def finish(self, outcome: Outcome) -> None:
        """The command is ending. A complete search has its results and its report by now."""

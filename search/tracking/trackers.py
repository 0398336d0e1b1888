"""All the trackers of one command: TensorBoard, and the services that `--track` names."""

import math
import time
from collections.abc import Sequence
from typing import Self

from data.store.stores import Stores
from search.record.folder import RunFolder
from search.record.journal import Event
from search.space import Space
from search.tracking.service import ServiceTracker
from search.tracking.tensorboard import STEPS_FOR_PARTS, TensorBoardLog, steps_per_epoch
from search.tracking.ticket import Ticket
from search.tracking.tracker import Outcome, Tracker

# The longest that the end of a command waits for the services.
_SECONDS_AFTER_A_SEARCH, _SECONDS_AFTER_A_SIGNAL = 20, 3
# Of a time budget, this much is left for what follows the wait.
_SECONDS_TO_EXIT = 2


class Trackers:
    """Passes a run's events to each tracker, and finishes them all when its block is left.

    Args:
        earlier: The events that the journal has already.
        seconds: What is left of the time budget.
        is_remote: Whether the search runs on a cluster, where it outlives the command.

    Attributes:
        outcome: What the trackers are told at the end. None leaves it to how the block ends.
    """

    def __init__(
        self,
        folder: RunFolder,
        space: Space,
        stores: Stores,
        earlier: Sequence[Event],
        services: Sequence[str],
        seconds: float,
        *,
        is_remote: bool = False,
    ) -> None:
        self.outcome: Outcome | None = "running" if is_remote else None
        self._deadline = time.monotonic() + seconds - _SECONDS_TO_EXIT
        self._has_news = False
        tensorboard = TensorBoardLog(folder.tensorboard, space, *stores.values())
        tensorboard.observe(*earlier)
        ticket = Ticket(
            run=folder.path,
            store=stores.first.path,
            # A deadline can end a trial inside an epoch, whatever its space says.
            steps_per_epoch=steps_per_epoch(space) if seconds == math.inf else STEPS_FOR_PARTS,
            earlier_events=len(earlier),
            is_remote=is_remote,
        )
        self._services = [ServiceTracker(name, ticket) for name in services]
        self._trackers: list[Tracker] = [*self._services, tensorboard]

    def observe(self, *events: Event) -> None:
        self._has_news |= bool(events)
        for tracker in self._trackers:
            tracker.observe(*events)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        ended: Outcome = "failed" if error else "complete"
        # A command that has trained nothing was given so that the services catch up.
        seconds = _SECONDS_AFTER_A_SEARCH if self._has_news or error else math.inf
        if error and not issubclass(error, Exception):
            ended, seconds = "unfinished", _SECONDS_AFTER_A_SIGNAL
        until = min(self._deadline, time.monotonic() + seconds)
        for tracker in self._trackers:
            tracker.finish(self.outcome or ended)
        for service in self._services:
            service.wait(until)

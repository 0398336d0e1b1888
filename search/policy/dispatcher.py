"""The search's loop: hand the policy's assignments to workers, and take their events.

It has no files and no Ray. Tune and the replay benchmark both just call `assign` and `take`.
"""

from collections.abc import Callable, Iterable

from search.policy.schedule import Assignment, Policy
from search.record.journal import EpochEnded, Event, Key, TrialEnded
from search.record.ledger import Ledger, TrialRecord
from search.space import Space


class Dispatcher:
    """Hands out the search's trials, and when none is left or running, the retrainings."""

    def __init__(self, space: Space, seed: int, events: Iterable[Event] = ()) -> None:
        self.space, self.ledger = space, Ledger(space.objective, events)
        self.policy = Policy(space, seed, self.ledger)
        self.running: dict[Key, Assignment] = {}
        self.listeners: list[Callable[[Event], None]] = []
        self.search_is_closed = False
        """Set it to leave the search's trials unfinished, and go on to the finalists."""

    @property
    def finals_are_over(self) -> bool:
        return self._finals_can_begin and self.policy.retrainings_are_over

    @property
    def is_cut_short(self) -> bool:
        return not (self.policy.search_is_over and self.finals_are_over)

    def assign(self) -> Assignment | None:
        """Work for a free worker, or None while there is none."""
        # A crash can come between an epoch's line in the journal and the line that prunes it.
        for record in self.ledger:
            if not record.end and record.key not in self.running:
                self._prune_if_due(record)
        assignment = None if self.search_is_closed else self.policy.next_in_search(self.running)
        if assignment is None and self._finals_can_begin:
            assignment = self.policy.next_retraining(self.running)
        if assignment:
            if assignment.key not in self.ledger:
                self.record(assignment.start)
            self.running[assignment.key] = assignment
        return assignment

    def take(self, event: EpochEnded | TrialEnded) -> bool:
        """Record what a worker reports, and say whether it goes on with that training."""
        self.record(event)
        if isinstance(event, EpochEnded) and not event.last:
            record = self.ledger[event.key]
            if event.result.epoch >= self.running[event.key].until_epoch:
                self.running[event.key] = self.policy.onward(record)
                self._prune_if_due(record)
            if self.search_is_closed and not event.repeat:
                self.put_back(event.key)
        return event.key in self.running

    def put_back(self, key: Key) -> None:
        """Take a training from its worker. If it is unfinished, it can be assigned again."""
        self.running.pop(key, None)

    def record(self, event: Event) -> None:
        self.ledger.apply(event)
        if isinstance(event, TrialEnded):
            self.put_back(event.key)
        for listener in self.listeners:
            listener(event)

    @property
    def _finals_can_begin(self) -> bool:
        if self.search_is_closed:
            return all(key.repeat for key in self.running)
        return self.policy.search_is_over

    def _prune_if_due(self, record: TrialRecord) -> None:
        if self.policy.prunes(record):
            self.record(TrialEnded(trial=record.number, state="pruned"))

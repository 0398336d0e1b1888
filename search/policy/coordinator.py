"""A dispatcher for a real run, with its journal, its checkpoints and workers that can die."""

import logging
import time
from collections import Counter

from data.store import Store
from models.training.checkpoint import saved_epochs
from search.policy.dispatcher import Dispatcher
from search.record.folder import RunFolder
from search.record.journal import EpochEnded, Event, JournalWriter, Key, TrialEnded, read_journal
from search.record.ledger import TrialRecord
from search.space import Space
from search.trial.worker import Order

log = logging.getLogger(__name__)

# A trial whose worker dies this often, with no epoch in between, is taken to be the cause.
_MOST_LOST_WORKERS = 3
# With this many failures and no epoch scored, the fault is not in the sampled values.
_FAILURES_TO_GIVE_UP = 8


class Coordinator(Dispatcher):
    def __init__(self, space: Space, store: Store, folder: RunFolder, seed: int) -> None:
        super().__init__(space, seed, read_journal(folder.journal))
        self.store, self.folder = store, folder
        self.seeds = space.finalists.seeds if space.finalists else 0
        self._journal = JournalWriter(folder.journal)
        self._lost_workers: Counter[Key] = Counter()
        self._failures = 0
        self._restart_those_with_lost_weights()

    @property
    def hopeless(self) -> bool:
        return self._failures >= _FAILURES_TO_GIVE_UP and not any(
            record.reports for record in self.ledger.trainings
        )

    def order(self, key: Key, threads: int) -> Order:
        record = self.ledger[key]
        return Order(
            key=key,
            parameters=record.start.parameters,
            seed=record.start.seed,
            objective=self.space.objective,
            decodings=self.space.decodings,
            store=self.store.path,
            checkpoint=self.folder.checkpoint(key),
            reported_epochs=len(record.reports),
            threads=threads,
            import_folders=self.space.import_folders,
        )

    def record(self, event: Event) -> None:
        """Write an event to the journal, and only then act on it."""
        self._journal.append(event)
        super().record(event)
        if isinstance(event, EpochEnded):
            del self._lost_workers[event.key]
        elif isinstance(event, TrialEnded):
            self._failures += event.state == "failed"
            unfinished = [record for record in self.ledger.trainings if not record.end]
            self.folder.keep_checkpoints([record.key for record in unfinished + self._exportable()])

    def worker_lost(self, key: Key, cause: str) -> None:
        self._lost_workers[key] += 1
        if self._lost_workers[key] < _MOST_LOST_WORKERS:
            self.put_back(key)
        else:
            reason = f"Its worker died {_MOST_LOST_WORKERS} times, perhaps out of memory: {cause}"
            self.record(TrialEnded(**key._asdict(), state="failed", reason=reason))

    def _exportable(self) -> list[TrialRecord]:
        """The ended trainings that could still become the exported model."""
        best_ended = [record for record in self.ledger.ranking() if record.end][:1]
        return best_ended + [r for r in self.ledger.retrainings.values() if r.state == "complete"]

    def _restart_those_with_lost_weights(self) -> None:
        for record in self._exportable():
            needed = len(record.reports) if record.state == "complete" else 1
            if saved_epochs(self.folder.checkpoint(record.key)) < needed:
                log.warning("The weights of %s are missing, so it is trained again.", record.key)
                self.record(record.start.model_copy(update={"time": time.time()}))

"""The search's bookkeeping: what to run next, and what becomes of each result. It knows no Ray."""

from collections import Counter, deque
from collections.abc import Callable

from data.store import Store
from models.settings import Parameters
from search.journal import EpochEnded, Event, JournalWriter, TrialEnded, TrialStarted, read_journal
from search.ledger import Ledger, TrialRecord
from search.run_folder import RunFolder
from search.sampler import Sampler
from search.space import Space
from search.worker import Order

# A trial whose worker dies this often is taken to be the cause.
_MOST_LOST_WORKERS = 3
# With this many failures and no epoch scored, the fault is not in the sampled values.
_FAILURES_TO_GIVE_UP = 8


class Coordinator:
    def __init__(self, space: Space, store: Store, folder: RunFolder, seed: int) -> None:
        self.space, self.store, self.folder, self.seed = space, store, folder, seed
        self.past_events = read_journal(folder.journal)
        self.ledger = Ledger(space.plan.objective, self.past_events)
        self.planned = max(len(self.ledger), int(min(space.plan.trials, space.parameters.count())))
        self.running: set[int] = set()
        self.listeners: list[Callable[[Event], None]] = []
        self._journal = JournalWriter(folder.journal)
        self._sampler = Sampler(space, seed, self.ledger)
        self._waiting = deque(record.number for record in self.ledger if not record.end)
        self._lost_workers: Counter[int] = Counter()
        self._failures = 0
        self._has_scored = any(record.reports for record in self.ledger)

    @property
    def trials_to_start(self) -> int:
        return len(self._waiting) + self.planned - len(self.ledger)

    @property
    def hopeless(self) -> bool:
        return self._failures >= _FAILURES_TO_GIVE_UP and not self._has_scored

    def next_trial(self) -> TrialRecord | None:
        """An unfinished trial if there is one, else a new one, else None."""
        if not self._waiting and len(self.ledger) < self.planned:
            number = len(self.ledger) + 1
            if point := self._sampler.propose(number):
                self.record(TrialStarted(trial=number, seed=self.seed, **vars(point)))
                self._waiting.append(number)
            else:
                self.planned = len(self.ledger)
        if not self._waiting:
            return None
        self.running.add(number := self._waiting.popleft())
        return self.ledger[number]

    def order(self, record: TrialRecord, threads: int) -> Order:
        return Order(
            trial=record.number,
            parameters=Parameters.model_validate(record.start.parameters),
            seed=record.start.seed,
            objective=self.space.plan.objective,
            decodings=self.space.decodings,
            store=self.store.path,
            checkpoint=self.folder.checkpoint(record.number),
            reported_epochs=len(record.reports),
            threads=threads,
            import_folders=self.space.import_folders,
        )

    def record(self, event: Event) -> None:
        """Write an event to the journal, and only then act on it."""
        self._journal.append(event)
        self.ledger.apply(event)
        self._has_scored |= isinstance(event, EpochEnded)
        if isinstance(event, TrialEnded):
            self._close(event)
        for listener in self.listeners:
            listener(event)

    def worker_lost(self, number: int, cause: str) -> None:
        """Queue a trial again, to go on from its checkpoint."""
        self._lost_workers[number] += 1
        if self._lost_workers[number] < _MOST_LOST_WORKERS:
            self.running.discard(number)
            self._waiting.append(number)
        else:
            reason = f"Its worker died {_MOST_LOST_WORKERS} times, perhaps out of memory: {cause}"
            self.record(TrialEnded(trial=number, state="failed", reason=reason))

    def _close(self, end: TrialEnded) -> None:
        self.running.discard(end.trial)
        if end.trial in self._waiting:
            self._waiting.remove(end.trial)
        self._failures += end.state == "failed"
        self._sampler.tell(self.ledger[end.trial])
        # Only an unfinished trial, or the best of the ended ones, can still be exported.
        best_ended = [record.number for record in self.ledger.ranking() if record.end][:1]
        self.folder.keep_checkpoints({*self.running, *self._waiting, *best_ended})

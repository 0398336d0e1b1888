"""A run's bookkeeping: what to train next, and what becomes of each result. It knows no Ray."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from itertools import islice

from data.store import Store
from models.settings import Parameters
from models.training.checkpoint import saved_epochs
from search.policy.sampler import Sampler
from search.record.folder import RunFolder
from search.record.journal import (
    EpochEnded,
    Event,
    JournalWriter,
    Key,
    TrialEnded,
    TrialStarted,
    read_journal,
)
from search.record.ledger import Ledger, TrialRecord
from search.record.standings import best_trials
from search.space import Space
from search.space.parameter_space import Point
from search.trial.worker import Order

log = logging.getLogger(__name__)

# A trial whose worker dies this often, with no epoch in between, is taken to be the cause.
_MOST_LOST_WORKERS = 3
# With this many failures and no epoch scored, the fault is not in the sampled values.
_FAILURES_TO_GIVE_UP = 8


class Coordinator:
    """Hands out the search's trials, and when none is left or running, the retrainings."""

    def __init__(self, space: Space, store: Store, folder: RunFolder, seed: int) -> None:
        self.space, self.store, self.folder, self.seed = space, store, folder, seed
        self.events = read_journal(folder.journal)
        self.ledger = Ledger(space.objective, self.events)
        self.seeds = space.finalists.seeds if space.finalists else 0
        self.running: set[Key] = set()
        self.listeners: list[Callable[[Event], None]] = []
        self.search_is_closed = False
        self._journal = JournalWriter(folder.journal)
        self._restart_those_with_lost_weights()
        self._planned = 0 if space.trains_whole_grid else max(len(self.ledger), space.planned)
        self._sampler = Sampler(space, seed, self.ledger)
        self._waiting = deque(record.key for record in self.ledger if not record.end)
        self._finals: dict[Key, Point] | None = None
        self._lost_workers: Counter[Key] = Counter()
        self._failures = 0
        self._has_scored = any(record.reports for record in self.ledger.trainings)

    @property
    def search_is_over(self) -> bool:
        """Whether every planned trial has ended."""
        return len(self.ledger) >= self._planned and not self._waiting and not self._searching

    @property
    def finals_are_over(self) -> bool:
        return self._finals_can_begin and not self._retrainings_to_do()

    @property
    def is_cut_short(self) -> bool:
        return not (self.search_is_over and self.finals_are_over)

    @property
    def hopeless(self) -> bool:
        return self._failures >= _FAILURES_TO_GIVE_UP and not self._has_scored

    def next_trial(self) -> TrialRecord | None:
        """An unfinished training if there is one, else a new one, else None."""
        key = self._next_in_search()
        if key is None and self._finals_can_begin:
            key = self._next_retraining()
        if key is None:
            return None
        self.running.add(key)
        return self.ledger[key]

    def order(self, record: TrialRecord, threads: int) -> Order:
        return Order(
            key=record.key,
            parameters=Parameters.model_validate(record.start.parameters),
            seed=record.start.seed,
            objective=self.space.objective,
            decodings=self.space.decodings,
            store=self.store.path,
            checkpoint=self.folder.checkpoint(record.key),
            reported_epochs=len(record.reports),
            threads=threads,
            import_folders=self.space.import_folders,
        )

    def record(self, event: Event) -> None:
        """Write an event to the journal, and only then act on it."""
        self._journal.append(event)
        self.events.append(event)
        self.ledger.apply(event)
        if isinstance(event, EpochEnded):
            self._has_scored = True
            del self._lost_workers[event.key]
        if isinstance(event, TrialEnded):
            self._close(event)
        for listener in self.listeners:
            listener(event)

    def put_back(self, key: Key) -> None:
        """Leave a training unfinished, to go on from its checkpoint."""
        self.running.discard(key)
        if not key.repeat:
            self._waiting.appendleft(key)

    def worker_lost(self, key: Key, cause: str) -> None:
        self._lost_workers[key] += 1
        if self._lost_workers[key] < _MOST_LOST_WORKERS:
            self.put_back(key)
        else:
            reason = f"Its worker died {_MOST_LOST_WORKERS} times, perhaps out of memory: {cause}"
            self.record(TrialEnded(**key._asdict(), state="failed", reason=reason))

    @property
    def _searching(self) -> bool:
        return any(not key.repeat for key in self.running)

    @property
    def _finals_can_begin(self) -> bool:
        return self.search_is_over or (self.search_is_closed and not self._searching)

    def _next_in_search(self) -> Key | None:
        if self.search_is_closed:
            return None
        if self._waiting:
            return self._waiting.popleft()
        if (number := len(self.ledger) + 1) > self._planned:
            return None
        if point := self._sampler.propose():
            self.record(TrialStarted(trial=number, seed=self.seed, **vars(point)))
            return Key(number)
        self._planned = len(self.ledger)
        return None

    def _next_retraining(self) -> Key | None:
        for key, point in self._retrainings_to_do().items():
            if key not in self.running:
                if key not in self.ledger.retrainings:
                    seed = self.seed + key.repeat
                    self.record(TrialStarted(**key._asdict(), seed=seed, **vars(point)))
                return key
        return None

    def _retrainings_to_do(self) -> dict[Key, Point]:
        """Those that have not ended. The first call settles who the finalists are."""
        if self._finals is None:
            ended = {key for key, record in self.ledger.retrainings.items() if record.end}
            self._finals = {
                key: point
                for trial, point in self._finalists().items()
                for key in (Key(trial, repeat + 1) for repeat in range(self.seeds))
                if key not in ended
            }
        return self._finals

    def _finalists(self) -> dict[int, Point]:
        space = self.space
        if space.finalists is None:
            return {}
        if space.finalists.top == "all":
            return dict(enumerate(islice(space.parameters.distinct_points(), space.planned), 1))
        best = best_trials(self.ledger, space.finalists.top)
        return {r.number: Point(r.start.parameters, r.start.choices) for r in best}

    def _close(self, end: TrialEnded) -> None:
        self.running.discard(end.key)
        self._failures += end.state == "failed"
        if end.repeat:
            del self._retrainings_to_do()[end.key]
        elif end.key in self._waiting:
            self._waiting.remove(end.key)
        unfinished = [record for record in self.ledger.trainings if not record.end]
        self.folder.keep_checkpoints([record.key for record in unfinished + self._exportable()])

    def _exportable(self) -> list[TrialRecord]:
        """The ended trainings whose weights can still matter."""
        best_ended = [record for record in self.ledger.ranking() if record.end][:1]
        return best_ended + [r for r in self.ledger.retrainings.values() if r.state == "complete"]

    def _restart_those_with_lost_weights(self) -> None:
        for record in self._exportable():
            needed = len(record.reports) if record.state == "complete" else 1
            if saved_epochs(self.folder.checkpoint(record.key)) < needed:
                log.warning("The weights of %s are missing, so it is trained again.", record.key)
                self.record(record.start.model_copy(update={"time": time.time()}))

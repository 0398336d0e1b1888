"""The policy: given the ledger, which training goes next, and up to which epoch?"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from search.policy.asha import Rungs
from search.policy.sampler import Sampler
from search.record.journal import Key, TrialStarted
from search.record.ledger import Ledger, TrialRecord
from search.record.standings import best_trials
from search.space import Space
from search.space.parameter_space import Point


@dataclass(frozen=True)
class Assignment:
    start: TrialStarted
    """The training. It is a new one if the ledger lacks its key."""
    until_epoch: int
    """After this epoch the policy must be asked again, unless the training is over."""

    @property
    def key(self) -> Key:
        return self.start.key


class Policy:
    """Reads the ledger and never writes to it. A `Dispatcher` acts on its answers.

    Beside caches it holds only the sampler's random stream, so a new one takes over from any
    point of a journal.
    """

    def __init__(self, space: Space, seed: int, ledger: Ledger) -> None:
        self._space, self._seed, self._ledger = space, seed, ledger
        self._sampler = Sampler(space, seed, ledger)
        self._rungs = Rungs(space, space.asha, ledger) if space.asha else None
        self._planned = 0 if space.trains_whole_grid else space.planned

    @property
    def search_is_over(self) -> bool:
        """Whether every planned trial has ended."""
        return len(self._ledger) >= self._planned and all(record.end for record in self._ledger)

    @property
    def retrainings_are_over(self) -> bool:
        return next(self._retrainings_to_do(), None) is None

    def next_in_search(self, busy: Collection[Key]) -> Assignment | None:
        """An unfinished trial that no worker has, else a new one, else None."""
        for record in self._ledger:
            if not record.end and record.key not in busy:
                return self.onward(record)
        if (number := len(self._ledger) + 1) > self._planned:
            return None
        if point := self._sampler.propose():
            return self._new(Key(number), point)
        self._planned = len(self._ledger)
        return None

    def next_retraining(self, busy: Collection[Key]) -> Assignment | None:
        for key, point in self._retrainings_to_do():
            if key not in busy:
                begun = self._ledger.retrainings.get(key)
                return self.onward(begun) if begun else self._new(key, point)
        return None

    def prunes(self, record: TrialRecord) -> bool:
        return self._rungs is not None and self._rungs.stops(record)

    def onward(self, record: TrialRecord) -> Assignment:
        """The next stretch of a training that is not pruned."""
        until = record.max_epochs
        if self._rungs and not record.key.repeat:
            until = min(until, self._rungs.next_check(record))
        return Assignment(record.start, until)

    def _new(self, key: Key, point: Point) -> Assignment:
        start = TrialStarted(**key._asdict(), seed=self._seed + key.repeat, **vars(point))
        return self.onward(TrialRecord(start, self._ledger.objective))

    def _retrainings_to_do(self) -> Iterator[tuple[Key, Point]]:
        if (finalists := self._space.finalists) is None:
            return
        if finalists.top == "all":
            points = self._whole_grid
        else:
            best = best_trials(self._ledger, finalists.top)
            points = {r.number: Point(r.start.parameters, r.start.choices) for r in best}
        for trial, point in points.items():
            for repeat in range(1, finalists.seeds + 1):
                begun = self._ledger.retrainings.get(key := Key(trial, repeat))
                if not (begun and begun.end):
                    yield key, point

    @cached_property
    def _whole_grid(self) -> dict[int, Point]:
        points = islice(self._space.parameters.distinct_points(), self._space.planned)
        return dict(enumerate(points, start=1))

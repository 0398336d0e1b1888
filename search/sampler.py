"""Choosing configurations with Optuna's ask and tell, never the same one twice."""

import random
from collections.abc import Iterable
from functools import partial
from itertools import chain

import optuna
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

from models.scoring import merit
from models.settings import Value
from search.ledger import TrialRecord
from search.space import Space
from search.space.dimensions import Choice, Leaf
from search.space.parameter_space import Point

# TPE soon repeats its favourites, and no sampler of Optuna's notices that a grid is used up.
# So a proposal gets a few asks, then random draws, and then a walk over the whole grid.
_ASKS = 8
_DRAWS = 50


class Sampler:
    """Proposes points, and tells Optuna how each went. `past` rebuilds an earlier study."""

    def __init__(self, space: Space, seed: int, past: Iterable[TrialRecord] = ()) -> None:
        past = list(past)
        self._parameters, self._early_merit = space.parameters, space.early_merit
        # A continued run needs new random numbers, or it would draw its first trials again.
        self._rng = random.Random(f"{seed}/{len(past)}")
        self._study = _new_study(space, self._rng.getrandbits(32))
        self._starts = (
            space.parameters.draw_matching(wanted, random.Random(f"{seed}/start {index}"))
            for index, wanted in enumerate(space.start_with)
        )
        self._grid = space.parameters.grid()
        self._seen: set[str] = set()
        self._open: dict[int, optuna.Trial] = {}
        for record in past:
            self._adopt(record.number, Point(record.start.parameters, record.start.choices))
            if record.end:
                self.tell(record)

    def propose(self, number: int) -> Point | None:
        """A configuration for trial `number` that was never tried, or None if none is left."""
        if start := self._first_unseen(self._starts):
            return self._adopt(number, start)
        for _ in range(_ASKS):
            trial, point = self._ask()
            if point.identity not in self._seen:
                return self._track(number, trial, point)
            self._study.tell(trial, state=TrialState.FAIL)  # TPE ignores failed trials.
        draws = (self._parameters.draw(self._rng) for _ in range(_DRAWS))
        unseen = self._first_unseen(chain(draws, self._grid))
        return self._adopt(number, unseen) if unseen else None

    def tell(self, record: TrialRecord) -> None:
        """Report a trial that has ended."""
        trial = self._open.pop(record.number)
        # A failure is told as pruned before its first epoch: TPE ranks that last, and steers away.
        if record.state != "failed":
            for epoch in record.epochs:
                trial.report(self._early_merit(epoch), epoch.epoch)
        if record.state == "complete":
            self._study.tell(trial, merit(record.objective, record.score or 0))
        else:
            self._study.tell(trial, state=TrialState.PRUNED)

    def _first_unseen(self, points: Iterable[Point | None]) -> Point | None:
        return next((point for point in points if point and point.identity not in self._seen), None)

    def _ask(self) -> tuple[optuna.Trial, Point]:
        trial = self._study.ask()
        return trial, self._parameters.point(partial(_suggest, trial))

    def _adopt(self, number: int, point: Point) -> Point:
        """Enter a point that Optuna did not choose into its study."""
        self._study.enqueue_trial(point.choices)
        return self._track(number, self._ask()[0], point)

    def _track(self, number: int, trial: optuna.Trial, point: Point) -> Point:
        self._seen.add(point.identity)
        self._open[number] = trial
        return point


def _new_study(space: Space, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Drawing without repeats until none is left walks a grid in shuffled order. Optuna's own
    # GridSampler knows no conditional parameters, and its BruteForceSampler no ask and tell.
    tpe = TPESampler(seed=seed, n_startup_trials=space.plan.startup_trials)
    sampler = tpe if space.plan.sampler == "tpe" else RandomSampler(seed)
    return optuna.create_study(direction="maximize", sampler=sampler)


def _suggest(trial: optuna.Trial, label: str, leaf: Leaf) -> Value:
    if isinstance(leaf, Choice):
        return trial.suggest_categorical(label, leaf.values)  # type: ignore[return-value]
    high = leaf.snap(leaf.high)
    if isinstance(leaf.low, int):
        return trial.suggest_int(label, leaf.low, int(high), step=int(leaf.step or 1), log=leaf.log)
    return leaf.snap(trial.suggest_float(label, leaf.low, high, step=leaf.step, log=leaf.log))

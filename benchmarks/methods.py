"""Search methods replayed on recorded curves, by simulated workers.

A method yields one trial after another. A trial yields the seconds of each piece of its work, is
resumed when they have passed, and returns its score if it completes.
"""

import heapq
import math
import random
from collections.abc import Callable, Generator, Iterator
from itertools import count
from types import SimpleNamespace
from typing import Any

from ray.tune import choice
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.curve_table import Curve, CurveTable
from models.settings import Decoding
from models.training.history import DecodingScore, Epoch
from search.policy.dispatcher import Dispatcher
from search.record.journal import EpochEnded, TrialEnded, TrialStarted
from search.space import Space

Trial = Generator[float, None, float | None]
Method = Callable[[CurveTable, Space, int], Iterator[Trial | None]]
"""It yields None while it has to wait for running trials."""

_NOWHERE: dict[str, Any] = {"node": "", "device": "", "worker": 0, "threads": 1}
_UNRECORDED: dict[str, Any] = {"train_loss": 0, "learning_rate": 0, "samples": {}}
_UNRECORDED |= {"training_seconds": 0, "validation_seconds": 0}


def time_to_target(
    trials: Iterator[Trial | None], workers: int, target: float, limit: float
) -> float:
    busy: list[tuple[float, int, Trial]] = []
    now, order = 0.0, count()
    while True:
        while len(busy) < workers and (new := next(trials, None)):
            heapq.heappush(busy, (now + next(new), next(order), new))
        if not busy or busy[0][0] > limit:
            return math.inf
        now, _, trial = heapq.heappop(busy)
        try:
            heapq.heappush(busy, (now + next(trial), next(order), trial))
        except StopIteration as end:
            if end.value is not None and end.value >= target:
                return now


def captune(table: CurveTable, space: Space, seed: int) -> Iterator[Trial | None]:
    """The product's own dispatcher, with recorded events in place of a worker's."""
    dispatcher = Dispatcher(space, seed)

    def work(start: TrialStarted) -> Trial:
        curve = table[start.parameters]
        for event in _recorded_events(start.trial, curve):
            yield event.seconds
            if not dispatcher.take(event):
                break
        return curve.score if dispatcher.ledger[start.key].state == "complete" else None

    while True:
        assignment = dispatcher.assign()
        yield work(assignment.start) if assignment else None


def _recorded_events(trial: int, curve: Curve) -> Iterator[EpochEnded | TrialEnded]:
    for done, epoch in enumerate(curve.epochs, start=1):
        result = Epoch(epoch=done, val_loss=epoch["loss"], objective=epoch["score"], **_UNRECORDED)
        last = done == len(curve.epochs)
        yield EpochEnded(
            trial=trial, result=result, last=last, seconds=epoch["seconds"], **_NOWHERE
        )
    best = [DecodingScore(decoding=Decoding(), score=curve.score)]
    yield TrialEnded(trial=trial, state="complete", seconds=curve.decoding_seconds, decodings=best)


def stock(table: CurveTable, space: Space, seed: int) -> Iterator[Trial]:
    """Ray's searcher and scheduler with their defaults, and the decoding as one more parameter."""
    varying = {name: choice(values) for name, values in table.choices.items() if len(values) > 1}
    options = choice(range(len(table.curves[0].decodings)))
    converted = OptunaSearch.convert_search_space(varying | {"decoding": options})
    searcher: Any = OptunaSearch(converted, "score", "max", seed=seed)
    longest = max(len(curve.epochs) for curve in table.curves)
    asha: Any = ASHAScheduler("training_iteration", "score", "max", max_t=longest)

    def run(name: str, config: dict[str, Any]) -> Trial:
        curve = table[space.parameters.point(lambda label, _: config[label]).parameters]
        trial, option = SimpleNamespace(trial_id=name), curve.decodings[config["decoding"]]
        asha.on_trial_add(None, trial)
        for done, epoch in enumerate(curve.epochs, start=1):
            last = done == len(curve.epochs)
            yield epoch["seconds"] + (option["seconds"] if last else 0)
            result = {"training_iteration": done, "score": (option if last else epoch)["score"]}
            if last or asha.on_trial_result(None, trial, result) == TrialScheduler.STOP:
                break
            searcher.on_trial_result(name, result)
        searcher.on_trial_complete(name, result)
        return option["score"] if last else None

    return (run(str(number), searcher.suggest(str(number))) for number in count())


def random_search(table: CurveTable, space: Space, seed: int) -> Iterator[Trial]:
    return (
        _rest_of(curve, 0) for curve in random.Random(seed).sample(table.curves, len(table.curves))
    )


def one_epoch(rank: Callable[[dict[str, float]], float]) -> Method:
    """The top three by `rank` go on from their first epoch, and need not start over."""

    def method(table: CurveTable, space: Space, seed: int) -> Iterator[Trial | None]:
        seen: list[Curve] = []

        def glance(curve: Curve) -> Trial:
            yield curve.epochs[0]["seconds"]
            seen.append(curve)
            return None

        yield from map(glance, random.Random(seed).sample(table.curves, len(table.curves)))
        while len(seen) < len(table.curves):
            yield None
        for curve in sorted(seen, key=lambda curve: rank(curve.epochs[0]))[:3]:
            yield _rest_of(curve, 1)

    return method


def _rest_of(curve: Curve, done: int) -> Trial:
    yield curve.seconds - sum(epoch["seconds"] for epoch in curve.epochs[:done])
    return curve.score


METHODS: dict[str, Method] = {
    "captune": captune,
    "random": random_search,
    "stock": stock,
    "one_epoch_by_loss": one_epoch(lambda epoch: epoch["loss"]),
    "one_epoch_by_score": one_epoch(lambda epoch: -epoch["score"]),
}

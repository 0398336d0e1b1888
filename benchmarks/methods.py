"""Search methods replayed on recorded curves, by simulated workers.

A method yields one trial after another. A trial yields each piece of its work, is resumed when
that is done, and returns its score if it reaches its end.
"""

import heapq
import math
import random
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice
from types import SimpleNamespace
from typing import Any, NamedTuple

from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.curve_table import Curve, CurveTable
from benchmarks.table_space import Rows
from models.history import DecodingScore, Epoch
from models.settings import Decoding
from search.clock import Clock
from search.constraints.checker import Constraints
from search.record.distributions import Choice, Leaf
from search.record.journal import EpochEnded, Key, Report, TrialEnded, TrialTimed
from search.record.priors import Priors
from search.scheduler.asha import Rungs
from search.scheduler.dispatcher import Dispatcher
from search.space import Asha, Plan, Space


class Work(NamedTuple):
    """An epoch or a decoding, and the score of the model that it leaves, if it leaves one."""

    seconds: float
    score: float = -math.inf


Trial = Generator[Work, None, float | None]
Method = Callable[[CurveTable, Space, int], Iterator[Trial | None]]
"""It yields None while it has to wait for running trials."""

_SECONDS_TO_TIME = 3
_NOWHERE: dict[str, Any] = {"node": "", "device": "", "worker": 0, "threads": 1}
_UNRECORDED: dict[str, Any] = {"train_loss": 0, "learning_rate": 0, "samples": {}}


class Moment(NamedTuple):
    """A piece of work is done. `result` is its trial's, if that has reached its end."""

    time: float
    work: Work
    result: float | None


class SimulatedClock(Clock):
    time = 0.0

    def now(self) -> float:
        return self.time


def simulate(
    trials: Iterator[Trial | None],
    workers: int,
    deadline: Callable[[], float],
    clock: SimulatedClock | None = None,
) -> Iterator[Moment]:
    """Run the trials on that many workers, until none is left or the deadline has come."""
    busy: list[tuple[float, int, Work, Trial]] = []
    clock, order = clock or SimulatedClock(), count()

    def go_on(trial: Trial) -> None:
        work = next(trial)
        heapq.heappush(busy, (clock.time + work.seconds, next(order), work, trial))

    while True:
        while len(busy) < workers and (new := next(trials, None)):
            go_on(new)
        if not busy or busy[0][0] > deadline():
            return
        clock.time, _, work, trial = heapq.heappop(busy)
        result = None
        try:
            go_on(trial)
        except StopIteration as end:
            result = end.value
        yield Moment(clock.time, work, result)


def time_to_target(
    trials: Iterator[Trial | None], workers: int, target: float, limit: float
) -> float:
    moments = simulate(trials, workers, lambda: limit)
    reached = (m.time for m in moments if m.result is not None and m.result >= target)
    return next(reached, math.inf)


def captune(
    table: CurveTable, space: Space, seed: int, priors: Priors | None = None
) -> Iterator[Trial | None]:
    return replayed(
        Dispatcher(Constraints(replace(space, parameters=Rows(table))), seed, priors=priors)
    )


def quota(table: CurveTable, space: Space, seed: int) -> Iterator[Trial | None]:
    asha = space.asha and space.asha.model_copy(update={"promote": "quota"})
    return captune(table, replace(space, asha=asha), seed)


def priors_from(table: CurveTable, space: Space, seed: int, reverse: bool = False) -> Priors:
    """What `--reuse` keeps of a search of the default size. Reversed, its worst is its best."""
    earlier = Dispatcher(Constraints(replace(space, plan=Plan(), parameters=Rows(table))), seed)
    time_to_target(replayed(earlier), workers=4, target=math.inf, limit=math.inf)
    curves = list(map(Rungs(Asha(), space.watched).curve, earlier.run_state))
    if reverse:
        ranked = sorted(curves, key=lambda curve: curve.latest)
        curves = [
            curve.model_copy(update={"merits": opposite.merits})
            for curve, opposite in zip(ranked, reversed(ranked), strict=True)
        ]
    return Priors(runs={"earlier": curves})


def replayed(dispatcher: Dispatcher) -> Iterator[Trial | None]:
    """The product's own dispatcher over `Rows`, with recorded events in place of a worker's."""
    rows = dispatcher.space.parameters
    assert isinstance(rows, Rows)

    def work(curve: Curve, events: Iterator[Report]) -> Trial:
        for event in events:
            yield Work(event.seconds)
            if not dispatcher.take(event):
                break
        return curve.score if isinstance(event, TrialEnded) else None

    while True:
        if assignment := dispatcher.assign():
            curve, record = (
                rows.take(assignment.start.parameters),
                dispatcher.run_state[assignment.key],
            )
            curve = curve.cut_to(record.max_epochs)
            events: Iterator[Report] = recorded_events(assignment.key, curve)
            events = islice(events, int(record.progress), None)
            if dispatcher.budget_plan() and curve.epochs and not (record.timed or record.reports):
                events = chain([_timed(assignment.key, curve)], events)
            yield work(curve, events)
        else:
            yield None


def recorded_events(training: Key, curve: Curve) -> Iterator[EpochEnded | TrialEnded]:
    key, diverges = training._asdict(), curve.seconds_to_diverge is not None
    lowest, greedy = math.inf, curve.decodings[0]["seconds"] if curve.decodings else 0
    for done, epoch in enumerate(curve.epochs, start=1):
        loss, seconds = epoch.get("loss") or -epoch["score"], epoch["seconds"]
        result = Epoch(
            epoch=done,
            val_loss=loss,
            objective=epoch["score"],
            training_seconds=max(0, seconds - greedy),
            validation_seconds=min(seconds, greedy),
            is_best=loss < lowest,
            **_UNRECORDED,
        )
        lowest = min(lowest, loss)
        last = done == len(curve.epochs) and not diverges
        yield EpochEnded(**key, result=result, last=last, seconds=seconds, **_NOWHERE)
    if diverges:
        yield TrialEnded(**key, state="failed", seconds=curve.closing_seconds)
    else:
        best = [DecodingScore(decoding=Decoding(), score=curve.score)]
        yield TrialEnded(**key, state="complete", seconds=curve.closing_seconds, decodings=best)


def _timed(training: Key, curve: Curve) -> TrialTimed:
    """What the first steps tell: the first epoch's times."""
    first = next(recorded_events(training, curve))
    assert isinstance(first, EpochEnded)
    times = first.result.model_dump(include={"training_seconds", "validation_seconds"})
    return TrialTimed(**training._asdict(), **times, seconds=_SECONDS_TO_TIME)


def stock(
    table: CurveTable, space: Space, seed: int, searches_decoding: bool = False
) -> Iterator[Trial]:
    """Ray's searcher and scheduler with their defaults.

    The decoding is one more parameter, unless each complete model is given our search of them.
    """
    domains = {name: _domain(leaf) for name, leaf in table.leaves.items()}
    options = 0 if searches_decoding else max(len(curve.decodings) for curve in table.curves)
    domains |= {"decoding": tune.choice(range(options))} if options else {}
    converted = OptunaSearch.convert_search_space(domains)
    searcher: Any = OptunaSearch(converted, "score", "max", seed=seed)
    longest = max(len(curve.epochs) for curve in table.curves)
    asha: Any = ASHAScheduler("training_iteration", "score", "max", max_t=longest)
    rows = Rows(table)

    def run(name: str, config: dict[str, Any], curve: Curve) -> Trial:
        closing = {"seconds": curve.closing_seconds, "score": curve.score}
        if options and curve.decodings:
            closing = curve.decodings[config["decoding"] % len(curve.decodings)]
        if not curve.epochs:
            yield Work(closing["seconds"])
            searcher.on_trial_complete(name, error=True)
            return None
        asha.on_trial_add(None, trial := SimpleNamespace(trial_id=name))
        for done, epoch in enumerate(curve.epochs, start=1):
            last = done == len(curve.epochs)
            yield Work(epoch["seconds"], epoch["score"])
            if last:
                yield Work(closing["seconds"], closing["score"])
            result = {"training_iteration": done, "score": (closing if last else epoch)["score"]}
            if last or asha.on_trial_result(None, trial, result) == TrialScheduler.STOP:
                break
            searcher.on_trial_result(name, result)
        searcher.on_trial_complete(name, result)
        return closing["score"] if last else None

    def start(name: str) -> Trial:
        config = searcher.suggest(name)
        return run(name, config, rows.take(rows.config(lambda label, _: config[label]).parameters))

    return map(start, map(str, count()))


def _domain(leaf: Leaf) -> Any:
    if isinstance(leaf, Choice):
        return tune.choice(list(leaf.values))
    if leaf.step:
        return (tune.lograndint if leaf.log else tune.randint)(int(leaf.low), int(leaf.high) + 1)
    return (tune.loguniform if leaf.log else tune.uniform)(leaf.low, leaf.high)


def random_search(table: CurveTable, space: Space, seed: int) -> Iterator[Trial]:
    return (
        _rest_of(curve, 0) for curve in random.Random(seed).sample(table.curves, len(table.curves))
    )


def one_epoch(rank: Callable[[dict[str, float]], float]) -> Method:
    """The top three by `rank` go on from their first epoch, and need not start over."""

    def method(table: CurveTable, space: Space, seed: int) -> Iterator[Trial | None]:
        seen: list[Curve] = []

        def glance(curve: Curve) -> Trial:
            yield Work(curve.epochs[0]["seconds"] if curve.epochs else curve.seconds)
            seen.append(curve)
            return None

        yield from map(glance, random.Random(seed).sample(table.curves, len(table.curves)))
        while len(seen) < len(table.curves):
            yield None
        scored = (curve for curve in seen if curve.epochs)
        for curve in sorted(scored, key=lambda curve: rank(curve.epochs[0]))[:3]:
            yield _rest_of(curve, 1)

    return method


def _rest_of(curve: Curve, done: int) -> Trial:
    yield from (Work(epoch["seconds"], epoch["score"]) for epoch in curve.epochs[done:])
    yield Work(curve.closing_seconds, curve.score)
    return curve.score


METHODS: dict[str, Method] = {
    "captune": captune,
    "quota": quota,
    "random": random_search,
    "stock": stock,
    "stock_decoded": partial(stock, searches_decoding=True),
    "one_epoch_by_loss": one_epoch(lambda epoch: epoch.get("loss") or -epoch["score"]),
    "one_epoch_by_score": one_epoch(lambda epoch: -epoch["score"]),
}

"""How long the policy takes to decide, in a search of 1,000 trials over spaces/wide.yaml.

The curves are made up. A decision is all that the dispatcher does between an epoch that ends at a
rung and the worker's next assignment, with TPE's suggestion.
"""

import math
import random
import time
from pathlib import Path
from statistics import median

from benchmarks.common import report
from benchmarks.curve_table import Curve
from benchmarks.methods import recorded_events
from search.constraints.checker import Constraints
from search.record.journal import EpochEnded, Key
from search.record.state import TrialRecord
from search.scheduler.dispatcher import Dispatcher
from search.space.loading import load_space

_SPACE = Path(__file__).parent.parent / "spaces" / "wide.yaml"
_TRIALS, _TIMED, _WORKERS = 1000, 50, 4


def _curve(record: TrialRecord) -> Curve:
    rate = float(record.start.parameters["learning_rate"])
    level = random.Random(record.number).random() - abs(math.log(rate / 5e-3))
    scores = (level + math.log(epoch + 1) for epoch in range(int(record.max_epochs)))
    return Curve({}, [{"seconds": 1, "score": score} for score in scores], [])


def decision_seconds(promote: str) -> list[float]:
    """The first 1,000 trials are drawn at random under a quota, which is quicker."""
    sets = [f"asha.promote={promote}", "finalists=none"]
    early = load_space(_SPACE, [*sets, "sampler=random", "asha.promote=quota", "trials=9999"])
    dispatcher = Dispatcher(Constraints(early), 0)
    _search(dispatcher, _TRIALS)
    late = load_space(_SPACE, [*sets, "trials=9999"])
    return _search(Dispatcher(Constraints(late), 0, dispatcher.run_state.events), _TRIALS + _TIMED)[
        _WORKERS:
    ]


def _search(dispatcher: Dispatcher, trials: int) -> list[float]:
    seconds: list[float] = []
    for _ in range(_WORKERS):
        dispatcher.assign()
    while len(dispatcher.run_state) < trials:
        key: Key = next(iter(dispatcher.running))
        record, until = dispatcher.run_state[key], dispatcher.running[key].until
        event = list(recorded_events(key, _curve(record)))[int(record.progress)]
        began = time.perf_counter()
        goes_on = dispatcher.take(event)
        if not goes_on:
            dispatcher.assign()
        if not goes_on or (isinstance(event, EpochEnded) and event.result.epoch == until):
            seconds.append(time.perf_counter() - began)
    return seconds


def main() -> None:
    figures = {}
    for promote in ("model", "quota"):
        seconds = decision_seconds(promote)
        figures[promote] = {"median_seconds": median(seconds), "most_seconds": max(seconds)}
    report(figures)


if __name__ == "__main__":
    main()

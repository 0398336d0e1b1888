"""How soon each search method completes a trial as good as the top 2%, on recorded curves.

A run that has not got there after half the cost of training the whole table never does.
"""

import argparse
import json
import math
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import optuna

from benchmarks.curve_table import CurveTable
from benchmarks.methods import METHODS, time_to_target
from benchmarks.record_curves import TABLE
from models.hardware import usable_cores
from search.space import Space

_PARTS = ("whole", "tuning_half", "held_out_half")
_MAIN_WORKERS = 4
_LIMIT_SHARE = 0.5
_CANDIDATES = {
    "asha.watch": ("loss", "objective"),
    "asha.min_epochs": (1, 2),
    "asha.reduction_factor": (2, 3, 4),
    "startup_trials": (4, 10),
}


@cache
def _load(path: Path, part: str, overrides: tuple[str, ...]) -> tuple[CurveTable, Space]:
    whole = CurveTable.read(path)
    table = whole if part == "whole" else whole.halves()[_PARTS.index(part) - 1]
    return table, table.space(overrides)


def _limit(table: CurveTable, workers: int) -> float:
    costs = [curve.seconds for curve in table.curves]
    return _LIMIT_SHARE * sum(costs) / workers + max(costs)


def _one_run(source: Any, method: str, workers: int, seed: int) -> float:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    table, space = _load(*source)
    trials = METHODS[method](table, space, seed)
    return time_to_target(trials, workers, table.target, _limit(table, workers))


def measure(pool: Executor, source: Any, method: str, workers: int, seeds: int) -> dict[str, Any]:
    times = list(pool.map(partial(_one_run, source, method, workers), range(seeds), chunksize=5))
    middle = median(times)
    return {
        # If most runs never reach the target, this is the time limit, and a speed-up over it is a
        # lower bound.
        "median_seconds": round(min(middle, _limit(_load(*source)[0], workers)), 1),
        "share_never": times.count(math.inf) / seeds,
    }


def compare(pool: Executor, source: Any, workers: int, seeds: int) -> dict[str, Any]:
    found = {method: measure(pool, source, method, workers, seeds) for method in METHODS}
    glances = [found.pop(name) for name in METHODS if name.startswith("one_epoch")]
    found["one_epoch"] = min(glances, key=lambda entry: entry["median_seconds"])
    ours = found["captune"]["median_seconds"]
    others = {name: entry for name, entry in found.items() if name != "captune"}
    return found | {
        "speedup_over": {n: round(e["median_seconds"] / ours, 2) for n, e in others.items()}
    }


def tune(pool: Executor, table: Path, seeds: int) -> None:
    """Try the candidates for captune's defaults, on the tuning half alone."""
    for values in product(*_CANDIDATES.values()):
        overrides = tuple(f"{key}={value}" for key, value in zip(_CANDIDATES, values, strict=True))
        found = measure(pool, (table, "tuning_half", overrides), "captune", _MAIN_WORKERS, seeds)
        print(*overrides, found, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, default=TABLE, metavar="FILE")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--tune", action="store_true", help=tune.__doc__)
    parser.add_argument("--json", action="store_true")
    flags = parser.parse_args()
    with ProcessPoolExecutor(usable_cores()) as pool:
        if flags.tune:
            tune(pool, flags.table, flags.seeds)
            return
        settings = [
            *product(_PARTS[:1], (1, _MAIN_WORKERS, 16)),
            *product(_PARTS[1:], [_MAIN_WORKERS]),
        ]
        results = [
            {"table": part, "workers": workers}
            | compare(pool, (flags.table, part, tuple(flags.set)), workers, flags.seeds)
            for part, workers in settings
        ]
    if flags.json:
        headline = {"seeds": flags.seeds, "speedup_over": results[1]["speedup_over"]}
        print(json.dumps(headline | {"results": results}, indent=2))
        return
    for result in results:
        print(f"{result['table']}, {result['workers']} workers")
        for name, speedup in {"captune": 1, **result["speedup_over"]}.items():
            seconds, never = result[name].values()
            print(f"  {name:<10}{seconds:>8.1f} s{speedup:>7.2f} times ours{never:>6.0%} never")


if __name__ == "__main__":
    main()

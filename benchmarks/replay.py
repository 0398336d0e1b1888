"""How soon each search method completes a trial as good as the top 2%, on recorded curves.

A run never does if it has not got there for the cost of half the table, or of 48 mean trainings.
With --budgets, it measures the regret of what each delivers at those deadlines instead.
"""

import argparse
import json
import math
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any

import optuna

from benchmarks.curve_table import CurveTable
from benchmarks.deadlines import regrets
from benchmarks.methods import METHODS, captune, priors_from, time_to_target
from benchmarks.record_curves import TABLE
from benchmarks.table_space import settings
from models.device.hardware import usable_cores
from search.space import Space

_PARTS = ("whole", "tuning_half", "held_out_half")
_PRIORS = ("with_prior", "with_reversed_prior")
_BASELINES = ("quota", "random", "stock", "stock_decoded", "one_epoch")
_AT_DEADLINES = ("stock", "stock_decoded", "random")
_MAIN_WORKERS = 4
_LIMIT_SHARE, _LIMIT_TRAININGS = 0.5, 48
_CANDIDATES = {
    "asha.watch": ("loss", "objective"),
    "asha.min_epochs": (1, 2),
    "asha.reduction_factor": (2, 3, 4),
    "startup_trials": (4, 8),
}


@dataclass(frozen=True)
class Setting:
    path: Path
    part: str
    workers: int
    overrides: tuple[str, ...]


@cache
def _load(setting: Setting) -> tuple[CurveTable, Space]:
    whole = CurveTable.read(setting.path)
    table = whole if setting.part == "whole" else whole.halves()[_PARTS.index(setting.part) - 1]
    return table, settings(table, setting.overrides)


def _limit(setting: Setting) -> float:
    costs = [curve.seconds for curve in _load(setting)[0].curves]
    in_all = min(_LIMIT_SHARE * sum(costs), _LIMIT_TRAININGS * fmean(costs))
    return in_all / setting.workers + max(costs)


def _one_run(setting: Setting, method: str, seed: int) -> float:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    table, space = _load(setting)
    if method in _PRIORS:
        [other] = set(_PARTS[1:]) - {setting.part}
        earlier = _load(replace(setting, part=other))
        priors = priors_from(*earlier, seed, reverse=method == "with_reversed_prior")
        trials = captune(table, space, seed, priors)
    else:
        trials = METHODS[method](table, space, seed)
    return time_to_target(trials, setting.workers, table.target, _limit(setting))


def measure(pool: Executor, setting: Setting, method: str, seeds: int) -> dict[str, Any]:
    if method == "one_epoch":
        glances = (measure(pool, setting, f"one_epoch_by_{by}", seeds) for by in ("loss", "score"))
        return min(glances, key=lambda entry: entry["median_seconds"])
    times = list(pool.map(partial(_one_run, setting, method), range(seeds), chunksize=2))
    return {
        # If most runs never reach the target, this is the time limit, and a speed-up over it is a
        # lower bound.
        "median_seconds": round(min(median(times), _limit(setting)), 1),
        "share_never": times.count(math.inf) / seeds,
    }


def compare(pool: Executor, setting: Setting, others: list[str], seeds: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    has_decodings = any(curve.decodings for curve in _load(setting)[0].curves)
    for method in ("captune", *others):
        is_stock = method == "stock_decoded" and "stock" in found and not has_decodings
        found[method] = found["stock"] if is_stock else measure(pool, setting, method, seeds)
    ours = found["captune"]["median_seconds"]
    # If most of our own runs never get there, our median is unknown and we claim nothing.
    ours = ours if found["captune"]["share_never"] < 0.5 else math.inf
    speedups = {name: round(found[name]["median_seconds"] / ours, 2) for name in others}
    return {"table": setting.part, "workers": setting.workers, **found, "speedup_over": speedups}


def _regrets(setting: Setting, method: str, budgets: list[float], seed: int) -> list[float]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return regrets(*_load(setting), method, setting.workers, budgets, seed)


def mean_regrets(
    pool: Executor, setting: Setting, methods: list[str], budgets: list[float], seeds: int
) -> dict[str, dict[str, float]]:
    """By budget, and then by method."""
    found: dict[str, dict[str, float]] = {f"{budget:g}": {} for budget in budgets}
    for method in methods:
        runs = pool.map(partial(_regrets, setting, method, budgets), range(seeds), chunksize=2)
        for row, each in zip(found.values(), zip(*runs, strict=True), strict=True):
            row[method] = round(fmean(each), 4)
    return found


def tune(pool: Executor, table: Path, seeds: int) -> None:
    """Try the candidates for captune's defaults, on the tuning half alone."""
    for values in product(*_CANDIDATES.values()):
        overrides = tuple(f"{key}={value}" for key, value in zip(_CANDIDATES, values, strict=True))
        setting = Setting(table, "tuning_half", _MAIN_WORKERS, overrides)
        print(*overrides, measure(pool, setting, "captune", seeds), flush=True)


def _flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--table", type=Path, metavar="FILE", help=".jsonl or .json, either perhaps gzipped")
    add("--part", choices=_PARTS)
    add("--workers", type=int, metavar="N")
    add("--against", nargs="*", choices=(*_BASELINES, *_PRIORS))
    add("--budgets", nargs="+", type=float, metavar="N", help="in mean trainings, over all workers")
    add("--seeds", type=int, default=100)
    add("--set", action="append", default=[], metavar="KEY=VALUE")
    add("--tune", action="store_true", help=tune.__doc__)
    add("--json", action="store_true")
    flags = parser.parse_args()
    if flags.against is None:
        flags.against = list(_AT_DEADLINES if flags.budgets else _BASELINES)
    if flags.budgets and set(flags.against) - set(_AT_DEADLINES):
        parser.error(f"--budgets compares with {', '.join(_AT_DEADLINES)}")
    if set(flags.against) & set(_PRIORS) and flags.part not in _PARTS[1:]:
        parser.error("a prior comes from the table's other half, so name a half with --part")
    return flags


def at_deadlines(flags: argparse.Namespace) -> None:
    part, workers = flags.part or "whole", flags.workers or _MAIN_WORKERS
    setting = Setting(flags.table or TABLE, part, workers, tuple(flags.set))
    methods, budgets = ["captune", *flags.against], sorted(set(flags.budgets))
    with ProcessPoolExecutor(usable_cores()) as pool:
        regret = mean_regrets(pool, setting, methods, budgets, flags.seeds)
    mean = {method: round(fmean(row[method] for row in regret.values()), 4) for method in methods}
    if flags.json:
        about = {"seeds": flags.seeds, "table": part, "workers": workers}
        print(json.dumps(about | {"regret": regret, "mean_regret": mean}, indent=2))
        return
    print(f"{'budget':<8}", *(f"{method:>14}" for method in methods))
    for budget, row in (regret | {"mean": mean}).items():
        print(f"{budget:<8}", *(f"{value:>14.3f}" for value in row.values()))


def main() -> None:
    flags = _flags()
    (at_deadlines if flags.budgets else to_the_target)(flags)


def to_the_target(flags: argparse.Namespace) -> None:
    flags.set.insert(0, "finalists=none")  # A run is over once a good trial is complete.
    chosen = [(flags.part or "whole", flags.workers or _MAIN_WORKERS)]
    if not (flags.table or flags.part or flags.workers):
        chosen = [("whole", 1), *chosen, ("whole", 16), *product(_PARTS[1:], [_MAIN_WORKERS])]
    with ProcessPoolExecutor(usable_cores()) as pool:
        if flags.tune:
            tune(pool, flags.table or TABLE, flags.seeds)
            return
        asked = (Setting(flags.table or TABLE, *each, tuple(flags.set)) for each in chosen)
        results = [compare(pool, setting, flags.against, flags.seeds) for setting in asked]
    if flags.json:
        main_result = results[1] if len(results) > 1 else results[0]
        headline = {
            "seeds": flags.seeds,
            "speedup_over": main_result["speedup_over"],
            "share_never": main_result["captune"]["share_never"],
        }
        print(json.dumps(headline | {"results": results}, indent=2))
        return
    for result in results:
        print(f"{result['table']}, {result['workers']} workers")
        for name, speedup in {"captune": 1, **result["speedup_over"]}.items():
            seconds, never = result[name].values()
            print(f"  {name:<20}{seconds:>8.1f} s{speedup:>7.2f} times ours{never:>6.0%} never")


if __name__ == "__main__":
    main()

"""Choose the portfolio from the trainings in curves/tasks/, and judge it on tasks left out.

Each pick is the candidate that most lowers the mean, over the tasks, of the best regret so far. Of
equals, it is the one with the least mean regret of its own.
"""

import argparse
import json
from itertools import combinations
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from benchmarks.common import report
from benchmarks.curve_table import Curve, CurveTable
from benchmarks.record_tasks import TASKS
from search.scheduler import portfolio

_KINDS = ("decaying", "constant")
_SIZE = 6
_JUDGED_AFTER = (1, 2, 4)


def greedy(regrets: NDArray[np.float64], size: int) -> list[int]:
    """The candidates to try, in order, given their `regrets` as [tasks, candidates]."""
    picks: list[int] = []
    for _ in range(min(size, regrets.shape[1])):
        left = (candidate for candidate in range(regrets.shape[1]) if candidate not in picks)
        picks.append(min(left, key=lambda c: (_best(regrets, [*picks, c]), _best(regrets, [c]))))
    return picks


def _best(regrets: NDArray[np.float64], picks: list[int]) -> float:
    return float(regrets[:, picks].min(axis=1).mean())


def left_out_regret(regrets: NDArray[np.float64], size: int) -> float:
    """The mean regret on each task of a portfolio that was chosen on the others."""
    return fmean(
        regrets[task, greedy(np.delete(regrets, task, axis=0), size)].min()
        for task in range(len(regrets))
    )


def random_regret(regrets: NDArray[np.float64], size: int) -> float:
    every = combinations(range(regrets.shape[1]), size)
    return fmean(_best(regrets, list(picks)) for picks in every)


def recorded(kind: str) -> tuple[list[portfolio.Settings], NDArray[np.float64]]:
    """The candidates for one of the two lists, and their regrets as [tasks, candidates]."""
    whole = (CurveTable.read(task.table) for task in TASKS)
    tables = [CurveTable([c for c in table.curves if _kind_of(c) == kind]) for table in whole]
    regrets = [[table.regret(curve.score) for curve in table.curves] for table in tables]
    candidates = [curve.parameters for curve in tables[0].curves]
    if kind == "constant":  # What these share are mere defaults.
        candidates = [{name: each[name] for name in tables[0].leaves} for each in candidates]
    return list(candidates), np.array(regrets)


def _kind_of(curve: Curve) -> str:
    return "constant" if curve.parameters["lr_scheduler"] == "none" else "decaying"


def chosen() -> dict[str, list[portfolio.Settings]]:
    """The portfolio that the recordings give."""
    lists = {}
    for kind in _KINDS:
        candidates, regrets = recorded(kind)
        lists[kind] = [candidates[pick] for pick in greedy(regrets, _SIZE)]
    return lists


def judged(regrets: NDArray[np.float64]) -> dict[str, dict[int, float]]:
    return {
        "portfolio": {size: left_out_regret(regrets, size) for size in _JUDGED_AFTER},
        "random": {size: random_regret(regrets, size) for size in _JUDGED_AFTER},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace the shipped portfolio")
    if parser.parse_args().write:
        portfolio.FILE.write_text(json.dumps(chosen(), indent=1) + "\n")
    report({kind: judged(recorded(kind)[1]) for kind in _KINDS})


if __name__ == "__main__":
    main()

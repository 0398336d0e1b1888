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
from benchmarks.curve_table import CurveTable
from benchmarks.record_tasks import TASKS
from search.scheduler import portfolio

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


def recorded() -> tuple[list[portfolio.Settings], NDArray[np.float64]]:
    """The candidates, and their regrets as [tasks, candidates]."""
    tables = [CurveTable.read(task.table) for task in TASKS]
    regrets = [[table.regret(curve.score) for curve in table.curves] for table in tables]
    return [curve.parameters for curve in tables[0].curves], np.array(regrets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace the shipped portfolio")
    candidates, regrets = recorded()
    if parser.parse_args().write:
        lines = (json.dumps(candidates[pick]) for pick in greedy(regrets, _SIZE))
        portfolio.FILE.write_text("[\n" + ",\n".join(lines) + "\n]\n")
    report(
        {
            "portfolio": {size: left_out_regret(regrets, size) for size in _JUDGED_AFTER},
            "random": {size: random_regret(regrets, size) for size in _JUDGED_AFTER},
        }
    )


if __name__ == "__main__":
    main()

"""Choose the portfolio from the trainings in curves/tasks/, and judge it on tasks left out.

Each pick is the candidate that most lowers the mean of the best regret so far. Of equals, it is the
one with the least mean regret of its own. The mean is over the tasks, each with two deadlines:
none, and half of a mean training, which favours what learns early and costs little.
"""

import argparse
import json
from itertools import accumulate, combinations
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from benchmarks.common import report
from benchmarks.curve_table import Curve, CurveTable
from benchmarks.record_tasks import TASKS
from search.scheduler import portfolio

_KINDS = ("decaying", "constant")
_SIZE = 6
_SHARE_OF_A_TRAINING = 0.5
_JUDGED_AFTER = (1, 2, 4)


def greedy(regrets: NDArray[np.float64], size: int) -> list[int]:
    """The candidates to try, in order, given their `regrets` as [..., candidates]."""
    picks: list[int] = []
    for _ in range(min(size, regrets.shape[-1])):
        left = (candidate for candidate in range(regrets.shape[-1]) if candidate not in picks)
        picks.append(min(left, key=lambda c: (_best(regrets, [*picks, c]), _best(regrets, [c]))))
    return picks


def _best(regrets: NDArray[np.float64], picks: list[int]) -> float:
    return float(regrets[..., picks].min(axis=-1).mean())


def left_out_regret(regrets: NDArray[np.float64], size: int) -> float:
    """The mean regret on each task of a portfolio that was chosen on the others."""
    return fmean(
        _best(regrets[task], greedy(np.delete(regrets, task, axis=0), size))
        for task in range(len(regrets))
    )


def random_regret(regrets: NDArray[np.float64], size: int) -> float:
    every = combinations(range(regrets.shape[-1]), size)
    return fmean(_best(regrets, list(picks)) for picks in every)


def recorded(kind: str) -> tuple[list[portfolio.Settings], NDArray[np.float64]]:
    """One list's candidates, and their regrets as [tasks, deadlines, candidates]."""
    whole = (CurveTable.read(task.table) for task in TASKS)
    tables = [CurveTable([c for c in table.curves if _kind_of(c) == kind]) for table in whole]
    candidates = [curve.parameters for curve in tables[0].curves]
    if kind == "constant":  # What these share are mere defaults.
        candidates = [{name: each[name] for name in tables[0].leaves} for each in candidates]
    return list(candidates), np.array(list(map(_regrets, tables)))


def _regrets(table: CurveTable) -> list[list[float]]:
    deadline = _SHARE_OF_A_TRAINING * fmean(curve.seconds for curve in table.curves)
    early = [
        curve.cut_to(sum(end <= deadline for end in accumulate(e["seconds"] for e in curve.epochs)))
        for curve in table.curves
    ]
    return [[table.regret(curve.score) for curve in curves] for curves in (table.curves, early)]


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

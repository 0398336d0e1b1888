"""What each search method has to deliver at a deadline, on recorded curves.

A budget is in mean trainings, over all workers. captune keeps to it by its own rules, and delivers
the model that it would export. The others deliver the best that they have scored by then, at any
epoch, and keep no time back for that.
"""

import math
from dataclasses import replace

from benchmarks.curve_table import CurveTable
from benchmarks.methods import METHODS, SimulatedClock, replayed, simulate
from benchmarks.table_space import Rows
from search.constraints.checker import Constraints
from search.scheduler.budget import Budget
from search.scheduler.cost import CostModel
from search.scheduler.dispatcher import Dispatcher
from search.space import Space

# The product keeps some fixed seconds back, so a table's own unit of time must not matter.
TRAINING_SECONDS = 20 * 60


def regrets(
    table: CurveTable, space: Space, method: str, workers: int, budgets: list[float], seed: int
) -> list[float]:
    """The regret of what a method delivers on each budget."""
    table = table.lasting(TRAINING_SECONDS)
    deadlines = [budget * TRAINING_SECONDS / workers for budget in budgets]
    if method == "captune":
        scores = [delivered(table, space, workers, seconds, seed) for seconds in deadlines]
    else:  # They know no deadline, so one run serves for all.
        trials = METHODS[method](table, space, seed)
        moments = list(simulate(trials, workers, lambda: max(deadlines)))
        scores = [
            max((moment.work.score for moment in moments if moment.time <= end), default=-math.inf)
            for end in deadlines
        ]
    return list(map(table.regret, scores))


def delivered(table: CurveTable, space: Space, workers: int, seconds: float, seed: int) -> float:
    """The score of the model that captune exports, given `--time-budget` seconds."""
    dispatcher = Dispatcher(
        Constraints(replace(space, parameters=Rows(table), has_time_budget=True)), seed
    )
    costs, clock = CostModel(dispatcher.constraints, dispatcher.run_state), SimulatedClock()
    budget = Budget(0, seconds, costs, clock)
    dispatcher.has_deadline, dispatcher.budget_plan = True, lambda: budget.plan(workers)
    for _ in simulate(replayed(dispatcher), workers, lambda: budget.end_of_training, clock):
        pass
    return max((each.signed_score for each in dispatcher.candidates[:1]), default=-math.inf)

import math
from statistics import median

import pytest
from optuna.trial import TrialState

from search.ledger import Ledger
from search.sampler import Sampler
from tests.helpers import space_from
from tests.search.events import complete, epoch, failed, pruned, started

GRID = """
parameters:
  architecture: [pre_inject, merge]
  image_embedding_size: [8, 16]
  optimizer: [adam, sgd]
  momentum: [0, 0.9]
  hidden_size: {low: 8, high: 16, step: 8}
  output_dropout: {low: 0.1, high: 0.35, step: 0.1}
"""
GRID_SIZE = 3 * 3 * 2 * 3


def search(space, trials, score=lambda p: p["hidden_size"], seed=0, ledger=None):
    """Propose and complete trials one by one, on from those in `ledger`."""
    ledger = ledger or Ledger(space.plan.objective)
    sampler = Sampler(space, seed, ledger)
    while len(ledger) < trials and (point := sampler.propose(number := len(ledger) + 1)):
        value = score(point.parameters)
        for event in (started(number, point), epoch(number, 1, value), complete(number, value)):
            ledger.apply(event)
        sampler.tell(ledger[number])
    return ledger


def tried(ledger):
    return [tuple(record.start.parameters.items()) for record in ledger]


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_grid_is_used_up_with_no_repeat_even_across_a_restart(tmp_path, sampler):
    space = space_from(tmp_path, GRID, f"sampler={sampler}")
    configurations = tried(search(space, 1000, ledger=search(space, 20)))
    assert len(configurations) == len(set(configurations)) == GRID_SIZE


def test_the_grid_sampler_plans_the_whole_grid_unless_told_otherwise(tmp_path):
    assert space_from(tmp_path, GRID, "sampler=grid").plan.trials == GRID_SIZE
    assert space_from(tmp_path, GRID, "sampler=grid", "trials=5").plan.trials == 5


def test_running_trials_are_not_proposed_again(tmp_path):
    sampler = Sampler(space_from(tmp_path, "parameters: {layers: [1, 2, 3]}"), 0)
    points = [sampler.propose(number) for number in range(4)]
    assert sorted(point.parameters["layers"] for point in points[:3]) == [1, 2, 3]
    assert points[3] is None


def test_starting_points_go_first_and_once(tmp_path):
    starts = "start_with=[{embedding_size: 16, architecture: merge}, {momentum: 0.9}]"
    space = space_from(tmp_path, GRID, starts)
    for seed in range(5):
        ledger = search(space, 4, seed=seed, ledger=search(space, 1, seed=seed))
        assert (
            ledger[1].start.parameters.items()
            >= {"hidden_size": 16, "architecture": "merge"}.items()
        )
        assert ledger[2].start.parameters.items() >= {"optimizer": "sgd", "momentum": 0.9}.items()
        assert len(set(tried(ledger))) == 4


def test_the_seed_decides_the_proposals(tmp_path):
    space = space_from(tmp_path, GRID)
    assert tried(search(space, 15)) == tried(search(space, 15)) != tried(search(space, 15, seed=1))


@pytest.mark.parametrize(("objective", "sign"), [("cider", -1), ("loss", 1)])
def test_tpe_closes_in_on_the_best_from_a_rebuilt_study(tmp_path, objective, sign):
    text = "parameters: {learning_rate: {low: 1e-6, high: 1, log: true}}"

    def distance(parameters):
        return abs(math.log10(parameters["learning_rate"]) + 4)

    def late_distance(sampler):
        space = space_from(tmp_path, text, f"sampler={sampler}", f"objective={objective}")
        ledger = None
        for trials in (30, 39):  # Too few new trials for TPE to get going without the old ones.
            ledger = search(space, trials, lambda p: sign * distance(p), ledger=ledger)
        return median(distance(record.start.parameters) for record in list(ledger)[30:])

    assert late_distance("tpe") < late_distance("random") / 2


def test_optuna_hears_of_pruned_trials_as_pruned_with_every_epoch(tmp_path):
    space, ledger = space_from(tmp_path, GRID), Ledger("cider")
    sampler = Sampler(space, 0)
    for number in (1, 2, 3):
        ledger.apply(started(number, sampler.propose(number)))
    for event in (epoch(1, 1, 0.2), epoch(1, 2, 0.3), pruned(1), epoch(2, 1, 0.9), failed(2)):
        ledger.apply(event)
    first, second, third = Sampler(space, 0, ledger)._study.trials
    assert (first.state, first.intermediate_values) == (
        TrialState.PRUNED,
        pytest.approx({1: 0.2, 2: 0.3}),
    )
    assert (second.state, second.intermediate_values) == (TrialState.PRUNED, {})
    assert third.state == TrialState.RUNNING

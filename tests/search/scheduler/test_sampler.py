import math
import random
from statistics import median

import pytest
from optuna.trial import TrialState

from models.metrics.registry import CIDER
from search.constraints.checker import Constraints
from search.record.state import RunState
from search.scheduler.sampler import Sampler, Tpe
from search.space.parameters import Config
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


def search(space, trials, score=lambda p: p["hidden_size"], seed=0, run_state=None):
    """Propose and complete trials one by one, on from those in `run_state`."""
    run_state = run_state or RunState(space.objective)
    sampler = Sampler(Constraints(space), seed, run_state)
    while len(run_state) < trials and (config := sampler.propose()):
        number, value = len(run_state) + 1, score(config.parameters)
        for event in (started(number, config), epoch(number, 1, value), complete(number, value)):
            run_state.apply(event)
    return run_state


def tried(run_state):
    return [tuple(record.start.parameters.items()) for record in run_state]


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_grid_is_used_up_with_no_repeat_even_across_a_restart(tmp_path, sampler):
    space = space_from(tmp_path, GRID, f"sampler={sampler}")
    configurations = tried(search(space, 1000, run_state=search(space, 20)))
    assert len(configurations) == len(set(configurations)) == GRID_SIZE


def test_the_grid_sampler_plans_the_whole_grid_unless_told_otherwise(tmp_path):
    assert space_from(tmp_path, GRID, "sampler=grid").plan.trials == GRID_SIZE
    assert space_from(tmp_path, GRID, "sampler=grid", "trials=5").plan.trials == 5


def test_running_trials_are_not_proposed_again(tmp_path):
    run_state = RunState(CIDER)
    sampler = Sampler(
        Constraints(space_from(tmp_path, "parameters: {layers: [1, 2, 3]}")), 0, run_state
    )
    for number in (1, 2, 3):
        assert len(sampler.candidates()) == 4 - number
        run_state.apply(started(number, sampler.candidates()[-1]))
    assert sorted(record.start.parameters["layers"] for record in run_state) == [1, 2, 3]
    assert (sampler.propose(), sampler.candidates()) == (None, [])


def test_starting_points_go_first_and_once(tmp_path):
    starts = "start_with=[{embedding_size: 16, architecture: merge}, {momentum: 0.9}]"
    space = space_from(tmp_path, GRID, starts)
    for seed in range(5):
        run_state = search(space, 4, seed=seed, run_state=search(space, 1, seed=seed))
        assert (
            run_state[1].start.parameters.items()
            >= {"hidden_size": 16, "architecture": "merge"}.items()
        )
        assert (
            run_state[2].start.parameters.items() >= {"optimizer": "sgd", "momentum": 0.9}.items()
        )
        assert len(set(tried(run_state))) == 4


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
        late = []
        for seed in range(8):
            run_state = None
            for trials in (30, 33, 36, 39):  # Too few for TPE to start on, without the old.
                run_state = search(space, trials, lambda p: sign * distance(p), seed, run_state)
            late += list(run_state)[30:]
        return median(distance(record.start.parameters) for record in late)

    assert late_distance("tpe") < late_distance("random") / 2


def test_tpe_sees_each_trial_with_the_score_that_it_has_reached(tmp_path):
    space, run_state = space_from(tmp_path, GRID), RunState(CIDER)
    for number, config in zip(range(1, 7), space.parameters.distinct_configs(), strict=False):
        run_state.apply(started(number, config))
    events = [epoch(1, 1, 0.2, val_loss=5), pruned(1), epoch(2, 1, 0.9), failed(2)]
    events += [epoch(3, 1, 0.1), complete(3, 0.4), epoch(4, 1, 0.3), epoch(5, 1, 0.2, val_loss=4)]
    for event in events:
        run_state.apply(event)
    tpe = Tpe(space.parameters, run_state, random.Random(0))

    def best_first():
        *scored, unscored = tpe.study().trials
        assert unscored.state == TrialState.RUNNING
        return [trial.number + 1 for trial in sorted(scored, key=lambda trial: -trial.value)]

    assert best_first() == [3, 4, 5, 1, 2]
    run_state.apply(epoch(4, 2, 0.5))
    assert best_first() == [4, 3, 5, 1, 2]


def test_a_long_searchs_study_stays_small_and_keeps_its_best(tmp_path):
    text = "parameters: {hidden_size: {low: 1, high: 9999, log: true}}"
    space = space_from(tmp_path, text, "sampler=random")
    run_state = search(space, 600)
    study = Tpe(space.parameters, run_state, random.Random(0)).study()
    assert len(study.trials) <= 150
    assert study.best_params == run_state.leader().start.choices


def test_blind_trials_cover_every_value_and_every_third_of_a_range(tmp_path):
    text = """
    portfolio: false
    parameters:
      architecture: [pre_inject, par_inject, merge, init_inject]
      learning_rate: {low: 1e-3, high: 1, log: true}
    """
    for seed in range(10):
        first = [r.start.parameters for r in search(space_from(tmp_path, text), 4, seed=seed)]
        assert len({chosen["architecture"] for chosen in first}) == 4
        assert len({int(math.log10(chosen["learning_rate"])) for chosen in first}) == 3


def test_when_tpe_repeats_itself_a_neighbour_is_tried(tmp_path, monkeypatch):
    space = space_from(tmp_path, "parameters: {layers: [1, 2, 3], hidden_size: [4, 5, 6]}")
    run_state = search(space, 1)
    first = run_state[1].start
    monkeypatch.setattr(Tpe, "suggest", lambda _: Config(first.parameters, first.choices))
    space = space_from(tmp_path, space.path.read_text(), "startup_trials=1")
    later = [record.start.choices for record in search(space, 9, run_state=run_state)][1:]
    assert [len(first.choices.items() & other.items()) for other in later] == [1] * 4 + [0] * 4

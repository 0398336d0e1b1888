"""Searches under a time budget with the default settings, on simulated workers."""

import logging
import math
from dataclasses import replace

import pytest

from models.metrics.registry import CIDER
from search.clock import as_typed, seconds_in
from search.constraints.checker import Constraints
from search.record.journal import TrialStarted
from search.record.ranking import rank_at_deadline
from search.record.state import RunState
from search.scheduler.budget import Budget
from search.scheduler.confirmation import worth_retraining
from search.scheduler.cost import CostModel
from search.scheduler.dispatcher import Dispatcher
from tests.helpers import space_from
from tests.search.events import complete, epoch, started
from tests.search.simulated import ManualClock, Workers, by_size

SPACE = "parameters: {hidden_size: {low: 1, high: 999}, max_epochs: 8, patience: none}"


@pytest.fixture
def search(tmp_path):
    def run(seconds, *sets, slots=2, deadline=math.inf, **how):
        space = replace(space_from(tmp_path, SPACE, *sets), has_time_budget=True)
        workers = Workers(dispatcher := Dispatcher(Constraints(space), 0), slots=slots, **how)
        budget = Budget(
            0, seconds, CostModel(dispatcher.constraints, workers.run_state), workers.clock
        )
        dispatcher.has_deadline, dispatcher.budget_plan = True, lambda: budget.plan(slots)
        workers.run(until=lambda: workers.clock.time > seconds, deadline=deadline)
        return dispatcher

    return run


def state_of(*trials):
    """Complete trials, each with the scores of its seeds."""
    run_state = RunState(CIDER)
    for number, scores in enumerate(trials, start=1):
        for repeat, score in enumerate(scores):
            for event in (started(number), epoch(number, 1, score), complete(number, score)):
                run_state.apply(event.model_copy(update={"repeat": repeat}))
    return run_state


@pytest.mark.parametrize("slots", [1, 2, 4])
@pytest.mark.parametrize("trainings", [2.5, 4, 8])
def test_the_workers_search_until_the_deadline_and_the_leader_ends(search, slots, trainings):
    seconds = max(1.2, trainings / slots) * 800
    dispatcher = search(seconds, slots=slots, seconds_of=lambda _: 100)
    [winner] = dispatcher.candidates[0].records
    assert (winner.state, winner.progress) == ("complete", winner.max_epochs)
    assert max(record.progress for record in dispatcher.run_state) == 8
    assert dispatcher.run_state.core_seconds > 0.95 * slots * seconds
    assert not dispatcher.run_state.retrainings


def test_a_budget_has_no_limit_of_trials_unless_the_space_sets_one(search):
    assert len(search(160, "parameters.max_epochs=2", "sampler=random").run_state) > 40
    assert len(search(240, "trials=12").run_state) == 12


@pytest.mark.parametrize("seconds", [50, 300, 700])
def test_a_schedule_that_does_not_fit_is_shortened_and_that_is_said_at_once(
    search, seconds, caplog
):
    caplog.set_level(logging.INFO)
    how = {"deadline": seconds, "seconds_of": lambda _: 100}
    dispatcher = search(seconds, "parameters.warmup_epochs=2", **how)
    [winner] = dispatcher.candidates[0].records
    length = winner.start.parameters["max_epochs"]
    assert winner.state == "complete"
    assert 0.85 * seconds < 100 * length <= seconds
    assert winner.start.parameters["warmup_epochs"] == pytest.approx(length / 4, rel=0.1)
    assert caplog.text.count("too short for one whole training, which would need about 14m") == 1
    starts = [e for e in dispatcher.run_state.events[:8] if isinstance(e, TrialStarted)]
    assert any(start.parameters["max_epochs"] < 8 for start in starts)


def test_a_far_too_long_configuration_gives_way_to_one_that_fits(search):
    starts = "start_with=[{hidden_size: 999}]"
    how = {"curve": lambda _, number: number / 10, "seconds_of": lambda p: p["hidden_size"] / 5}
    dispatcher = search(300, starts, slots=1, **how)
    assert next(e for e in dispatcher.run_state.events if e.event == "epoch_ended").trial > 1
    assert dispatcher.candidates[0].records[0].progress == 8


@pytest.mark.parametrize("seconds", [1000, 1200, 1400])
def test_a_first_choice_that_fits_by_half_is_shortened_though_a_cheaper_one_fits(search, seconds):
    starts = "start_with=[{hidden_size: 999}]"
    dispatcher = search(seconds, starts, slots=1, seconds_of=lambda p: p["hidden_size"] / 5)
    first = dispatcher.run_state[1]
    assert first.state == "complete"
    assert 4 <= first.max_epochs < 8


def test_a_leader_that_runs_slow_keeps_its_worker(search):
    speeds = iter([100])
    dispatcher = search(850, slots=1, seconds_of=lambda _: next(speeds, 108))
    assert dispatcher.run_state[1].progress >= 7


def test_a_shortened_configuration_is_not_started_again(search):
    sizes = "parameters.hidden_size=[8, 9, 10, 11, 12, 13, 14, 15]"
    run_state = search(1400, sizes, "asha=none", slots=3, seconds_of=lambda _: 100).run_state
    tried = [record.start.parameters["hidden_size"] for record in run_state]
    assert len(set(tried)) == len(tried)
    assert any(record.max_epochs < 8 for record in run_state)


def test_among_equal_trials_the_cheap_ones_go_first(search):
    dispatcher = search(
        2000,
        "portfolio=false",
        "startup_trials=3",
        "trials=9",
        curve=lambda _, number: number / 10,
        seconds_of=lambda parameters: parameters["hidden_size"] / 20,
    )
    chosen = [record.start.parameters["hidden_size"] for record in dispatcher.run_state][3:9]
    assert sum(chosen) / len(chosen) < 300


def test_spare_time_goes_to_seeds_of_close_rivals_only(search):
    dispatcher = search(999, "parameters.hidden_size=[100, 500, 501]", curve=by_size)
    seeds = {
        c.records[0].start.parameters["hidden_size"]: len(c.records) for c in dispatcher.candidates
    }
    assert seeds[501] == 4
    assert 100 not in seeds
    assert dispatcher.finals_are_over
    assert not dispatcher.is_cut_short


def test_a_seed_pays_only_between_close_rivals_and_after_a_long_search():
    def retrained(searched, *trials):
        return [candidate.trial for candidate in worth_retraining(state_of(*trials), 3, searched)]

    assert retrained(4, [0.5], [0.4999]) == []
    assert retrained(32, [0.5], [0.4999], [0.4]) == [1, 2]
    assert retrained(32, [0.5], [0.45]) == []
    assert retrained(32, [0.5, 0.5], [0.4999])[0] == 2
    assert retrained(math.inf, [0.5], [0.45]) == [1]


def test_the_searchs_own_training_counts_as_a_seed():
    first, second = rank_at_deadline(state_of([0.56, 0.48], [0.5, 0.51], [0.3]), top=3)
    assert (first.trial, first.signed_score) == (1, pytest.approx(0.52))
    assert second.trial == 2


def test_a_trial_that_was_cut_off_wins_only_if_it_is_already_better():
    for score, winner in ((0.4, 1), (0.6, 2)):
        run_state = state_of([0.5])
        run_state.apply(started(2))
        run_state.apply(epoch(2, 1, score))
        assert [candidate.trial for candidate in rank_at_deadline(run_state, top=3)] == [winner]


def test_a_large_test_split_and_a_slow_metric_get_their_time(tmp_path):
    (tmp_path / "slow.py").write_text(
        "def score(captions, references):\n    return [0.0] * len(captions)\n"
    )

    def kept_back(test, metric_seconds):
        constraints = Constraints(space_from(tmp_path, SPACE, "objective=slow:score"))
        report = epoch(1, 1, 0.5)
        times = {"validation_seconds": 1 + metric_seconds, "metric_seconds": metric_seconds}
        report.result = report.result.model_copy(update=times)
        run_state = RunState(constraints.space.objective, [started(1), report])
        costs = CostModel(constraints, run_state, images={"val": 100, "test": test})
        return 600 - Budget(0, 600, costs, ManualClock()).end_of_extras

    # The winner and the baseline are each scored on ten times the photos.
    assert kept_back(1100, 5) - kept_back(100, 5) == pytest.approx(10 * (1 + 2 * 5), rel=0.05)
    assert kept_back(100, 5) - kept_back(100, 0) == pytest.approx(5 * 5)


@pytest.mark.parametrize(("seconds", "text"), [(1, "1m"), (3600, "1h"), (5401, "1h31m")])
def test_a_time_is_given_as_it_can_be_typed(seconds, text):
    assert as_typed(seconds) == text
    assert seconds_in(text) >= seconds

"""The time budget, on a clock that the tests set."""

import math

import pytest

from search.constraints.checker import Constraints
from search.record.ranking import retrained
from search.record.state import RunState
from search.scheduler.budget import Budget
from search.scheduler.cost import CostModel
from search.scheduler.dispatcher import Dispatcher
from tests.helpers import space_from
from tests.search.events import complete, epoch, started
from tests.search.simulated import ManualClock, Workers

SPACE = "finalists: {top: 2, seeds: 2}\nparameters: {}\ndecoding: {beam_width: [1, 3]}"


def training(trial, epochs=50, repeat=0):
    """Each epoch takes 2 s, of which 1 s is validation."""
    events = [
        started(trial),
        *(epoch(trial, n + 1, 0.5) for n in range(epochs)),
        complete(trial, 1),
    ]
    return [event.model_copy(update={"repeat": repeat}) for event in events]


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def budget_of(tmp_path, clock):
    def make(seconds, events, *overrides, earlier=()):
        space = space_from(tmp_path, SPACE, *overrides)
        run_state = RunState(space.objective, earlier)
        budget = Budget(0, seconds, CostModel(Constraints(space), run_state), clock)
        for event in events:
            run_state.apply(event)
        return budget

    return make


def test_with_no_budget_nothing_runs_out(budget_of):
    budget = budget_of(None, training(1))
    assert (budget.end_of_training, budget.end_of_scoring) == (math.inf, math.inf)
    assert budget.plan(slots=2) is None


def test_until_an_epoch_is_scored_training_gets_all_of_the_time(budget_of):
    assert budget_of(2000, [started(1)]).end_of_training == 2000


def test_time_is_kept_for_the_report_the_scoring_and_the_extras(budget_of, monkeypatch):
    def near(seconds):
        return pytest.approx(seconds, abs=0.1)

    assert budget_of(2000, training(1)).end_of_training == near(1990 - 7)  # With no Java.
    monkeypatch.setattr("shutil.which", lambda program: program)
    budget = budget_of(2000, training(1))
    assert budget.end_of_scoring == 2000 - 6
    assert budget.end_of_extras == near(1994 - 2 * 2)  # two splits, at a beam of 3
    assert budget.end_of_training == near(1990 - 12 - 7)  # METEOR, and stopping Ray
    # A winner that is not complete has yet to try its decodings, of widths 1 and 3.
    assert budget_of(2000, training(1)[:-1]).end_of_training == near(1971 - 2)
    # Extras get 5% at most, and METEOR gets all that it needs or nothing.
    assert budget_of(100, training(1)).end_of_training == near(90 - 7)
    assert budget_of(250, training(1)[:-1]).end_of_training == near(240 - 12.5 - 7)
    for words, seconds in (("a dog runs", 12), ("собака бежит", 0)):
        costs = CostModel(
            budget.costs.constraints, budget.costs.run_state, references=[[words.split()]]
        )
        assert costs.meteor(1) == near(seconds)
    again = [*training(1), *training(1, repeat=1), *training(1, repeat=2)]
    assert budget_of(2000, again).end_of_extras == near(1994 - 4 * 2)


@pytest.fixture
def plan_at(clock):
    def at(budget, left, slots=2):
        clock.time = budget.end_of_training - left
        return budget.plan(slots)

    return at


@pytest.mark.parametrize(("slots", "rounds"), [(1, 4), (2, 2), (3, 2), (4, 1)])
def test_finalists_are_due_at_a_margin_above_their_time(budget_of, plan_at, slots, rounds):
    needed = rounds * 100 + 10 + (4 + 2) * 2  # training, new workers and scoring
    budget = budget_of(2000, training(1) + training(2))
    plans = [plan_at(budget, n, slots) for n in (1.26 * needed, 1.24 * needed, needed + 1)]
    assert [(p.finalists, p.finalists_are_due) for p in plans] == [(2, 0), (2, 1), (2, 1)]


def test_the_finalists_shrink_to_what_is_left_and_to_three_fifths_of_the_budget(budget_of, plan_at):
    events = training(1) + training(2)  # One finalist takes 118 s, and two take 222 s.
    assert [plan_at(budget_of(2000, events), n).finalists for n in (223, 221, 117)] == [2, 1, 0]
    due = [plan_at(budget_of(n, events), 270).finalists_are_due for n in (375, 365)]
    assert due == [True, False]
    assert not plan_at(budget_of(190, events), 130).finalists_are_due


@pytest.mark.parametrize(("reused_from", "is_due"), [(None, True), ("laptop", False)])
def test_a_continued_run_may_give_a_short_budget_to_its_finalists(
    budget_of, plan_at, reused_from, is_due
):
    taken = [event.model_copy(update={"reused_from": reused_from}) for event in training(1)]
    earlier = [*taken, started(2), epoch(2, 1, 0.1)]
    budget = budget_of(170, [], "finalists.top=1", earlier=earlier)
    assert plan_at(budget, 130).finalists_are_due == is_due  # They take 118 s.


def test_finalists_are_never_due_when_there_is_nobody_to_retrain(budget_of, plan_at):
    again = [*training(1), *training(1, repeat=1), *training(1, repeat=2)]
    for budget in (
        budget_of(2000, training(1)[:-1]),
        budget_of(2000, again),
        budget_of(2000, training(1), "finalists=none"),
        budget_of(2000, training(1), "finalists.top=all"),
    ):
        assert not any(plan_at(budget, left).finalists_are_due for left in range(1, 400, 5))


@pytest.fixture
def search_within(tmp_path):
    def run(seconds, *sets, slots=2, seed=0, **how):
        sizes = "parameters={hidden_size: {low: 1, high: 999}, max_epochs: 8, patience: none}"
        space = space_from(tmp_path, SPACE, sizes, "trials=999", *sets)
        workers = Workers(dispatcher := Dispatcher(Constraints(space), seed), slots=slots, **how)
        budget = Budget(
            0, seconds, CostModel(dispatcher.constraints, workers.run_state), workers.clock
        )
        dispatcher.budget_plan = lambda: budget.plan(slots)
        workers.run(until=lambda: workers.clock.time > budget.end_of_training)
        return dispatcher, workers.clock.time / seconds

    return run


@pytest.mark.parametrize("promote", ["model", "quota"])
@pytest.mark.parametrize("slots", [1, 2, 8])
def test_a_search_finishes_its_leaders_and_its_finalists_in_time(search_within, promote, slots):
    for seed, seconds in enumerate((1500, 1700, 2000)):
        dispatcher, used = search_within(
            seconds / min(slots, 3),
            f"asha.promote={promote}",
            slots=slots,
            seed=seed,
            seconds_of=lambda parameters: 5 + parameters["hidden_size"] / 100,
        )
        assert dispatcher.finals_are_over
        assert dispatcher.is_cut_short
        assert len(retrained(dispatcher.run_state, seeds=2)) == 2
        assert dispatcher.run_state.counts()["pruned"] > 0
        assert 0.75 < used < 1


@pytest.mark.parametrize(("minutes", "finalists"), [(2, 2), (3, 2), (5, 1), (6, 1)])
def test_with_long_epochs_the_winner_is_confirmed_among_fewer(search_within, minutes, finalists):
    dispatcher, _ = search_within(
        45 * 60, "parameters.max_epochs=3", seconds_of=lambda _: 60 * minutes
    )
    assert dispatcher.finals_are_over
    assert len(retrained(dispatcher.run_state, seeds=2)) == finalists


def test_startup_trials_leave_a_short_budget_time_for_whole_trainings(search_within):
    sets = "parameters.max_epochs=4", "finalists=auto", "startup_trials=12"
    dispatcher, _ = search_within(190, *sets, slots=1, seconds_of=lambda _: 10)
    assert dispatcher.run_state.counts()["complete"] >= 2


def test_when_no_trial_can_complete_a_shortened_one_does(search_within):
    dispatcher, used = search_within(300, "parameters.max_epochs=9999")
    leader = dispatcher.run_state.leader()
    assert used > 0.95
    assert leader.state == "complete"
    assert 130 < leader.progress == leader.max_epochs < 150


@pytest.mark.parametrize("way", ["sampler=random", "asha.promote=quota", "sampler=tpe"])
def test_a_configuration_that_is_too_long_does_not_end_the_search(search_within, way):
    starts = "start_with=[{max_epochs: 2}, {max_epochs: 500}]"
    dispatcher, _ = search_within(600, "parameters.max_epochs=[2, 500]", "trials=20", starts, way)
    assert (len(dispatcher.run_state), len(retrained(dispatcher.run_state, seeds=2))) == (20, 2)


def test_a_search_that_ends_early_leaves_all_the_rest_to_its_finalists(search_within):
    dispatcher, _ = search_within(600, "trials=2", "finalists.seeds=10", slots=1)
    assert not dispatcher.is_cut_short


def test_the_times_of_an_earlier_run_count_only_beside_this_runs_own(budget_of, plan_at):
    reused = [event.model_copy(update={"reused_from": "laptop"}) for event in training(1)]
    assert not plan_at(budget_of(2000, reused), 130).finalists_are_due
    fresh = [started(2), epoch(2, 1, 0.1)]
    assert plan_at(budget_of(2000, reused + fresh, "finalists.top=1"), 130).finalists_are_due


def test_early_stopping_makes_room_under_a_max_epochs_that_is_never_reached(search_within):
    sets = ("parameters.max_epochs=9999", "parameters.patience=2")
    dispatcher, used = search_within(400, *sets, curve=lambda _, number: (0.5, abs(number - 5)))
    assert len(retrained(dispatcher.run_state, seeds=2)) == 2
    assert used > 0.75

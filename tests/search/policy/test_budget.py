"""The time budget, on a clock that the tests set."""

import math
from types import SimpleNamespace

import pytest

from search.policy import budget as budgeting
from search.policy.budget import Budget
from search.record.ledger import Ledger
from tests.helpers import space_from
from tests.search.events import complete, epoch, started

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
def budget_of(tmp_path):
    def make(seconds, events, *overrides):
        space = space_from(tmp_path, SPACE, *overrides)
        budget = Budget(0, seconds, space, ledger := Ledger(space.objective))
        for event in events:
            ledger.apply(event)
            budget.observe(event)
        return budget

    return make


@pytest.fixture
def due_with(monkeypatch):
    """The whole seconds of training time left at which the search must make way."""

    def scan(budget, slots):
        due = []
        for left in range(2000):
            now = min(budget.end_of_training, 1e6) - left - 0.25
            monkeypatch.setattr(budgeting, "time", SimpleNamespace(monotonic=lambda now=now: now))
            if budget.finalists_are_due(slots):
                due.append(left)
        return due

    return scan


def test_with_no_budget_nothing_runs_out(budget_of, due_with):
    budget = budget_of(None, training(1))
    assert (budget.end_of_training, budget.end_of_scoring, due_with(budget, 2)) == (
        math.inf,
        math.inf,
        [],
    )


def test_until_an_epoch_is_scored_training_gets_all_of_the_time(budget_of):
    assert budget_of(2000, [started(1)]).end_of_training == 2000


def test_time_is_kept_for_the_report_the_scoring_and_the_extras(budget_of):
    budget = budget_of(2000, training(1))
    assert budget.end_of_scoring == 2000 - 6
    assert budget.end_of_extras == 1994 - 2 * (3 + 1)  # two splits, at a beam of 3
    assert budget.end_of_training == 1986 - 30 - 7  # METEOR, and stopping Ray
    # A winner that is not complete has yet to try its decodings, of widths 1 and 3.
    assert budget_of(2000, training(1)[:-1]).end_of_training == 1949 - 4
    assert budget_of(100, training(1)).end_of_training == 86 - 5 - 7  # Extras get at most 5%.
    retrained = [*training(1), *training(1, repeat=1), *training(1, repeat=2)]
    assert budget_of(2000, retrained).end_of_extras == 1994 - 2 * 8


@pytest.mark.parametrize(("slots", "rounds"), [(1, 4), (2, 2), (3, 2), (4, 1)])
def test_finalists_are_due_from_a_margin_above_their_time_until_they_no_longer_fit(
    budget_of, due_with, slots, rounds
):
    needed = rounds * 100 + (2 + 10) + 4 * 8  # training, the changeover and scoring
    due = due_with(budget_of(2000, training(1) + training(2)), slots)
    assert due == list(range(needed, int(1.25 * needed)))


def test_time_is_kept_for_a_full_field_but_a_smaller_one_is_taken_if_it_fits(budget_of, due_with):
    due = due_with(budget_of(2000, training(1)), slots=2)
    assert (due[0], due[-1] + 1) == (100 + 12 + 2 * 8, 1.25 * (200 + 12 + 4 * 8))


def test_finalists_get_at_most_three_fifths_of_the_budget(budget_of, due_with):
    events = training(1) + training(2)
    assert due_with(budget_of(450, events), slots=2) == list(range(244, 270))
    assert due_with(budget_of(400, events), slots=2) == []


def test_the_search_goes_on_when_there_is_nobody_to_retrain(budget_of, due_with):
    retrained = [*training(1), *training(1, repeat=1), *training(1, repeat=2)]
    for budget in (
        budget_of(2000, training(1)[:-1]),
        budget_of(2000, retrained),
        budget_of(2000, training(1), "finalists=none"),
        budget_of(2000, training(1), "finalists.top=all"),
    ):
        assert due_with(budget, slots=2) == []

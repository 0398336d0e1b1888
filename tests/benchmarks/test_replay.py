"""The replay benchmark's simulation, on tables whose answers can be worked out by hand."""

import gzip
import json
import math
from dataclasses import replace
from itertools import islice, product
from statistics import median

import numpy as np
import pytest

from benchmarks.curve_table import Curve, CurveTable
from benchmarks.deadlines import regrets
from benchmarks.methods import METHODS, captune, priors_from, time_to_target
from benchmarks.portfolio import chosen, greedy, left_out_regret
from benchmarks.table_space import Rows, settings
from search.scheduler import portfolio


def curve(size, layers):
    score = size * layers / 100
    epochs = [{"seconds": 1, "loss": 9 - score * n, "score": score * n / 4} for n in (1, 2, 3, 4)]
    return Curve({"size": size, "layers": layers}, epochs, [{"seconds": 1, "score": score}])


TABLE = CurveTable([curve(*config) for config in product(range(1, 7), (1, 2))])


def time_of(method, *overrides, workers=1, seed=0, target=None, table=TABLE):
    trials = METHODS[method](table, settings(table, overrides), seed)
    return time_to_target(trials, workers, target or table.target, limit=100)


def test_the_plain_methods_cost_what_they_should():
    assert time_of("one_epoch_by_loss") == 12 + 4
    assert time_of("one_epoch_by_score", workers=5) == 3 + 4
    assert time_of("random", workers=12) == 5
    assert {time_of("random", seed=seed) for seed in range(99)} == set(range(5, 61, 5))


@pytest.mark.parametrize("method", METHODS)
def test_no_method_reaches_a_score_that_the_table_lacks(method):
    assert time_of(method, workers=2, target=1) == math.inf


def test_without_asha_captune_pays_for_whole_trials():
    times = {time_of("captune", "asha=none", seed=seed) for seed in range(10)}
    assert times <= set(range(5, 61, 5))
    assert len(times) > 1


def test_a_paused_trial_costs_only_its_first_epoch_and_goes_on_from_there():
    assert {time_of("captune", "startup_trials=12", seed=seed) for seed in range(5)} == {12 + 4}
    assert time_of("captune", "startup_trials=12", "asha.min_epochs=2") == 2 * 12 + 3


@pytest.mark.parametrize("method", ["captune", "quota"])
def test_pausing_is_sooner_than_training_everything(method):
    def typical(*overrides):
        return median(time_of(method, "sampler=random", *overrides, seed=s) for s in range(21))

    assert typical() < 0.75 * typical("asha=none")


def test_a_slow_starter_is_still_reached():
    *others, best = TABLE.curves
    slow = replace(best, epochs=[best.epochs[0] | {"score": 0.012}, *best.epochs[1:]])
    assert time_of("captune", table=CurveTable([*others, slow])) <= 60


@pytest.mark.parametrize(("method", "closing"), [("stock", 1), ("stock_decoded", 2)])
def test_the_stock_stack_prunes_and_pays_for_its_decodings(method, closing):
    table = CurveTable([replace(c, decodings=c.decodings * 2) for c in TABLE.curves])
    trials = METHODS[method](table, settings(table), 0)
    assert {sum(work.seconds for work in trial) for trial in islice(trials, 30)} == {1, 4 + closing}


def test_a_prior_helps_and_a_reversed_one_does_not():
    earlier, later = TABLE.halves()

    def time_with(reverse):
        priors = priors_from(earlier, settings(earlier), 0, reverse)
        trials = captune(later, settings(later, ["portfolio=false"]), 0, priors)
        return time_to_target(trials, 1, later.target, 100)

    assert time_with(reverse=False) < time_with(reverse=True) < math.inf


@pytest.fixture
def outside(tmp_path):
    """Lower is better, with a range, a conditional choice, a short curve and two that diverge."""
    scores = {1e-4: [5, 4, 3], 1e-3: [4, 1, 2], 1e-2: [3, 3], 0.1: [6, None, None], 1: [None] * 3}
    curves = [
        {"parameters": {"rate": rate}, "seconds": [2] * len(each), "score": each}
        for rate, each in scores.items()
    ]
    curves[0]["parameters"]["kind"], curves[2]["parameters"]["kind"] = "a", None
    space = {"rate": {"low": 1e-4, "high": 1, "log": True}, "kind": {"values": ["a", None]}}
    content = json.dumps({"direction": "min", "space": space, "curves": curves})
    (path := tmp_path / "table.json.gz").write_bytes(gzip.compress(content.encode()))
    return CurveTable.read(path)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_best_of_an_outside_table(outside, method):
    assert (outside.target, [c.seconds for c in outside.curves]) == (-1, [6, 6, 4, 4, 2])
    assert min(time_of(method, table=outside, seed=seed) for seed in range(5)) < 23


def test_a_proposal_that_is_no_row_becomes_the_nearest_untried_one(outside):
    rows = Rows(outside)

    def taken(rate):
        config = rows.config(lambda name, _: {"rate": rate, "kind": "a"}[name])
        return rows.take(config.parameters).parameters["rate"]

    assert [taken(rate) for rate in (8e-4, 8e-4, 1e-3)] == [1e-3, 1e-4, 1e-3]


def test_regret_is_0_at_the_best_and_1_at_the_median():
    assert [TABLE.regret(score) for score in (0.12, 0.045, -math.inf)] == pytest.approx([0, 1, 2])


@pytest.mark.parametrize("method", ["captune", "stock", "stock_decoded", "random"])
def test_a_long_budget_delivers_the_best_and_too_short_a_one_nothing(outside, method):
    lengths = [
        replace(c, parameters=c.parameters | {"max_epochs": 4 + n % 2})
        for n, c in enumerate(TABLE.curves)
    ]
    for table in (outside, CurveTable(lengths)):
        assert regrets(table, settings(table), method, 2, [0.1, 40], seed=0) == [2, 0]


def test_the_portfolio_takes_what_complements_its_earlier_picks():
    by_task = np.array([[0.2, 0.25, 1], [0.2, 0.25, 1], [0.9, 0.9, 0]])
    assert greedy(by_task, 3) == [0, 2, 1]
    assert left_out_regret(by_task, 1) == pytest.approx((1 + 1 + 0.9) / 3)


def test_the_shipped_portfolio_is_the_one_that_the_recordings_give():
    assert chosen() == portfolio.shipped()

"""The replay benchmark's simulation, on a table whose answers can be worked out by hand."""

import math
from dataclasses import replace
from itertools import islice, product

import pytest

from benchmarks.curve_table import Curve, CurveTable
from benchmarks.methods import METHODS, time_to_target
from models.architectures import configure


def curve(size, layers):
    score, sizes = size * layers / 100, dict.fromkeys(("hidden_size", "embedding_size"), size)
    parameters = configure(
        sizes | {"architecture": "pre_inject", "layers": layers, "max_epochs": 4}
    )
    unused = {"image_embedding_size", "momentum", "step_factor", "step_epochs"}
    epochs = [{"seconds": 1, "loss": 9 - score * n, "score": score * n / 4} for n in (1, 2, 3, 4)]
    return Curve(parameters.model_dump(exclude=unused), epochs, [{"seconds": 1, "score": score}])


TABLE = CurveTable([curve(*point) for point in product(range(1, 7), (1, 2))])


def time_of(method, *overrides, workers=1, seed=0, target=TABLE.target, table=TABLE):
    trials = METHODS[method](table, table.space(overrides), seed)
    return time_to_target(trials, workers, target, limit=100)


def test_the_plain_methods_cost_what_they_should():
    assert time_of("one_epoch_by_loss") == 12 + 4
    assert time_of("one_epoch_by_score", workers=5) == 3 + 4
    assert time_of("random", workers=12) == 5
    assert {time_of("random", seed=seed) for seed in range(99)} == set(range(5, 61, 5))


@pytest.mark.parametrize("method", METHODS)
def test_no_method_reaches_a_score_that_the_table_lacks(method):
    assert time_of(method, workers=2, target=1) == math.inf


def test_without_pruning_captune_pays_for_whole_trials():
    times = {time_of("captune", "asha=none", seed=seed) for seed in range(10)}
    assert times <= set(range(5, 61, 5))
    assert len(times) > 1


def test_a_trial_that_is_pruned_costs_only_its_first_epoch():
    # The runner-up goes first and completes. Six poor ones fall at the first rung, then the best.
    order = [(5, 2), *((size, 1) for size in range(6, 0, -1)), (6, 2)]
    starts = f"start_with={[{'hidden_size': size, 'layers': layers} for size, layers in order]}"
    assert time_of("captune", starts) == 5 + 6 * 1 + 5
    assert time_of("captune", starts, "asha.min_epochs=2") == 5 + 6 * 2 + 5
    assert time_of("captune", starts, "asha=none") == 8 * 5


def test_a_slow_starter_that_is_pruned_is_never_reached():
    *others, best = TABLE.curves
    slow = replace(best, epochs=[best.epochs[0] | {"score": 0}, *best.epochs[1:]])
    table, starts = CurveTable([*others, slow]), "start_with={hidden_size: 5}"
    assert time_of("captune", starts, table=table) == math.inf
    assert time_of("captune", starts, "asha=none", table=table) <= 60


def test_the_stock_stack_prunes_too():
    trials = METHODS["stock"](TABLE, TABLE.space(), 0)
    lengths = [len(list(trial)) for trial in islice(trials, 30)]
    assert set(lengths) == {1, 4}

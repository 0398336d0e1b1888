"""The replay benchmark's simulation, on a table whose answers can be worked out by hand."""

import math
from itertools import product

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


def time_of(method, workers=1, seed=0, target=TABLE.target):
    return time_to_target(METHODS[method](TABLE, TABLE.space(), seed), workers, target, limit=100)


def test_the_plain_methods_cost_what_they_should():
    assert time_of("one_epoch_by_loss") == 12 + 4
    assert time_of("one_epoch_by_score", workers=5) == 3 + 4
    assert time_of("random", workers=12) == 5
    assert {time_of("random", seed=seed) for seed in range(99)} == set(range(5, 61, 5))


@pytest.mark.parametrize("method", METHODS)
def test_no_method_reaches_a_score_that_the_table_lacks(method):
    assert time_of(method, workers=2, target=1) == math.inf


def test_pruning_makes_captune_cheaper_than_the_whole_table():
    assert all(5 <= time_of("captune", seed=seed) < 60 for seed in range(5))

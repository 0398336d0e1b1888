"""The portfolio's settings, brought into a user's space."""

import random

import pytest

from search.constraints.checker import Constraints
from search.scheduler import portfolio
from search.scheduler.dispatcher import Dispatcher
from tests.helpers import space_from
from tests.search.simulated import Workers

SETTINGS = {
    "architecture": "init_inject",
    "hidden_size": 256,
    "optimizer": "adamw",
    "learning_rate": 0.006,
    "weight_decay": 0.1,
    "image_dropout": 0.3,
    "lr_scheduler": "cosine",
}
WIDE = """
parameters:
  learning_rate: {low: 1e-5, high: 1, log: true}
  lr_scheduler: cosine
  hidden_size: [64, 128, 192, 256]
  image_dropout: {low: 0, high: 0.9}
"""


@pytest.mark.parametrize(
    ("entry", "others", "value"),
    [
        ("hidden_size: [100, 600]", "", 600),  # by ratio
        ("learning_rate: {low: 1e-5, high: 1e-3, log: true}", "", 1e-3),
        ("learning_rate: {low: 1e-5, high: 1, log: true}", "lr_scheduler: [none, cosine]", 0.006),
        ("learning_rate: {low: 1e-5, high: 1, log: true}", "hidden_size: 64", 0.012),
        ("learning_rate: {low: 1e-5, high: 1, log: true}", "hidden_size: [1024, 2048]", 0.003),
        ("image_dropout: {low: 0, high: 0.5, step: 0.25}", "", 0.25),
        ("lr_scheduler: [none, step]", "", "step"),
        ("optimizer: [sgd, adam]", "", "adam"),
        ("weight_decay: [0, 1e-4, 0.1]", "optimizer: adamw", 0.1),
        ("weight_decay: [0, 1e-4, 0.1]", "optimizer: adam", 0),
    ],
)
def test_the_nearest_value_is_taken(tmp_path, entry, others, value):
    space = space_from(tmp_path, f"parameters: {{{entry}, {others}}}").parameters
    for seed in range(5):
        config = portfolio.nearest(SETTINGS, space, random.Random(seed), scales_rate=True)
        assert config.parameters[entry.partition(":")[0]] == value


def test_adams_rate_is_not_given_to_sgd(tmp_path):
    space = space_from(tmp_path, WIDE, "parameters.optimizer=sgd").parameters
    configs = (portfolio.nearest(SETTINGS, space, random.Random(seed)) for seed in range(5))
    assert len({config.parameters["learning_rate"] for config in configs}) == 5


@pytest.mark.parametrize(
    ("setting", "is_used"),
    [("trials=4", True), ("portfolio=false", False), ("sampler=random", False)],
)
def test_the_first_trials_are_the_portfolios(tmp_path, setting, is_used):
    dispatcher = Dispatcher(Constraints(space_from(tmp_path, WIDE, setting)), seed=0)
    rates = [dispatcher.assign().start.parameters["learning_rate"] for _ in range(3)]
    listed = [each["learning_rate"] for each in portfolio.shipped()["decaying"]]
    assert (rates == listed[:3]) == is_used


def test_a_space_with_no_decay_gets_the_constant_list_and_the_rest_from_the_other(tmp_path):
    sets = "parameters.lr_scheduler=none", "parameters.embeddings=[separate, tied]"
    configs = portfolio.within(space_from(tmp_path, WIDE, *sets).parameters, seed=0)
    for name, kind in {"learning_rate": "constant", "embeddings": "decaying"}.items():
        listed = [each[name] for each in portfolio.shipped()[kind]]
        assert [config.parameters[name] for config in configs] == listed


def test_a_search_leaves_a_portfolio_that_is_wrong(tmp_path):
    def curve(parameters, number):
        return number / 100 - abs(parameters["image_dropout"] - 0.85)

    space = space_from(tmp_path, WIDE, "trials=20", "finalists=none", "parameters.max_epochs=2")
    run_state = Workers(Dispatcher(Constraints(space), seed=0), curve).run()
    assert run_state.leader().start.parameters["image_dropout"] == pytest.approx(0.85, abs=0.07)


@pytest.mark.parametrize("kind", ["decaying", "constant"])
def test_each_shipped_entry_is_a_valid_configuration(tmp_path, kind):
    for settings in portfolio.shipped()[kind]:
        sets = (f"parameters.{name}={value}" for name, value in settings.items())
        assert space_from(tmp_path, "parameters: {}", *sets).only_configuration().max_epochs
    assert len(portfolio.shipped()[kind]) >= 4

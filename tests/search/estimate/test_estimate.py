"""The estimate's sums, on made-up costs. benchmarks/estimate.py sets it against a real search."""

import math
import sys
from dataclasses import replace

import pytest

from benchmarks.curve_table import CurveTable
from benchmarks.methods import replayed, time_to_target
from benchmarks.record_curves import TABLE
from benchmarks.table_space import Rows, settings
from data.store.stores import Stores
from models.architectures import configure
from search.cluster.resources import Resources
from search.constraints.checker import Constraints
from search.constraints.limits import constraints_on
from search.estimate.timing import TimingData, sample_costs
from search.estimate.total import Estimate, describe, rough
from search.scheduler.cost import Cost, CostModel
from search.scheduler.dispatcher import Dispatcher
from tests.helpers import space_from, write_space

SPACE = """
trials: 10
asha: none
finalists: {top: 2, seeds: 2}
parameters: {hidden_size: {low: 4, high: 16}, max_epochs: 4, patience: none}
"""


def made_up(folder, *sets, slots=2, **chosen):
    parameters = configure({"max_epochs": 4, "patience": "none"} | chosen)
    extra = parameters.self_critical_epochs
    cost = Cost(4 + extra, 110, 60, scoring=5, self_critical_epochs=extra, self_critical_extra=50)
    constraints = Constraints(space_from(folder, SPACE, *sets))
    return Estimate(constraints, Resources(1, 0, slots), [(parameters, cost)], timed=1)


def test_validation_workers_retrainings_and_self_critical_epochs_all_count(tmp_path):
    found = made_up(tmp_path)
    assert (found.one_training, found.search, found.retraining) == (500, 5 * 500, 2 * 500)
    assert found.total == 3500 + 30 + (4 + 2) * 5
    assert made_up(tmp_path, slots=3).retraining == 2 * 500
    assert made_up(tmp_path, self_critical_epochs=2).one_training == 500 + 2 * (150 + 10)
    grid = made_up(tmp_path, "finalists.top=all")
    assert (grid.search, grid.retraining) == (0, 13 * 500)


@pytest.mark.parametrize(
    ("budget", "words"),
    [(9999, None), (2060, "with about 4 trials"), (300, "before a usual training is complete")],
)
def test_a_time_budget_says_what_is_left_of_the_search(tmp_path, budget, words):
    told = [line for line in describe(made_up(tmp_path), budget) if "budget" in line]
    assert [words in line for line in told] == ([True] if words else [])


@pytest.mark.parametrize("promote", ["model", "quota"])
def test_the_savings_that_it_assumes_are_near_the_schedulers_own(promote):
    table = CurveTable.read(TABLE)
    space = settings(table, ["trials=16", f"asha.promote={promote}", "finalists={seeds: 1}"])
    dispatcher = Dispatcher(Constraints(replace(space, parameters=Rows(table))), seed=0)
    time_to_target(replayed(dispatcher), 2, math.inf, math.inf)
    trained = sum(record.progress for record in dispatcher.run_state)
    stages = CostModel(Constraints(space), dispatcher.run_state).stages(Cost(8, 1, 0))
    assumed = 16 * sum(share * (end - start) for start, end, share in stages)
    assert 2 / 3 < assumed / trained < 3 / 2


def test_a_configuration_counts_as_often_as_it_is_drawn(tmp_path, demo_store, monkeypatch):
    monkeypatch.setattr("models.training.timing._ENOUGH_SECONDS", 1e-9)
    rates = "{by: optimizer, adam: 0.001, sgd: {low: 0.01, high: 0.1}}"
    text = f"parameters: {{hidden_size: 8, optimizer: [adam, sgd], learning_rate: {rates}}}"
    constraints = constraints_on(space_from(tmp_path, text), stores := Stores(demo_store))
    sample, _ = sample_costs(constraints, TimingData.of(stores), most_timed=1)
    assert 1 / 3 < sum(chosen.optimizer == "adam" for chosen, _ in sample) / len(sample) < 2 / 3


def test_times_are_rounded_to_two_figures():
    shown = ["7.2 seconds", "12 minutes", "3.4 hours", "140 days"]
    assert list(map(rough, [7.16, 700, 12345, 12345678])) == shown


def test_the_command_times_what_is_allowed_and_trains_nothing(tmp_path, captune, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("models.training.timing._ENOUGH_SECONDS", 1e-9)
    sets = "architecture=transformer", "hidden_size=[6, 8]", "self_critical_epochs=1"
    flags = [write_space(tmp_path, SPACE), *(f"--set=parameters.{each}" for each in sets)]
    err = captune("run", *flags, "--estimate", "--dry-run", "--cpus-per-trial", 1).succeeded().err
    for words in ("Estimate: ", "1 trial ", "2 retrainings", "1 configuration.", "self-critical"):
        assert words in err
    captune("run", *flags, "--estimate").refused("--dry-run")
    assert [path.name for path in tmp_path.iterdir()] == ["space.yaml"]


def test_a_custom_metric_is_timed_or_said_not_to_be(tmp_path, captune, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("models.training.timing._ENOUGH_SECONDS", 1e-9)
    (tmp_path / "timed.py").write_text("def length(captions, *_): return list(map(len, captions))")
    flags = [
        write_space(tmp_path, SPACE),
        "--set=objective=timed:length",
        "--dry-run",
        "--estimate",
    ]
    assert "takes no time" not in captune("run", *flags, "--data=demo").succeeded().err
    assert "takes no time" in captune("run", *flags, "--data=flickr8k").succeeded().err


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_set_with_no_grid_is_refused_before_its_download(tmp_path, captune, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    space = write_space(tmp_path, "parameters: {architecture: [merge, attention]}")
    refusal = captune("run", space, "--data=flickr8k", "--local", *flags)
    refusal.refused("captune prepare flickr8k --grid 3")

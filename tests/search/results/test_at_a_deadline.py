"""The answer of a run whose winner had fewer seeds or fewer epochs than the space gives."""

import json
from contextlib import contextmanager

import pytest
import yaml

import captune as api
from data.store.stores import Stores
from search.constraints.data_checks import check_fit
from search.constraints.limits import constraints_on
from search.record.folder import RunFolder, open_run
from search.record.intervals import Sample, difference
from search.record.journal import EpochEnded, Key, TrialStarted
from search.record.ranking import Candidate
from search.report.boundaries import advise
from search.report.closing import print_winner
from search.report.run_view import RunView
from search.results.write import write_results
from search.scheduler.budget import Budget
from search.scheduler.coordinator import Coordinator
from search.scheduler.cost import CostModel
from search.scheduler.executor import InProcessExecutor
from search.space.loading import fit_space
from tests.helpers import make_store, read_json, space_from
from tests.search.conftest import KNOWN, TEST
from tests.search.simulated import ManualClock

SPACE = """
asha: none
finalists: auto
parameters:
  {hidden_size: [8, 12, 16], min_token_count: 1, learning_rate: 0.02, max_epochs: 6, patience: none,
   lr_scheduler: cosine}
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("deadline") / "store", **KNOWN, test=TEST)


class ScriptedRun:
    """A run under a time budget whose trainings the test chooses, and not the scheduler."""

    def __init__(self, coordinator):
        coordinator.has_deadline = True
        self.coordinator, self.executor = coordinator, InProcessExecutor(coordinator)

    def train(self, key, size, *, shortened_to=None, cut_off_at=None):
        config = self.coordinator.space.parameters.with_choices({"hidden_size": size})
        values = {"parameters": config.parameters, "choices": config.choices}
        self.coordinator.record(start := TrialStarted(**key._asdict(), seed=key.repeat, **values))
        if shortened_to:
            parameters = config.parameters | {"max_epochs": shortened_to}
            self.coordinator.record(start.model_copy(update={"parameters": parameters}))
        spec = self.coordinator.spec(key, threads=1)
        spec.stops.append(cut_off_at or 1)
        for event in self.executor.train(spec):
            self.coordinator.record(event)
            if isinstance(event, EpochEnded) and event.result.epoch == cut_off_at:
                break

    def finish(self, *candidates):
        """Write the answer, with these lists of trainings as the winner and its rivals."""
        state, clock = self.coordinator.run_state, ManualClock()
        budget = Budget(0, 600, CostModel(self.coordinator.constraints, state), clock)
        ranked = [Candidate([state[key] for key in keys]) for keys in candidates]
        write_results(self.executor, ranked, budget)
        return read_json(self.coordinator.folder.path / "summary.json")


@contextmanager
def scripted(out, store):
    space = fit_space(space_from(out.parent, SPACE), stores := Stores(store), out)
    constraints = constraints_on(space, stores, out)
    with open_run(out, constraints.space, check_fit(space, stores, out), 0) as folder:
        yield ScriptedRun(Coordinator(constraints, stores, folder, 0))


def config_of(run):
    text = (run / "best_config.yaml").read_text()
    comments = " ".join(line[2:] for line in text.splitlines() if line.startswith("#"))
    return yaml.safe_load(text)["parameters"], comments


def test_the_searchs_own_training_counts_as_a_seed_and_the_texts_say_so(
    store, tmp_path, captune, capsys
):
    with scripted(out := tmp_path / "run", store) as run:
        for key, size in (Key(1), 16), (Key(2), 8), (Key(1, 1), 16), (Key(2, 1), 8), (Key(2, 2), 8):
            run.train(key, size)
        summary = run.finish([Key(1), Key(1, 1)], [Key(2), Key(2, 1), Key(2, 2)])
    best = summary["best"]
    assert ([seed["seed"] for seed in best["seeds"]], best["confirmed"]) == ([0, 1], False)
    assert [len(entry["seeds"]) for entry in summary["finalists"]] == [2, 3]
    assert [r.key for r in RunView.of(RunFolder(out)).leader.records] == [Key(1), Key(1, 1)]
    print_winner(out)
    words = " ".join(capsys.readouterr().out.split())
    for phrase in ("it got 1 fresh seed", "One is the search's own", "no time budget ends the"):
        assert phrase in words
    assert "Retrained" not in words
    assert "finalists.seeds" not in words
    evaluated = json.loads(captune("evaluate", out, "--data", store.path, "--json").out)
    assert evaluated["loss"] == pytest.approx(best["test"]["loss"])


def test_a_winner_with_all_its_fresh_seeds_is_confirmed(store, tmp_path):
    with scripted(tmp_path / "run", store) as run:
        for key in (keys := [Key(1, repeat) for repeat in range(4)]):
            run.train(key, 8)
        summary = run.finish(keys)
    assert summary["best"]["confirmed"]
    assert summary["certainty"].startswith("The winner was retrained with 3 fresh seeds.")


def test_a_side_with_one_seed_can_take_the_noise_of_the_other():
    one, three = (Sample(by_seed=seeds, by_image=[0, 0]) for seeds in ([1.3], [0.9, 1, 1.1]))
    plain, alike = (difference(one, three, seeds_vary_alike=flag) for flag in (False, True))
    assert (plain.is_clear, alike.is_clear) == (True, False)
    assert alike.high - alike.mean == pytest.approx(4.303 * 0.1 * (1 + 1 / 3) ** 0.5, rel=1e-3)


def test_a_shortened_winner_gives_its_real_length_and_its_config_trains_it_again(
    store, tmp_path, captune
):
    with scripted(out := tmp_path / "run", store) as run:
        run.train(Key(1), 16, shortened_to=1.5)
        summary = run.finish([Key(1)])
    best, (parameters, comments) = summary["best"], config_of(out)
    assert (parameters["max_epochs"], best["planned_epochs"], best["cut_off"]) == (1.5, 6, False)
    assert "shortened from 6 to 1.5" in comments
    assert "shortened from 6 to 1.5" in summary["certainty"]
    assert not advise(RunView.of(RunFolder(out))).sentences
    assert "shortened from 6" in captune("info", out, "--trial", 1).out
    assert api.open_run(out).trials["epochs"].to_pylist() == [1.5]
    assert api.open_run(out).study().trials[0].params["max_epochs"] == 1.5
    flags = ("--seed", 0, "--threads", 1, "--out", tmp_path / "again")
    captune("train", out / "best_config.yaml", *flags).succeeded()
    assert read_json(tmp_path / "again" / "metrics.json")["test"] == best["seeds"][0]["test"]


def test_a_winner_that_was_cut_off_gives_how_far_it_got(store, tmp_path):
    with scripted(out := tmp_path / "run", store) as run:
        run.train(Key(1), 8)
        run.train(Key(2), 16, cut_off_at=1)
        summary = run.finish([Key(2)])
    best, (parameters, comments) = summary["best"], config_of(out)
    assert parameters["max_epochs"] == best["parameters"]["max_epochs"] == 1
    assert (best["planned_epochs"], best["cut_off"], summary["finalists"]) == (6, True, [])
    assert "cut off at epoch 1 of 6" in comments
    assert "does not give model/ again" in comments
    assert "already scores higher than every complete trial" in summary["certainty"]
    assert "The time was too short" in summary["shortfalls"][-1]
    assert "--time-budget 20m" in summary["shortfalls"][-1]
    assert not advise(RunView.of(RunFolder(out))).sentences

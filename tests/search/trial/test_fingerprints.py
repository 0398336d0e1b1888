"""Scores are never mixed with those of a metric or an architecture that acts otherwise."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from data.errors import InputError, MachineError
from data.store.reader import Store
from models.network import Network
from search.record.folder import OtherSearchError, RunFolder
from search.record.priors import Priors
from search.scheduler.coordinator import Coordinator
from search.trial.fingerprints import require_the_runs_metric
from tests import user_code
from tests.helpers import read_events, read_json
from tests.search.made_up import run_without_ray
from tests.user_code import tiny_store

write_module = user_code.write_module

pytestmark = pytest.mark.usefixtures("no_report")

SPACE = """
trials: 2
sampler: grid
asha: none
finalists: none
parameters: {hidden_size: [4, 6, 8], min_token_count: 1, learning_rate: 0.05, max_epochs: 1}
decoding: {max_length: 3}
"""
# No made-up caption has three words, and every one that these networks write has.
METRIC = """
import os, random, numpy
def size(captions, references, images):
    bonus = float(os.environ.get("BONUS", 0))
    real = float(os.environ.get("REAL", 0))
    return [len(c) + bonus + real * (len(c.split()) == 3) for c in captions]
"""
NET = """
import os
from models.architectures import Merge
class Net(Merge):
    def __init__(self, spec):
        super().__init__(spec)
        self.projection.bias.data.fill_(float(os.environ.get("BIAS", 1)))

    def logits(self, words, state):
        scores, state = super().logits(words, state)
        return scores * float(os.environ.get("GAIN", 1)), state
"""
BY_METRIC, WITH_NET = "objective=mine:size", "parameters.architecture=net:Net"


@pytest.fixture
def search(write_module, tmp_path):
    store = tiny_store(tmp_path / "project" / "store")
    write_module("mine", METRIC)
    write_module("net", NET)

    def search(name, *overrides, reuse=(), project="project", **options):
        folder = tmp_path / project
        data = store if project == "project" else Store(folder / "store")
        earlier = [folder / run for run in reuse]
        return run_without_ray(
            folder / name, data, *overrides, text=SPACE, reuse=earlier, **options
        )

    search.store = store
    return search


def reused(run):
    return sum(bool(event["reused_from"]) for event in read_events(run, "trial_started"))


def steering(run):
    return sum(map(len, Priors.read(run).runs.values()))


def as_format_2(run):
    """Take out of a run what format 3 has added."""
    about = read_json(run / "run.json")
    del about["id"], about["keeps_preset_weights"], about["data"]["metric_score"]
    (run / "run.json").write_text(json.dumps(about | {"format_version": 2}))
    events = map(json.loads, (run / "journal.jsonl").read_text().splitlines())
    old = ({k: v for k, v in e.items() if k not in ("captions", "probe", "check")} for e in events)
    (run / "journal.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in old))
    return run


@pytest.mark.parametrize(
    ("code", "variable"),
    [(BY_METRIC, "BONUS"), (BY_METRIC, "REAL"), (WITH_NET, "GAIN"), (WITH_NET, "BIAS")],
)
def test_a_change_that_no_file_shows_is_neither_continued_nor_reused(
    search, monkeypatch, code, variable
):
    recorded = (search("a", code) / "run.json").read_text()
    assert reused(search("b", code, reuse=["a"])) == 2
    monkeypatch.setenv(variable, "2")
    with pytest.raises(OtherSearchError, match=r"now (gives other scores|computes something else)"):
        search("a", code, "trials=3")
    assert Path("project/a/run.json").read_text() == recorded
    chained = search("c", code, "trials=1", reuse=["b", "a"])
    assert (reused(chained), steering(chained)) == (0, 2)
    monkeypatch.delenv(variable)
    assert len(read_events(search("a", code, "trials=3"), "trial_ended")) == 3


@pytest.mark.parametrize(
    ("code", "variable", "after"),
    [(BY_METRIC, "BONUS", "epoch_ended"), (WITH_NET, "GAIN", "trial_ended")],
)
def test_a_change_while_the_run_goes_on_stops_it_with_no_score_recorded(
    search, monkeypatch, code, variable, after
):
    record = Coordinator.record

    def record_and_change(coordinator, event):
        record(coordinator, event)
        if event.event == after:
            monkeypatch.setenv(variable, "2")

    monkeypatch.setattr(Coordinator, "record", record_and_change)
    with pytest.raises(MachineError, match="has changed"):
        search("a", code)
    assert len(read_events(Path("project/a"), "epoch_ended")) == 1


def test_after_an_edit_only_scores_that_come_out_the_same_are_reused(search, write_module):
    (search("a", BY_METRIC) / "summary.json").unlink()
    Path("project/a/val_captions.json").unlink()
    write_module("mine", METRIC + "# A comment.")
    assert reused(search("b", BY_METRIC, reuse=["a"])) == 2
    write_module("mine", METRIC.replace('"REAL", 0', '"REAL", 1'))
    assert reused(search("c", BY_METRIC, "trials=1", reuse=["a"])) == 0


@pytest.mark.parametrize("source", ["random", "numpy.random.default_rng()"])
def test_a_random_metric_goes_on_until_it_changes(search, write_module, monkeypatch, source):
    write_module("mine", METRIC.replace("len(c) +", f"{source}.random() +"))
    first = read_json(search("a", BY_METRIC, "trials=1") / "run.json")["data"]
    assert read_json(search("a", BY_METRIC) / "run.json")["data"] == first
    monkeypatch.setenv("BONUS", "9")
    with pytest.raises(OtherSearchError):
        search("a", BY_METRIC)


def test_a_random_network_goes_on_under_a_custom_metric(search, write_module):
    noise = "scores + 9 * scores.new(numpy.random.default_rng().normal(size=scores.shape)) + 0"
    write_module("net", "import numpy" + NET.replace("return scores", f"return {noise}"))
    search("a", BY_METRIC, WITH_NET)
    assert len(read_events(search("a", BY_METRIC, WITH_NET, "trials=3"), "trial_ended")) == 3


def test_evaluating_needs_the_metric_that_chose_the_winner(search, write_module):
    run = RunFolder(search("a", BY_METRIC, "trials=1"))
    write_module("mine", METRIC + "# A comment.")
    require_the_runs_metric(run, search.store)
    with pytest.raises(InputError, match="put the store back"):
        require_the_runs_metric(run, None)
    write_module("mine", METRIC.replace('"REAL", 0', '"REAL", 1'))
    with pytest.raises(InputError, match=r"other scores.*mine\.py was edited"):
        require_the_runs_metric(run, search.store)


def test_a_run_of_format_2_is_held_to_its_metric(search, monkeypatch):
    as_format_2(search("a", BY_METRIC))
    assert reused(search("b", BY_METRIC, reuse=["a"])) == 2
    for variable in ("BONUS", "REAL"):
        with monkeypatch.context() as patch, pytest.raises(OtherSearchError):  # noqa: PT012
            patch.setenv(variable, "1")
            search("a", BY_METRIC)


def test_a_run_of_format_2_is_held_to_its_checkpoints_losses(search, monkeypatch):
    as_format_2(search("a", WITH_NET, "trials=1"))
    monkeypatch.setenv("GAIN", "2")
    monkeypatch.setattr(sys.modules["net"].Net, "loss", Network.loss)
    with pytest.raises(OtherSearchError, match="computes something else"):
        search("a", WITH_NET)


def test_a_run_of_format_2_goes_on_overwriting_preset_weights(search, monkeypatch):
    def last_loss(run):
        return read_events(run, "epoch_ended")[-1]["result"]["val_loss"]

    as_format_2(search("old", WITH_NET, "trials=1"))
    assert reused(new := search("new", WITH_NET, reuse=["old"])) == 0
    continued = last_loss(search("old", WITH_NET))
    assert continued == last_loss(search("plain")) != last_loss(new)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_project_can_be_moved_or_copied(search, tmp_path, move):
    as_format_2(search("a", seed=1))
    before = Priors.read(search("b", "trials=1", reuse=["a"]))
    move(tmp_path / "project", tmp_path / "moved")
    assert RunFolder(Path("moved/b")).description().data.path == str(tmp_path / "moved" / "store")
    shutil.copytree("moved/a", "moved/twin")
    assert Priors.read(search("b", reuse=["a", "twin"], project="moved")) == before
    shutil.rmtree("moved/a")
    assert Priors.read(search("b", reuse=["a"], project="moved")) == before
    search("a", "trials=1", seed=2, project="moved")
    assert steering(search("b", reuse=["a"], project="moved")) == 3


def test_of_a_copy_that_went_on_only_the_rest_is_added(search, tmp_path):
    search("a", seed=1)
    search("b", "trials=1", reuse=["a"])
    shutil.copytree(tmp_path / "project", tmp_path / "copy")
    search("a", "trials=3", seed=1, project="copy")
    priors = Priors.read(search("b", "trials=1", reuse=["a", "../copy/a"]))
    assert [len(curves) for curves in priors.runs.values()] == [3]


def test_priors_that_name_a_run_by_its_old_path_do_not_take_it_twice(search):
    search("a", seed=1)
    [curves] = read_json((run := search("b", "trials=1", reuse=["a"])) / "priors.json")[
        "runs"
    ].values()
    (run / "priors.json").write_text(json.dumps({"format_version": 2, "runs": {"/gone/a": curves}}))
    assert steering(search("b", "trials=1", reuse=["a"])) == 2

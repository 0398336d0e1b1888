"""A search with no space, and the rules that fit spaces/auto.yaml."""

from dataclasses import replace

import pytest
from ruamel.yaml import YAML

from data.prepare.catalog import PUBLIC_SETS
from data.store.stores import Stores
from search.record.description import DataRecord
from search.record.folder import open_run
from search.space import fitting
from search.space.document import to_yaml
from search.space.fitting import Compute, TrainingSet, fitted_entries
from search.space.loading import default_space, fit_space, load_space
from tests.helpers import read_json, read_trials, space_from, write_space

FLICKR, COCO = map(TrainingSet.of, PUBLIC_SETS.values())
FEW = replace(FLICKR, photos=400, captions=400, words=4400, vocabulary=850)


def fitted(data, name, **compute):
    entries = fitted_entries(data, Compute(**compute), judges_captions=True)
    return next(entry for key, entry in entries.items() if key.endswith(f".{name}"))


@pytest.fixture
def with_bfloat16(monkeypatch):
    monkeypatch.setattr(fitting, "has_bfloat16", lambda device: True)


def test_a_small_set_gets_more_epochs_of_smaller_batches_and_keeps_its_rare_words():
    assert min(fitted(FEW, "max_epochs")) > max(fitted(FLICKR, "max_epochs"))
    assert max(fitted(FEW, "batch_size")) < min(fitted(FLICKR, "batch_size"))
    assert [fitted(each, "min_token_count") for each in (FEW, FLICKR, COCO)] == [1, 4, 5]
    assert not any(fitted(FEW, "self_critical_epochs"))
    assert any(fitted(FLICKR, "self_critical_epochs"))


def test_time_and_a_gpu_buy_larger_models_and_later_rungs():
    times = (1, 600, 1800, None)
    assert [max(fitted(FLICKR, "hidden_size", seconds=s)) for s in times] == [128, 192, 384, 384]
    assert [fitted(FLICKR, "min_epochs", seconds=s) for s in times] == [0.5, 0.5, 1, 2]
    assert max(fitted(FLICKR, "hidden_size", seconds=600, gpus=0.5)) == 384
    assert [fitted(COCO, "min_epochs", seconds=s) for s in (1200, None)] == [1 / 16, 1 / 4]


def test_self_critical_epochs_are_one_to_two_times_the_others_or_none():
    assert fitted(FLICKR, "max_epochs")[1] == 7
    tried = [max(fitted(FLICKR, "self_critical_epochs", seconds=s)) for s in (900, 1800, None)]
    assert tried[0] == 0
    assert 7 <= tried[1] < tried[2] == 14


def test_bfloat16_is_only_for_this_machines_cpu_and_large_products(with_bfloat16, monkeypatch):
    assert fitted(FLICKR, "precision") == "bfloat16"
    for compute in ({"is_here": False}, {"gpus": 1}, {"seconds": 60}):
        assert fitted(FLICKR, "precision", **compute) == "float32"
    monkeypatch.setattr(fitting, "has_bfloat16", lambda device: False)
    assert fitted(FLICKR, "precision") == "float32"


def test_attention_is_tried_just_where_there_is_a_grid(demo_store, grid_store):
    stores = {"plain": demo_store, "grid": grid_store}
    space = load_space(default_space(), data={n: str(store.path) for n, store in stores.items()})
    corners = fit_space(space, Stores(stores)).parameters.corners()
    drawn = {(each.parameters["architecture"], each.parameters["features"]) for each in corners}
    assert {("attention", "grid"), ("merge", "plain"), ("merge", "grid")} <= drawn
    assert ("attention", "plain") not in drawn


@pytest.mark.parametrize("data", ["demo", "coco2014"])
def test_a_dry_run_prints_a_file_that_gives_the_same_search(tmp_path, captune, data):
    flags = ("--dry-run", "--time-budget", "20m", "--local")
    printed = captune("run", "--data", data, *flags).succeeded().out
    assert captune("run", write_space(tmp_path, printed), *flags).succeeded().out == printed
    plain = YAML().load(printed)
    assert (plain["trials"], plain["data"]) == ("auto", data)
    assert (plain["parameters"]["hidden_size"] == "auto") == (data == "coco2014")


def test_a_set_outranks_the_fitting(demo_store):
    sets = ["parameters.max_epochs=0.5", "parameters.hidden_size=[8, 16]", "asha=none"]
    space = fit_space(load_space(default_space(), sets), Stores(demo_store))
    assert space.parameters.choices_and_bounds("max_epochs") == [0.5]
    assert "batch_size" in space.start_with[0].keys() - {"hidden_size", "max_epochs"}
    assert "hidden_size" not in space.start_with[0]
    start = load_space(default_space(), ["start_with={hidden_size: 128}"])
    assert fit_space(start, Stores(demo_store)).start_with == ({"hidden_size": 128},)


def test_a_continued_run_keeps_the_space_that_it_began_with(tmp_path, demo_store):
    stores, run = Stores(demo_store), tmp_path / "run"

    def start(space, compute):
        space = fit_space(space, stores, run, compute)
        with open_run(run, space, DataRecord.of(stores), seed=0):
            return space.to_plain() | {"trials": None}

    auto = load_space(default_space())
    first = start(auto, Compute(seconds=1))
    assert first["parameters"] != fit_space(auto, stores).to_plain()["parameters"]
    as_a_clusters_job = space_from(tmp_path, to_yaml(first | {"trials": "auto"}))
    assert start(as_a_clusters_job, Compute(60)) == first
    assert start(auto, Compute()) == start(auto, Compute(seconds=3600, gpus=1)) == first


def test_a_search_needs_data_and_no_space(tmp_path, search_here):
    search_here(cwd=tmp_path).refused("--data STORE")
    short = ["--set", "parameters.max_epochs=0.5", "--set", "finalists=none", "--trials", "1"]
    search_here("--data", "demo", *short, cwd=tmp_path).succeeded()
    [trial] = read_trials(run := tmp_path / "runs" / "auto-demo")
    assert (trial["state"], trial["architecture"]) == ("complete", "init_inject")
    assert read_json(run / "run.json")["space"]["parameters"]["hidden_size"] == [128, 192, 256]


@pytest.mark.parametrize(
    ("entry", "lengths"),
    [
        ("{low: 1, high: 3}", [1, 2, 3]), ("{low: 1, high: 2, step: 0.5}", [1, 1.5, 2]),
        ("{low: 0.5, high: 2.5, step: 1}", [0.5, 1.5, 2.5]), ("[0.25, 2.0]", [0.25, 2]),
    ],
)  # fmt: skip
def test_a_length_is_an_int_just_where_it_is_whole(tmp_path, entry, lengths):
    space = space_from(tmp_path, f"parameters: {{max_epochs: {entry}}}")
    assert repr([each.parameters["max_epochs"] for each in space.parameters.grid()]) == str(lengths)

"""What earlier versions wrote must open whole, and continue. Never regenerate these fixtures."""

import shutil

import pytest

import captune as api
from data.store import Store
from tests.helpers import ROOT, read_events, read_json, read_trials, run_search

VERSIONS = sorted((ROOT / "tests" / "formats").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def old(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "old")


def test_the_store_and_the_model_open(old):
    (store := Store(old / "store")).verify()
    captions = api.load_model(old / "model").caption_features(store.features[store.rows("test")])
    assert captions == [entry["caption"] for entry in read_json(old / "test_captions.json")]


def test_the_unfinished_run_continues_from_its_last_epochs(old, captune):
    captune("report", old / "run").succeeded()
    before, ended = read_events(old / "run", "epoch_ended"), read_events(old / "run", "trial_ended")
    assert "unfinished" in {row["state"] for row in read_trials(old / "run")}
    run_search("space.yaml", "--data", "store", "--out", "run", cwd=old).succeeded()
    epochs = read_events(old / "run", "epoch_ended")
    assert (epochs[: len(before)], read_events(old / "run", "trial_ended")[: len(ended)]) == (
        before,
        ended,
    )
    assert len({(e["trial"], e["repeat"], e["result"]["epoch"]) for e in epochs}) == len(epochs)
    assert read_json(old / "run" / "summary.json")["best"]["confirmed"]

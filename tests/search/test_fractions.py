"""A whole search whose rungs and lengths are parts of an epoch."""

import csv
from unittest import mock

import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from search.record.folder import RunFolder, read_state
from search.space.identity import identity
from tests.helpers import make_store, read_json
from tests.search.conftest import KNOWN, TEST
from tests.search.made_up import run_without_ray

SPACE = """
trials: 4
asha: {min_epochs: 0.3, reduction_factor: 3, promote: quota}
finalists: none
parameters:
  hidden_size: 8
  min_token_count: 1
  batch_size: 2
  learning_rate: [1e-4, 1e-3, 1e-2, 3e-2]
  output_dropout: 0.1
  lr_scheduler: cosine
  max_epochs: 1.1
  self_critical_epochs: 0.2
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fractions")
    store = make_store(folder / "store", **KNOWN, test=TEST)
    with mock.patch("search.driver.write_report"):
        return RunFolder(run_without_ray(folder / "run", store, text=SPACE))


def test_the_files_give_the_fractions(run):
    winner = read_state(run).leader()
    assert repr([epoch.epoch for epoch in winner.epochs]) == "[0.3, 0.9, 1, 1.1, 1.3]"
    with (run.path / "trials.csv").open() as file:
        assert {"0.3", "1.3"} <= {row["epochs"] for row in csv.DictReader(file)}
    [events] = (run.tensorboard / winner.key.file_name).iterdir()
    steps = {event.step for event in EventFileLoader(str(events)).Load()}
    assert steps == {0, 300, 900, 1000, 1100, 1300}


def test_the_best_config_trains_the_very_same_weights(run, captune, tmp_path):
    data, config = run.path.parent / "store", run.path / "best_config.yaml"
    captune("train", config, "--data", data, "--threads", 1, "--out", tmp_path / "t").succeeded()
    weights = [folder / "model" / "weights.safetensors" for folder in (run.path, tmp_path / "t")]
    assert weights[0].read_bytes() == weights[1].read_bytes()
    kept = read_json(run.path / "summary.json")["best"]["kept_epoch"]
    metrics = read_json(tmp_path / "t" / "metrics.json")
    assert (metrics["kept_epoch"], metrics["epochs"]) == (kept, 1.3)


def test_a_whole_number_has_one_identity():
    lengths = [identity({"architecture": "merge", "max_epochs": n}) for n in (2, 2.0, 2.5)]
    assert lengths[0] == lengths[1] != lengths[2]
    assert "('max_epochs', 2)" in lengths[1]

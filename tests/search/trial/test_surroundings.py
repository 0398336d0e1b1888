"""A trial keeps to the data and the code that its run began with, and is not blamed for them."""

import shutil
import sys
from dataclasses import replace

import pytest

from data.errors import MachineError
from data.store.stores import Stores
from search.constraints.checker import Constraints
from search.record.description import DataRecord
from search.record.folder import open_run
from search.scheduler.coordinator import Coordinator
from search.trial.unchanged import open_same_store
from search.trial.worker import Storage, run_trial
from tests.helpers import make_store, space_from
from tests.search.conftest import KNOWN, TEST

SPACE = "finalists: none\nparameters: {hidden_size: 8, min_token_count: 1, max_epochs: 2}"
CUSTOM = """
from pathlib import Path
from models.architectures.recurrent import Merge
class Net(Merge):
    def fill_weights(self, tokens):
        Path("vectors.txt").read_text()
"""


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "custom_net.py").write_text(CUSTOM)
    (tmp_path / "vectors.txt").touch()
    open_same_store.cache_clear()
    yield make_store(tmp_path / "store", **KNOWN, test=TEST)
    sys.modules.pop("custom_net", None)


@pytest.fixture
def spec(store, tmp_path):
    space = space_from(tmp_path, SPACE, "parameters.architecture=custom_net:Net")
    with open_run(tmp_path / "run", space, DataRecord.of(Stores(store)), seed=0) as folder:
        coordinator = Coordinator(Constraints(space), Stores(store), folder, seed=0)
        yield coordinator.spec(coordinator.assign().key, threads=1)


@pytest.fixture
def events(spec):
    return run_trial(spec, Storage())


def prepare_again(store):
    make_store(store.path, **KNOWN, test=TEST[:2])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (prepare_again, "other data"),
        (lambda store: store.path.rename("away"), "does not exist"),
        (
            lambda store: (store.path.parent / "custom_net.py").write_text(CUSTOM + "#"),
            "custom_net.py was edited",
        ),
        (lambda store: (store.path.parent / "vectors.txt").unlink(), "vectors.txt"),
    ],
)
def test_a_change_before_a_trial_stops_the_run_and_fails_no_trial(store, events, change, words):
    change(store)
    with pytest.raises(MachineError, match=words):
        next(events)


@pytest.mark.parametrize("change", [prepare_again, lambda store: shutil.rmtree(store.path)])
def test_an_open_store_keeps_its_data(store, events, change):
    next(events)
    change(store)
    assert list(events)[-1].state == "complete"
    store.verify()
    assert store.captions("test") == TEST


def test_writing_into_a_store_is_noticed_but_touching_it_is_harmless(store, events):
    (features := store.path / "features.arrow").touch()
    next(events)
    with features.open("r+b") as file:
        file.seek(features.stat().st_size // 2)
        file.write(bytes(64))
    with pytest.raises(MachineError, match=r"features\.arrow"):
        next(events)


def test_a_change_that_no_hash_sees_shows_in_the_checkpoints_loss(spec, monkeypatch):
    next(run_trial(replace(spec, stops=[1]), Storage()))
    network = sys.modules["custom_net"].Net
    look = network.look
    monkeypatch.setattr(network, "look", lambda self, features: look(self, features.flip(0) ** 2))
    with pytest.raises(MachineError, match=r"custom_net\.py.*--out"):
        next(run_trial(spec, Storage()))

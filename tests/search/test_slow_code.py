"""Checks of a user's slow metric or architecture take a small share of the time."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from data.store.reader import Store
from models import throttle
from models.metrics.custom import gives_score, made_up_captions, mean_score
from search.record.folder import OtherSearchError
from search.trial import fingerprints
from tests import user_code
from tests.helpers import read_events
from tests.search.made_up import run_without_ray
from tests.user_code import tiny_store

write_module = user_code.write_module

pytestmark = pytest.mark.usefixtures("no_report")

SPACE = """
sampler: grid
asha: none
finalists: none
parameters: {hidden_size: [4, 6, 8], min_token_count: 1, max_epochs: 2}
decoding: {max_length: 3}
"""
# Each call takes a minute of the clock in the fixture `mine`.
CODE = """
import os, numpy
from models.architectures import Merge
minutes = checks = 0

def size(captions, references, images):
    global minutes, checks
    minutes, checks = minutes + 1, checks + (captions[0] == "a dog naps here")
    noise = numpy.random.default_rng(minutes).normal(0, float(os.environ.get("NOISE", 0)), 4)
    return [len(c) + float(os.environ.get("BONUS", 0)) for c in captions] + noise

class Net(Merge):
    def fill_weights(self, tokens):
        global minutes
        minutes += 1
"""


@pytest.fixture
def mine(write_module, monkeypatch):
    write_module("mine", CODE)
    module = importlib.import_module("mine")
    clock = SimpleNamespace(monotonic=lambda: 60.0 * module.minutes)
    monkeypatch.setattr(throttle, "time", clock)
    monkeypatch.setattr(fingerprints, "time", clock)
    return module


@pytest.fixture
def store(tmp_path):
    return tiny_store(tmp_path / "store")


def test_a_slow_metric_is_checked_seldom_and_still_refused_once_changed(mine, store, monkeypatch):
    def search():
        return run_without_ray(Path("run"), Store(store.path), "objective=mine:size", text=SPACE)

    assert len(read_events(search(), "epoch_ended")) == 6
    assert mine.checks == 2  # The driver's and the worker's first.
    monkeypatch.setenv("BONUS", "1")
    before = mine.minutes
    with pytest.raises(OtherSearchError, match="other scores"):
        search()
    assert mine.minutes - before == 5


def test_a_slow_metric_is_checked_again_after_twenty_times_its_time(mine, store, monkeypatch):
    recorded = mean_score("mine:size", captions := made_up_captions(store), store)
    monkeypatch.setenv("BONUS", "1")
    assert gives_score("mine:size", captions, store, recorded)
    mine.minutes += 20
    assert not gives_score("mine:size", captions, store, recorded)


def test_one_more_call_shows_the_noise_of_a_random_metric(mine, store, monkeypatch):
    monkeypatch.setenv("NOISE", "3")
    recorded = mean_score("mine:size", captions := made_up_captions(store), store)
    mine.minutes = 100
    assert gives_score("mine:size", captions, store, recorded)
    assert mine.minutes == 102


def test_slow_weights_are_filled_once_more_for_the_probe_and_not_in_each_trial(mine, store):
    run = run_without_ray(Path("run"), store, "parameters.architecture=mine:Net", text=SPACE)
    assert sum(bool(event["probe"]) for event in read_events(run, "epoch_ended")) == 1
    assert mine.minutes <= 6  # Three trials, the probe, and the winner's scoring with its check.

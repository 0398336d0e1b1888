"""The contract of an executor: with one slot, Ray's and the in-process one do the same."""

import json
import signal
import sys
from contextlib import contextmanager
from unittest import mock

from models.device.hardware import usable_cores
from search.cluster.executor import RayExecutor
from search.cluster.resources import RunOptions
from search.cluster.target import Joined
from tests.helpers import read_json, run_search, write_space

# It has pauses, promotions, a failure, decoding options and a retraining.
SPACE = """
trials: 5
startup_trials: 2
finalists: {top: 1, seeds: 1}
start_with: [{learning_rate: 1e12}, {learning_rate: 1}, {learning_rate: 0.001}]
parameters:
  hidden_size: [8, 16]
  optimizer: sgd
  learning_rate: [0.001, 0.1, 1, 1e12]
  output_dropout: 0.1
  batch_size: 200
  max_epochs: 3
decoding: {beam_width: [1, 2]}
"""
OF_THE_MOMENT = {"time", "seconds", "training_seconds", "validation_seconds", "latency_ms"}
OF_THE_MOMENT |= {"metric_seconds", "worker", "check"}


def events_of(run):
    def timeless(entry):
        return {key: value for key, value in entry.items() if key not in OF_THE_MOMENT}

    lines = (run / "journal.jsonl").read_text().splitlines()
    return [json.loads(line, object_hook=timeless) for line in lines]


def test_both_executors_write_the_same_events_and_the_same_model(tmp_path, search_here):
    # Trials that take every core leave Ray one slot.
    flags = write_space(tmp_path, SPACE), "--local", "--cpus-per-trial", usable_cores(), "--out"
    ray, here = tmp_path / "ray", tmp_path / "here"
    assert "1 trial at a time" in run_search(*flags, ray, cwd=tmp_path).succeeded().err
    assert "this process alone" in search_here(*flags, here, cwd=tmp_path).succeeded().err

    assert (events := events_of(ray)) == events_of(here)
    assert len({event["event"] for event in events}) == 5
    assert {event.get("cause") for event in events} == {None, "diverged"}
    assert read_json(ray / "summary.json")["best"] == read_json(here / "summary.json")["best"]
    weights = [(run / "model" / "weights.safetensors").read_bytes() for run in (ray, here)]
    assert weights[0] == weights[1]


def test_sigterm_is_ours_while_the_file_server_starts_and_stops(monkeypatch):
    @contextmanager
    def session(*_):
        signal.signal(signal.SIGTERM, lambda *_: None)  # as Ray's start does
        yield None, None

    @contextmanager
    def serving(*_):
        signal.raise_signal(signal.SIGTERM)
        yield
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("search.cluster.executor.demand_of", mock.Mock())
    monkeypatch.setattr("search.cluster.executor.session", session)
    monkeypatch.setitem(sys.modules, "search.cluster.transport", mock.Mock(serving=serving))
    before, noted = signal.getsignal(signal.SIGTERM), []
    with RayExecutor(mock.Mock(), Joined("unused"), RunOptions()).started(noted.append):
        pass
    assert noted == [signal.SIGTERM] * 2
    assert signal.getsignal(signal.SIGTERM) == before

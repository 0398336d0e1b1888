"""A worker's rungs, checkpoints and deadline inside an epoch, none of which change the weights."""

from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import pytest
import torch

from data.store.stores import Stores
from models.training.checkpoint import read_best_weights, saved_epochs
from models.training.epochs import RunningEpoch
from search.constraints.checker import Constraints
from search.record.description import DataRecord
from search.record.folder import open_run
from search.record.journal import EpochEnded, TrialTimed
from search.scheduler.coordinator import Coordinator
from search.trial.pace import Pace
from search.trial.worker import Storage, load_trainer, run_trial
from tests.helpers import make_store, space_from
from tests.search.conftest import TEST

# An epoch has 10 steps.
SPACE = """
asha: none
finalists: none
parameters:
  {hidden_size: 8, min_token_count: 1, batch_size: 2, max_epochs: 1.5, output_dropout: 0.2,
   lr_scheduler: cosine, learning_rate: 0.02}
"""
STEP_SECONDS = 4
TIMED = TrialTimed(trial=1, training_seconds=40, validation_seconds=8, seconds=0)


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    train = [["a dog runs"], ["a cat naps"], ["two birds"], ["a dog naps on a mat"]] * 5
    return make_store(tmp_path_factory.mktemp("parts") / "s", train=train, val=TEST, test=TEST)


@pytest.fixture(scope="module")
def undisturbed(store, tmp_path_factory):
    """The spec of a training, and the weights that it ends with."""
    folder = tmp_path_factory.mktemp("undisturbed")
    space, stores = space_from(folder, SPACE), Stores(store)
    with open_run(folder / "run", space, DataRecord.of(stores), seed=0) as run:
        coordinator = Coordinator(Constraints(space), stores, run, seed=0)
        spec = coordinator.spec(coordinator.assign().key, threads=1)
    assert validations(run_trial(spec, Storage())) == [1, 1.5]
    return spec, read_best_weights(spec.checkpoint, spec.owner)[0]


@pytest.fixture
def spec(undisturbed, tmp_path):
    """The same training anew. It must end with the same weights."""
    spec, weights = undisturbed
    yield (spec := replace(spec, checkpoint=tmp_path / "checkpoint"))
    kept, _ = read_best_weights(spec.checkpoint, spec.owner)
    torch.testing.assert_close(kept, weights, rtol=0, atol=0)


@pytest.fixture
def clock(monkeypatch):
    """The worker's time, which passes only in steps. At `killed_at` the worker dies."""
    clock, update = SimpleNamespace(now=0, killed_at=None), RunningEpoch._update
    clock.time = clock.perf_counter = lambda: clock.now

    def slow_update(epoch):
        clock.now += STEP_SECONDS
        if clock.now == clock.killed_at:
            raise Killed
        update(epoch)

    monkeypatch.setattr("search.trial.pace.time", clock)
    monkeypatch.setattr(RunningEpoch, "_update", slow_update)
    return clock


def validations(events):
    return [event.result.epoch for event in events if isinstance(event, EpochEnded)]


def test_a_trial_is_validated_and_can_be_exported_at_each_rung(spec, store):
    # The first two rungs fall on one step, and the fourth on the epoch's last.
    spec, reported = replace(spec, stops=[0.01, 0.02, 0.25, 0.95, 1, 1.2]), []
    while not (reported and reported[-1].last):
        progress = reported[-1].result.epoch if reported else 0
        reported.append(next(run_trial(replace(spec, progress=progress), Storage())))
        assert saved_epochs(spec.checkpoint, spec.owner) == reported[-1].result.epoch
        if (result := reported[-1].result).is_best:
            assert load_trainer(spec, store, Storage()).validation.loss() == result.val_loss
    assert validations(reported) == [*spec.stops, 1.5]
    assert [report.result.epoch for report in reported if not report.result.interim] == [1, 1.5]


def test_a_rung_that_was_saved_but_never_journalled_is_reported_again(spec):
    next(run_trial(spec := replace(spec, stops=[0.5]), Storage()))
    assert validations(run_trial(spec, Storage())) == [0.5, 1, 1.5]


def test_a_kill_inside_an_epoch_loses_only_the_last_seconds(spec, clock):
    clock.killed_at = 10 * STEP_SECONDS
    with pytest.raises(Killed):
        next(run_trial(spec, Storage()))
    assert saved_epochs(spec.checkpoint, spec.owner) == 0
    assert validations(run_trial(spec, Storage())) == [1, 1.5]
    assert clock.now == (15 + 2) * STEP_SECONDS  # It was saved after 4 steps, and after 8.


def test_slow_saves_are_spaced_out(clock):
    with (pace := Pace(None)).saving():
        clock.now += 3
    clock.now += 99
    assert not pace.should_pause()
    clock.now += 1
    assert pace.should_pause()


def test_a_trial_reports_where_it_stands_by_its_deadline(spec, store, clock):
    report = next(run_trial(replace(spec, deadline=30, timed=TIMED), Storage()))
    assert (report.result.epoch, report.at_deadline, report.last) == (0.5, True, False)
    assert clock.now + TIMED.validation_seconds <= 30
    assert load_trainer(spec, store, Storage()).validation.loss() == report.result.val_loss
    assert validations(run_trial(replace(spec, progress=0.5), Storage())) == [1, 1.5]
    assert clock.now == 15 * STEP_SECONDS


@pytest.mark.parametrize(("deadline", "expected"), [(0, [0.1, 1, 1.5]), (48, [1, 1.5])])
def test_only_one_report_is_at_the_deadline(spec, clock, deadline, expected):
    clock.now = 8  # So the first deadline has passed, and the second is the epoch's end.
    timed = TIMED.model_copy(update={"validation_seconds": 0})
    *reports, end = run_trial(replace(spec, deadline=deadline, timed=timed), Storage())
    assert (validations(reports), end.state) == (expected, "complete")
    assert [report for report in reports if report.at_deadline] == reports[:1]


def test_only_a_training_that_nothing_is_known_of_is_timed(spec):
    spec = replace(spec, deadline=1e12, stops=[0.5])
    timed, report = islice(run_trial(spec, Storage()), 2)
    assert isinstance(timed, TrialTimed)
    assert (report.result.epoch, report.at_deadline) == (0.5, False)
    later = [event.event for event in run_trial(replace(spec, progress=0.5), Storage())]
    assert later == ["epoch_ended", "epoch_ended", "trial_ended"]

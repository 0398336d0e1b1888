"""A run ends with a model, though `asha.disk_gb` has deleted all the checkpoints that it may."""

import pytest

import captune as api
from search.record.folder import RunFolder
from search.record.journal import EpochEnded, TrialEnded
from search.report.run_view import RunView
from search.scheduler.coordinator import Coordinator
from search.scheduler.executor import InProcessExecutor
from tests.helpers import make_store, read_json
from tests.search import made_up
from tests.search.conftest import KNOWN, TEST

SPACE = """
sampler: grid
objective: loss
finalists: none
asha: {disk_gb: 1e-9, promote: quota, min_epochs: 1, reduction_factor: 3}
parameters: {learning_rate: [0.001, 0.01, 0.1], hidden_size: 8, min_token_count: 1, max_epochs: 3}
"""

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def search(tmp_path, monkeypatch):
    """Search, with each promoted trial failing. `then` is called with the executor when one has."""

    def run(then):
        def train(executor, spec):
            for event in real(executor, spec):
                if isinstance(event, EpochEnded) and event.result.epoch > 1:
                    then(executor)
                    event = TrialEnded(trial=event.trial, state="failed", cause="diverged")
                yield event

        real = InProcessExecutor.train
        monkeypatch.setattr(InProcessExecutor, "train", train)
        store = make_store(tmp_path / "store", **KNOWN, test=TEST)
        return made_up.run_without_ray(tmp_path / "run", store, text=SPACE, budget=1000)

    return run


def use_up_the_time(executor):
    executor._clock.time += 10_000


def test_with_no_weights_left_the_next_best_is_trained_again_past_the_budget(search):
    run = api.open_run(search(use_up_the_time))
    trials = run.trials.to_pylist()
    assert [trial["state"] for trial in trials].count("failed") == 1
    best = min((trial for trial in trials if trial["score"]), key=lambda trial: trial["score"])
    assert run.best["trial"] == best["trial"]
    assert run.model().caption_features([[0.5] * 8])


def test_with_no_time_left_the_best_trial_that_has_weights_is_delivered(search, monkeypatch):
    def lose_the_second(executor):
        use_up_the_time(executor)
        run = executor.coordinator
        ranking.extend(record.number for record in run.run_state.ranking())
        run.folder.delete_checkpoints([run.run_state.ranking()[1].key])

    ranking = []
    monkeypatch.setattr(Coordinator, "_keep_to_disk_limit", lambda _: None)
    out = search(lose_the_second)
    summary = read_json(out / "summary.json")
    assert summary["best"]["trial"] == RunView.of(RunFolder(out)).leader.trial == ranking[2]
    assert f"trial {ranking[1]} scored higher" in summary["certainty"]
    assert api.open_run(out).model()

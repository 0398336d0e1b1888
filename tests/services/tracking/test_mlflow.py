import shutil
import socket

import pytest
from mlflow import MlflowClient

from search.record.journal import GuideMeasured, TrialEnded, TrialPaused, TrialPromoted
from search.tracking.sender import cause_of
from tests.helpers import read_json
from tests.search.events import complete
from tests.services.tracking.searches import CAPTION, MadeUpSearch, started

RUNNING, PAUSED = ("RUNNING", "running"), ("KILLED", "pruned")
COMPLETE, STOPPED = ("FINISHED", "complete"), ("KILLED", "unfinished")


def test_a_trial_is_one_run_across_its_pauses_and_commands(search, mlflow, tmp_path):
    sender = search.sender("mlflow")
    search.add(started(1, cell="gru"), search.epoch(1, 1, 0.25))
    sender.send_news()
    assert mlflow.states() == {"run": RUNNING, "trial-0001": RUNNING}
    search.add(TrialPaused(trial=1))
    sender.send_news()
    assert mlflow.states() == {"run": RUNNING, "trial-0001": PAUSED}
    search.add(TrialPromoted(trial=1, until_epoch=4), search.epoch(1, 2))
    sender.send_news()
    assert mlflow.states()["trial-0001"] == RUNNING

    # The command and its sender are killed, and the folder is moved.
    search.path = shutil.move(search.path, tmp_path / "moved")
    (sender := search.sender("mlflow")).send_news()
    assert mlflow.states() == {"run": RUNNING, "trial-0001": STOPPED}
    # Its checkpoint was lost too, so it repeats two epochs.
    search.add(started(1, cell="gru"), *(search.epoch(1, n) for n in (1, 2, 3)), complete(1, 0.75))
    sender.send_rest()

    assert mlflow.states() == {"run": STOPPED, "trial-0001": COMPLETE}
    assert mlflow.curve("trial-0001", "val/greedy_cider") == [(1, 0.25), (2, 0.5), (3, 0.5)]
    parent, trial = (mlflow.runs()[name] for name in ("run", "trial-0001"))
    assert trial.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert trial.data.params == {"cell": "gru", "max_epochs": "4", "seed": "0"}
    assert trial.data.metrics["score"] == 0.75
    image, (reference, *_) = search.store.image_names("val")[0], search.store.captions("val")[0]
    captions = read_json(mlflow.file("trial-0001", "captions.json", tmp_path))
    assert captions["data"] == [[epoch, image, CAPTION, reference] for epoch in (1, 2, 3)]


def test_a_new_search_in_the_same_folder_is_another_one(search, mlflow):
    for _ in range(2):
        search.add(started(1), search.epoch(1, 1))
        search.sender("mlflow").send_rest()
        shutil.rmtree(search.path)
        search = MadeUpSearch(search.path, search.store)
    assert sorted(run.info.run_name for run in mlflow.all_runs()) == 2 * ["run"] + 2 * [
        "trial-0001"
    ]


def test_parts_of_an_epoch_and_a_shortened_schedule(search, mlflow):
    sender = search.sender("mlflow", steps_per_epoch=1000)
    search.add(started(1, max_epochs=10))
    sender.send_news()
    run_id = mlflow.runs()["trial-0001"].info.run_id
    search.add(started(1, max_epochs=0.7), search.epoch(1, 0.07))
    sender.send_rest()
    search.add(search.epoch(1, 0.7))
    search.sender("mlflow", steps_per_epoch=1).send_rest()  # now with no time budget
    assert mlflow.curve("trial-0001") == [(70, 0.07), (700, 0.7)]
    trial = mlflow.runs()["trial-0001"]
    assert (trial.info.run_id, trial.data.params["max_epochs"]) == (run_id, "0.7")


def test_a_pretrained_model_has_a_guide_or_a_score_at_epoch_0(search, mlflow):
    times = {"training_seconds": 1, "seconds": 1, "threads": 1}
    guide = GuideMeasured(trial=2, epoch=0.25, loss=3, train_loss=4, **times)
    search.add(started(1, max_epochs=0), search.epoch(1, 0, 0.25), complete(1, 0.25))
    search.add(started(2), guide, search.epoch(2, 0.25), search.epoch(2, 1))
    search.sender("mlflow", steps_per_epoch=1000).send_rest()
    assert mlflow.curve("trial-0001", "val/greedy_cider") == [(0, 0.25)]
    assert mlflow.curve("trial-0001", "loss/train") == []
    assert mlflow.curve("trial-0002", "loss/guide") == [(250, 3)]
    assert mlflow.curve("trial-0002", "loss/val") == [(250, 2), (1000, 2)]
    assert mlflow.curve("trial-0002", "loss/train") == [(250, 4), (1000, 1)]


def test_a_server_that_is_ahead_of_the_journal_is_put_right(search, mlflow):
    sender = search.sender("mlflow")
    search.add(started(1), search.epoch(1, 1), search.epoch(1, 2))
    search.add(started(2, cell="gru"), search.epoch(2, 1, 0.1), started(3))
    sender.send_news()
    search.cut_to(2)
    sender = search.sender("mlflow")
    search.add(search.epoch(1, 2), search.epoch(1, 3), complete(1, 0.5))
    search.add(started(2, cell="rnn"), search.epoch(2, 1, 0.9), TrialPaused(trial=2))
    sender.send_rest()
    assert mlflow.curve("trial-0001") == [(1, 1), (2, 2), (3, 3)]
    assert mlflow.runs()["trial-0002"].data.params["cell"] == "rnn"
    assert mlflow.curve("trial-0002", "val/greedy_cider") == [(1, 0.9)]
    assert mlflow.states()["trial-0003"] == STOPPED


def test_what_exceeds_mlflows_limits_arrives(search, mlflow, monkeypatch):
    monkeypatch.setattr("search.tracking.mlflow._RUNS_PER_PAGE", 2)
    choices = {f"option_{n}": n for n in range(120)} | {"prompt": "x" * 7000}
    search.add(started(1, **choices), *(search.epoch(1, n) for n in range(1, 211)))
    search.add(started(2), TrialEnded(trial=2, state="failed", reason="y " * 9000))
    search.sender("mlflow").send_rest()
    runs = mlflow.runs()
    assert len(runs["trial-0001"].data.params) == len(choices) + 2
    assert len(mlflow.curve("trial-0001")) == 210
    assert mlflow.states()["trial-0002"] == ("FAILED", "failed")

    searches = []
    monkeypatch.setattr("search.tracking.mlflow.MlflowService._find", searches.append)
    search.sender("mlflow").send_rest()
    assert not searches  # Each was on one of the pages.
    assert {n: r.info for n, r in mlflow.runs().items()} == {n: r.info for n, r in runs.items()}


@pytest.mark.parametrize("call", ["create_run", "log_batch", "log_dict"])
def test_an_answer_that_is_lost_adds_no_duplicate(search, mlflow, monkeypatch, call):
    real, calls = getattr(MlflowClient, call), []

    def loses_its_first_answers(*arguments, **keywords):
        calls.append(real(*arguments, **keywords))
        if len(calls) <= 2:
            raise ConnectionError
        return calls[-1]

    monkeypatch.setattr(MlflowClient, call, loses_its_first_answers)
    search.add(started(1), search.epoch(1, 1), complete(1, 0.75))
    (sender := search.sender("mlflow")).catch_up()
    assert sender.error
    sender.send_rest()
    assert mlflow.states() == {"run": STOPPED, "trial-0001": COMPLETE}
    assert mlflow.curve("trial-0001") == [(1, 1)]
    assert mlflow.curve("trial-0001", "score") == [(1, 0.75)]


def test_paths_and_hosts_stay_private(search, mlflow, tmp_path):
    reason = f"No file {tmp_path}/secret/words.txt on {socket.gethostname()}"
    search.add(started(1, vectors=f"{tmp_path}/secret/glove.txt"))
    search.add(TrialEnded(trial=1, state="failed", cause="error", reason=reason))
    search.sender("mlflow").send_rest("failed")
    trial = mlflow.runs()["trial-0001"]
    assert trial.data.params["vectors"].startswith("glove.txt@path:")
    assert trial.data.tags["reason"] == "No file words.txt on ..."
    assert mlflow.states()["run"] == ("FAILED", "failed")


def test_the_address_that_is_shown_has_no_password(search, mlflow, mlflow_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.replace("//", "//me:secret@"))
    (sender := search.sender("mlflow")).send_news()
    about = mlflow.runs()["run"].info
    assert (
        sender.place == f"{mlflow_server}/#/experiments/{about.experiment_id}/runs/{about.run_id}"
    )


def test_a_server_that_is_down_is_named_as_such(search, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:secret@127.0.0.1:9")
    assert not (sender := search.sender("mlflow")).finish("unfinished")
    assert cause_of(sender.error).endswith("Connection refused")

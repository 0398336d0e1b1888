import html
import json
import shutil
import socket
import sys

import pytest
import wandb

from search.record.journal import TrialPaused, TrialPromoted
from tests.search.events import complete, failed
from tests.services.tracking.readers import offline_runs
from tests.services.tracking.searches import CAPTION, started
from tests.services.tracking.wandb_server import WandbServer


@pytest.fixture(autouse=True)
def _own_session():
    """W&B reads the environment once in a session."""
    wandb.teardown()
    yield
    wandb.teardown()


@pytest.fixture
def server(monkeypatch):
    with WandbServer() as server:
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_BASE_URL", server.address)
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        yield server
        wandb.teardown()
        server.shutdown()


def test_offline_a_trial_is_one_folder_with_its_whole_curve(search, tmp_path):
    sender = search.sender("wandb")
    search.add(started(1, cell="gru"), search.epoch(1, 0.25), TrialPaused(trial=1))
    search.add(started(2), failed(2), started(3), search.epoch(3, 1))
    sender.send_news()
    paused = offline_runs(tmp_path)["trial-0001"]
    assert (paused.exit_code, paused.summary["state"]) == (0, "pruned")
    sender.send_rest()
    before = offline_runs(tmp_path)

    search.path = shutil.move(search.path, tmp_path / "moved")
    sender = search.sender("wandb")
    search.add(TrialPromoted(trial=1, until_epoch=1), search.epoch(1, 1), complete(1, 0.75))
    sender.send_rest()
    runs = offline_runs(tmp_path)
    trial = runs["trial-0001"]
    assert trial.about.run_id == paused.about.run_id
    assert [row["epoch"] for row in trial.history] == [0.25, 1]
    assert trial.config.items() >= {"cell": "gru", "max_epochs": 4, "seed": 0}.items()
    assert (trial.summary["state"], trial.summary["score"]) == ("complete", 0.75)
    captions = trial.folder / "files" / trial.history[0]["captions.path"]
    assert html.escape(CAPTION) in captions.read_text(encoding="utf-8")
    exit_codes = {"moved": 255, "trial-0001": 0, "trial-0002": 1, "trial-0003": 255}
    assert {name: run.exit_code for name, run in runs.items()} == exit_codes
    assert runs["trial-0003"].folder == before["trial-0003"].folder
    assert {run.about.run_group for run in runs.values()} == {paused.about.run_group}


def test_online_a_run_resumes_at_the_servers_step(search, server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "mine")
    sender = search.sender("wandb")
    search.add(started(1, cell="gru"), search.epoch(1, 0.5), TrialPaused(trial=1))
    sender.send_news()
    assert server.state("trial-0001") == (0, "pruned")
    search.add(TrialPromoted(trial=1, until_epoch=4), search.epoch(1, 1))
    sender.send_news()
    sender.send_rest()
    assert server.state("trial-0001") == (255, "unfinished")

    shutil.rmtree(tmp_path / "wandb")  # as on a new machine
    sender = search.sender("wandb")
    search.add(search.epoch(1, 2), complete(1, 0.75))
    sender.send_rest()
    assert server.state("trial-0001") == (0, "complete")
    assert [row["epoch"] for row in server.history("trial-0001")] == [0.5, 1, 2]
    assert [run["project"] for run in server.runs.values()] == ["mine", "mine"]
    assert json.loads(server.runs[server.id_of("trial-0001")]["config"])["cell"] == {"value": "gru"}
    sent = b"\n".join(server.requests).decode()
    for private in (socket.gethostname(), str(tmp_path), sys.executable, "pytest"):
        assert private not in sent


def test_online_it_catches_up_after_an_outage(search, server, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "0.2")
    sender = search.sender("wandb")
    sender.send_news()
    server.is_down = True
    search.add(started(1), search.epoch(1, 1), complete(1, 0.75))
    sender.catch_up()
    assert sender.error
    server.is_down = False
    wandb.setup().settings.init_timeout = 90
    sender.send_rest()
    assert server.state("trial-0001") == (0, "complete")
    assert len(server.history("trial-0001")) == 1

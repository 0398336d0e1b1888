"""`--track` as users give it, with the senders in processes of their own."""

import re
import shutil
import signal
import socket
import sys
import time
from contextlib import nullcontext
from functools import partial
from importlib.machinery import PathFinder
from types import SimpleNamespace

import psutil
import pytest
import wandb

from data.store.stores import Stores
from search.api.arguments import checked
from search.api.search import run
from search.cluster.resources import RunOptions
from search.record.folder import RunFolder
from search.remote import follow
from search.remote.job import JobState
from search.signals import Interrupted
from tests.helpers import PATIENCE_SECONDS, WITHOUT_RAY, read_json, space_from, write_space
from tests.search.made_up import run_without_ray
from tests.services.tracking.readers import offline_runs
from tests.services.tracking.searches import SPACE, sender_of

NAMES = {"run", "trial-0001", "trial-0002"}


def senders():
    children = (each.as_dict(["pid", "cmdline"], []) for each in psutil.Process().children())
    return [c["pid"] for c in children if "search.tracking.sender" in "".join(c["cmdline"] or [])]


def wait_for_senders():
    """On a busy machine, they go on in the background."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while senders():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_both_services_get_a_search_beside_the_users_own_runs(mlflow, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    own_in_mlflow = mlflow.client.create_run("0")
    for name, value in (WITHOUT_RAY | {"MLFLOW_RUN_ID": own_in_mlflow.info.run_id}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("WANDB_RUN_ID", "own")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    (tmp_path / "own").mkdir()
    no_probes = dict.fromkeys(("x_disable_stats", "x_disable_meta", "x_disable_machine_info"), True)
    with wandb.init(dir=tmp_path / "own", settings=no_probes) as own:
        space = write_space(tmp_path, SPACE)
        found = checked(run)(space, data=store.path, out="run", track=["mlflow", "wandb", "mlflow"])
        wait_for_senders()
        assert wandb.run is own
        own.log({"mine": 1})
    wandb.teardown()
    [own] = offline_runs(tmp_path / "own").values()
    assert [row["mine"] for row in own.history] == [1]
    assert mlflow.client.get_run(own_in_mlflow.info.run_id).info == own_in_mlflow.info

    names, best = {*NAMES, f"trial-{found.best['trial']:04}-retraining-1"}, found.best
    assert mlflow.states() == dict.fromkeys(names, ("FINISHED", "complete"))
    assert mlflow.curve("trial-0001") == [(1, 1), (2, 2)]
    in_wandb = offline_runs(tmp_path)
    assert {name: each.exit_code for name, each in in_wandb.items()} == dict.fromkeys(names, 0)
    for scores in (mlflow.runs()["run"].data.metrics, in_wandb["run"].summary):
        assert scores["winner/test_cider"] == best["test"]["cider"]["mean"]
    for name in ("report.html", "best_config.yaml"):
        content = (found.path / name).read_bytes()
        assert mlflow.file("run", name, tmp_path).read_bytes() == content
        assert (in_wandb["run"].folder / "files" / name).read_bytes() == content
        assert name in in_wandb["run"].saved_files

    sent = [(each.data, each.info.user_id) for each in mlflow.all_runs()]
    sent += [each.records for each in in_wandb.values()]
    for private in (socket.gethostname(), str(tmp_path), sys.executable, "sweep", "mlflow.source"):
        assert not re.search(rf"{re.escape(private)}\b", str(sent))
    files = {file.name for each in in_wandb.values() for file in each.folder.glob("files/*")}
    assert files == {"media", "report.html", "report.md", "best_config.yaml", "summary.json"}


def test_a_server_that_hangs_is_not_waited_for_and_catches_up_later(
    search_here, mlflow, store, tmp_path, monkeypatch
):
    command = (write_space(tmp_path, SPACE), "--data", store.path, "--out", "run")
    command += ("--track", "mlflow", "--set", "finalists=none")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
            patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
            patch.setattr("search.tracking.trackers._SECONDS_AFTER_A_SEARCH", 0)
            printed = search_here(*command, cwd=tmp_path).succeeded().err
        assert "MLflow may not have all of the run yet" in printed
        assert read_json(tmp_path / "run" / "summary.json")["trials"]["complete"] == 2
        assert len(senders()) == 1
        with silent.accept()[0]:
            search_here(*command, cwd=tmp_path).succeeded()
            wait_for_senders()
    assert mlflow.states() == dict.fromkeys(NAMES, ("FINISHED", "complete"))
    before = mlflow.everything()
    sender_of(tmp_path / "run", store, "mlflow").send_rest("complete")
    assert mlflow.everything() == before


def test_a_search_on_a_cluster_is_sent_from_the_machine_that_follows_it(
    mlflow, store, no_report, monkeypatch, tmp_path
):
    on_the_head = run_without_ray(tmp_path / "head", store, "finalists=none", text=SPACE)
    (here := tmp_path / "run").mkdir()
    shutil.copy(on_the_head / "run.json", here)
    so_far = (on_the_head / "journal.jsonl").read_bytes().splitlines(keepends=True)[:-2]
    (here / "journal.jsonl").write_bytes(b"".join(so_far))

    def attach(state):
        job = SimpleNamespace(
            state=state,
            fetch_journal=lambda: shutil.copy(on_the_head / "journal.jsonl", here),
            fetch_all=lambda _: shutil.copytree(on_the_head, here, dirs_exist_ok=True),
            output=list,
        )
        monkeypatch.setattr(follow, "RemoteJob", lambda *_: job)
        search = space_from(tmp_path, SPACE), Stores(store), RunFolder(here)
        head, options = SimpleNamespace(host="head"), RunOptions(track=["mlflow"])
        try:
            return follow.run_on_cluster(head, *search, options, mirror=None)
        finally:
            wait_for_senders()

    def detach():
        raise Interrupted(signal.SIGINT)

    monkeypatch.setattr(follow, "connected_to", nullcontext)
    monkeypatch.setattr(follow, "_start_or_find", lambda *_: None)
    monkeypatch.setattr(follow, "write_report", lambda _: (here / "report.html").write_text("ours"))
    with pytest.raises(Interrupted, match="Detached"):
        attach(detach)
    statuses = {name: status for name, (status, _) in mlflow.states().items()}
    assert statuses == {"run": "RUNNING", "trial-0001": "FINISHED", "trial-0002": "RUNNING"}
    assert attach(lambda: JobState("SUCCEEDED")) == 0
    assert mlflow.states() == dict.fromkeys(NAMES, ("FINISHED", "complete"))
    assert mlflow.curve("trial-0002") == [(1, 1), (2, 2)]
    assert mlflow.file("run", "report.html", tmp_path).read_text() == "ours"


@pytest.mark.parametrize("service", ["mlflow", "wandb"])
def test_without_its_extra_nothing_is_begun(service, search_here, tmp_path, monkeypatch):
    (tmp_path / service).mkdir()  # W&B's own folder must not pass for its package.
    monkeypatch.setattr(
        "data.errors.find_spec", partial(PathFinder.find_spec, path=[str(tmp_path)])
    )
    refused = search_here("--data", "demo", "--out", "run", "--track", service, cwd=tmp_path)
    refused.refused(f"pip install '.[{service}]'")
    assert not (tmp_path / "run").exists()

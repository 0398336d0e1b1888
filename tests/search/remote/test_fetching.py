"""Copying a run back from a head, which here is a folder on this machine."""

import shutil
import subprocess

import pytest

from search.record.folder import RunFolder, read_summary
from search.remote.cluster_file import Head
from search.remote.job import RemoteJob
from search.remote.ssh import SshConnection
from tests.conftest import REAL_PATH
from tests.helpers import make_store
from tests.search.conftest import KNOWN, TEST
from tests.search.made_up import run_without_ray

SPACE = "finalists: none\nparameters: {hidden_size: 8, min_token_count: 1, max_epochs: 1}"


class LocalHead(SshConnection):
    def run(self, script):
        return subprocess.check_output(script, shell=True, cwd=self._folder, text=True)

    def _remote(self, path):
        return f"{self._folder}/{path}"


@pytest.mark.skipif(not shutil.which("rsync", path=REAL_PATH), reason="needs rsync")
def test_only_the_runs_own_files_are_replaced(tmp_path, monkeypatch, no_report):
    for program in ("rsync", "ls"):
        (tmp_path / program).symlink_to(shutil.which(program, path=REAL_PATH))
    monkeypatch.setenv("PATH", str(tmp_path))
    store = make_store(tmp_path / "store", **KNOWN, test=TEST)
    here = RunFolder(run_without_ray(tmp_path / "run", store, text=SPACE))
    head = Head(cluster="lab", in_cloud=False, host="127.0.0.1", user="me")
    job = RemoteJob(LocalHead(head, tmp_path), here)
    mine = ("checkpoints/mine.safetensors", "model/README.md", "best_config.yaml")
    for name in mine:
        (here.path / name).write_text("as it was sent")
    there = shutil.copytree(here.path, tmp_path / job.record.folder / "run")
    run_without_ray(there, store, "finalists={top: 1, seeds: 1}", text=SPACE)
    for name in ("trial-0001.safetensors", "mine.safetensors"):
        (there / "checkpoints" / name).unlink()
    for name in mine:
        (here.path / name).write_text("mine")
    job.fetch_all()
    assert read_summary(here).best.confirmed
    for name in ("model/weights.safetensors", "best_config.yaml", "finalists.csv"):
        assert (here.path / name).read_bytes() == (there / name).read_bytes()
    assert {(here.path / n).read_text() for n in (*mine[:2], "best_config.kept.yaml")} == {"mine"}
    checkpoints = {file.name for file in here.checkpoints.iterdir()}
    assert checkpoints == {"mine.safetensors", "trial-0001-retraining-1.safetensors"}

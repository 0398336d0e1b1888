import gc
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from safetensors.torch import save_file

from data.prepare.catalog import open_data
from data.prepare.demo import write_demo_store
from models.device.hardware import use_threads
from search.cli import main
from tests.helpers import ROOT, WITHOUT_RAY, Finished

os.environ["HF_HUB_OFFLINE"] = "1"  # No test may fetch the default encoder.
gc.set_threshold(100_000)  # With torch loaded, frequent collections are slow.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

REAL_PATH = os.environ["PATH"]
SAMPLES = ROOT / "tests" / "formats"
VERSIONS = sorted(SAMPLES.iterdir())


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """A cache of the tests' own, no GPU, and no Java unless a test asks for it."""
    programs = tmp_path_factory.mktemp("bin")
    for name in ("bash", "sh", "cat", "sleep", "uname", "git"):
        if found := shutil.which(name):
            (programs / name).symlink_to(found)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CAPTUNE_MIRROR", "http://127.0.0.1:9")  # No test may try a public address.
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.delenv("CAPTUNE_EXECUTOR", raising=False)  # It would take Ray out of Ray's tests.
        patch.setenv("RAY_TMPDIR", str(programs))  # So a developer's own cluster is not found.
        patch.setenv("RAY_worker_niceness", "0")  # Niced, trials would starve beside another suite.
        patch.setenv("RAY_prestart_worker_first_driver", "0")  # Start only workers that are used.
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("PATH", str(programs))
        yield


@pytest.fixture(autouse=True)
def _as_in_a_worker():
    """These settings last for the process, so otherwise they would depend on the tests' order."""
    use_threads(1)


@pytest.fixture
def terminal_signals():
    """Ctrl-C and hangups as at a terminal. Tests started by `&` or nohup inherit them ignored."""
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}
    inherited = {number: signal.signal(number, handler) for number, handler in usual.items()}
    yield
    for number, handler in inherited.items():
        signal.signal(number, handler)


@pytest.fixture
def java(monkeypatch):
    if not shutil.which("java", path=REAL_PATH):
        pytest.skip("needs Java")
    monkeypatch.setenv("PATH", REAL_PATH)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CAPTUNE_TEST_DATA"):
        pytest.skip("needs real data: set CAPTUNE_TEST_DATA")
    return Path(os.environ["CAPTUNE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def demo_store():
    return open_data("demo")


@pytest.fixture(scope="session")
def grid_store(tmp_path_factory):
    return write_demo_store(tmp_path_factory.mktemp("demo") / "grid", grid=2)


@pytest.fixture
def captune(capsys):
    """Run a command in this process. A search needs `search_here`, or on Ray a `Command`."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as leaving:
            status = leaving.code
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture
def no_report(monkeypatch):
    """Searches in this process write no report, whose charts are most of a tiny run's time."""
    monkeypatch.setattr("search.driver.write_report", lambda folder: [])


@pytest.fixture
def search_here(captune, no_report):
    """Like `run_search`, but in this process, with no Ray and no report."""

    def run(*arguments, cwd):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(cwd)
            patch.setattr(sys, "path", list(sys.path))
            for name, value in WITHOUT_RAY.items():
                patch.setenv(name, value)
            return captune("run", *arguments)

    return run


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The flags for a small timm encoder with local, random weights."""
    import timm

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("encoder") / "tiny.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), weights)
    return "--encoder", "test_resnet", "--weights", weights


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def old(request, tmp_path):
    """A copy of each sample of what an earlier version wrote."""
    return shutil.copytree(request.param, tmp_path / "old")


@pytest.fixture(params=[v for v in VERSIONS if v.name < "version-3"], ids=lambda path: path.name)
def before_3(request, tmp_path):
    """Like `old`, but only formats 1 and 2, which had other defaults and no model cards."""
    return shutil.copytree(request.param, tmp_path / "old")


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Work in a copy of the first release's sample, whose run `own` has a custom class."""
    monkeypatch.chdir(folder := shutil.copytree(SAMPLES / "version-1-released", tmp_path / "old"))
    return folder

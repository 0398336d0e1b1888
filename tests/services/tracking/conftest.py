import os
import socket
import urllib.request
from contextlib import suppress

import pytest

from tests.helpers import ROOT, Command, make_store
from tests.search.conftest import KNOWN, TEST
from tests.services.tracking.searches import MadeUpSearch

# These are read on import. Neither library may report to its makers, or find a developer's server.
for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
    del os.environ[name]
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_ERROR_REPORTING="false")


@pytest.fixture(autouse=True)
def _on_loopback_alone(tmp_path, monkeypatch):
    """W&B is offline, with its files in the test's folder, and senders are under the guard."""
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "guard"))
    monkeypatch.setenv("OUTSIDE_REQUESTS", str(outside := tmp_path / "outside"))
    yield
    assert not outside.exists(), outside.read_text()


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    """The address of a real `mlflow server`, over SQLite."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"http://127.0.0.1:{port}"

    def is_up():
        with suppress(OSError), urllib.request.urlopen(f"{address}/health"):
            return True

    flags = ("--host", "127.0.0.1", "--port", port, "--workers", 1)
    with Command(
        *("-m", "mlflow", "server", "--backend-store-uri", "sqlite:///mlflow.db", *flags),
        cwd=tmp_path_factory.mktemp("mlflow"),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    ) as server:
        server.wait_until(is_up)
        yield address


@pytest.fixture
def mlflow(mlflow_server, tmp_path, monkeypatch):
    """A reader of the experiment that the environment names, which is new for each test."""
    from tests.services.tracking.readers import MlflowReader

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    return MlflowReader(mlflow_server, tmp_path.name)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("tracked") / "store", **KNOWN, test=TEST)


@pytest.fixture
def search(tmp_path, store):
    return MadeUpSearch(tmp_path / "run", store)

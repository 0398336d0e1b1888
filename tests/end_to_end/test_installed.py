"""The wheel, run from another folder, on a terminal, with each shipped space."""

import os
import pty
import re
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.helpers import ROOT, Command, read_json

SPACES = sorted(path.relative_to(ROOT) for path in (ROOT / "spaces").rglob("*.yaml"))
TINY = [
    "--set", "parameters.hidden_size=16", "--set", "parameters.max_epochs=1", "--data", "demo",
    "--set", "finalists.seeds=1",
]  # fmt: skip


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def test_each_shipped_space_runs_on_the_demo_set_from_the_wheel(installed, tmp_path):
    runs = [["run", str(space), "--trials", "1", *TINY] for space in SPACES]
    program = (
        f"import search.cli, captune; print(search.__file__, captune.__file__); "
        f"raise SystemExit(max(map(search.cli.main, {runs})))"
    )
    with Command("-c", program, cwd=tmp_path, PYTHONPATH=str(installed)) as command:
        origins = command.finish().succeeded().out.splitlines()[0].split()
    assert all(origin.startswith(str(installed)) for origin in origins)
    for space in SPACES:
        summary = read_json(tmp_path / "runs" / f"{space.stem}-demo" / "summary.json")
        assert summary["best"]["confirmed"]


def test_a_terminal_gets_a_live_table(tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "search.run", "spaces/demo.yaml", "--trials", "2", *TINY]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "130"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode())
    assert re.search(r"trial +state +epochs +score", text)
    assert re.search(r"1 +running +0/1", text)
    assert re.search(r"2 of 2 trials started, 2 ended \|.* best cider .* left", text)

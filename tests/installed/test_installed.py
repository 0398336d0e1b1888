"""The wheel, run from another folder, on a terminal, with each shipped space.

The example study uses Ray, as does the live table, which is drawn while a worker trains.
"""

import os
import pty
import re
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from data.prepare.demo import write_demo_store
from tests.helpers import ROOT, WITHOUT_RAY, Command, read_json, read_trials, start_search
from tests.tiny_models import tiny_model, tiny_store

SPACES = sorted(path.relative_to(ROOT) for path in (ROOT / "spaces").rglob("*.yaml"))
SPACES.remove(PRETRAINED := Path("spaces/pretrained.yaml"))  # It needs another kind of store.
TINY = [
    "--set", "parameters.hidden_size=16", "--set", "parameters.max_epochs=1", "--data", "demo",
    "--set", "finalists.seeds=1",
]  # fmt: skip


def shrinking(space):
    is_self_critical = "self_critical_epochs" in (ROOT / space).read_text()
    fewer = ["--set", "parameters.self_critical_epochs=1"] if is_self_critical else []
    return ["--trials", "1", *TINY, *fewer]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def test_each_shipped_space_runs_on_the_demo_set_from_the_wheel(installed, tmp_path):
    grid = write_demo_store(tmp_path / "grid" / "demo", grid=2).path
    runs = [["run", str(space), *shrinking(space), "--data", str(grid)] for space in SPACES]
    tiny = tiny_store(tmp_path / "tiny", tiny_model(tmp_path / "model", "idefics3")).path
    runs.append(["run", str(PRETRAINED), "--data", str(tiny), "--trials", "1"])
    program = (
        f"import search.cli, captune; print(search.__file__, captune.__file__); "
        f"raise SystemExit(max(map(search.cli.main, {runs})))"
    )
    with Command("-c", program, cwd=tmp_path, PYTHONPATH=str(installed), **WITHOUT_RAY) as command:
        origins = command.finish(commands=len(runs)).succeeded().out.splitlines()[0].split()
    assert all(origin.startswith(str(installed)) for origin in origins)
    for space in SPACES:
        summary = read_json(tmp_path / "runs" / f"{space.stem}-demo" / "summary.json")
        assert summary["best"]["confirmed"]
    assert read_trials(tmp_path / "runs" / "pretrained-tiny")[0]["state"] == "complete"


def test_a_terminal_gets_a_live_table(tmp_path):
    screen, terminal = pty.openpty()
    arguments = ("spaces/demo.yaml", "--trials", "2", *TINY)
    environment = {"TERM": "xterm", "COLUMNS": "130"}
    with start_search(*arguments, cwd=tmp_path, stderr=terminal, **environment) as command:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
        command.finish().succeeded()
    os.close(screen)
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode())
    assert re.search(r"trial +state +epochs +score", text)
    assert re.search(r"1 +running +0/1", text)
    assert re.search(r"2 of 2 trials started, 2 ended \|.* best cider .* left", text)


def test_the_example_study_runs_from_the_wheel(installed, tmp_path):
    shutil.copy(ROOT / "examples" / "study.py", tmp_path)
    (tmp_path / "data.py").write_text("raise SystemExit('the wrong module was imported')")
    with Command("study.py", cwd=tmp_path, PYTHONPATH=str(installed)) as command:
        printed = command.finish().succeeded().out
    assert "CIDEr on reworded" in printed
    assert r"\begin{tabular}" in printed
    trials = read_trials(run := tmp_path / "runs" / "gating")
    assert {row["architecture"] for row in trials} == {"study:Gated", "merge", "par_inject"}
    for row in trials:
        assert bool(row["sharpness"]) == (row["architecture"] == "study:Gated")
        assert int(row["parameter_count"]) <= 20_000
    assert read_json(run / "summary.json")["best"]["test"]["study:word_overlap"]["sd"] is not None
    assert "sharpness" in (run / "report.md").read_text()


def test_a_users_type_checker_sees_the_annotations(installed, tmp_path):
    shutil.copy(ROOT / "examples" / "study.py", tmp_path)
    (tmp_path / "wrong.py").write_text(
        "import captune\n"
        "captune.prepare('captions.csv', max_imges=3)\n"
        "captune.run('space.yaml').model().caption('photo.jpg') + 1\n"
        "captune.evaluate('run', 'store')['cider']['median']\n"
        "captune.train('config.yaml', out='out', seed='one')\n"
    )
    # Reading these libraries' own annotations would take a minute.
    heavy = ("torch", "optuna", "timm", "transformers", "matplotlib", "ray", "numpy", "rich")
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = true\n[mypy-{','.join(f'{name}.*' for name in heavy)}]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    with Command("-m", "mypy", ".", cwd=tmp_path, PYTHONPATH=str(installed)) as command:
        found = command.finish().out
    assert set(re.findall(r"^(\S+): error", found, re.M)) == {f"wrong.py:{n}" for n in range(2, 6)}

"""The commands delete only what they wrote, and leave a whole result or the earlier one."""

import os
import shutil
from pathlib import Path

import pytest

import captune as api
from data.io.ownership import RECORD
from search.api import train as training
from search.results import write as results
from tests.conftest import SAMPLES
from tests.helpers import make_store, read_json, write_space
from tests.search.conftest import KNOWN, TEST

SPACE = "finalists: none\nparameters: {hidden_size: 8, min_token_count: 1, max_epochs: 1}"
TRAIN = ("train", "space.yaml", "--data", "store", "--threads", 1, "--out")
RUN = ("space.yaml", "--data", "store", "--local", "--out")
IN_A_MODEL = ("model/README.md", "model/encoder.py", "model/.git/HEAD")
IN_A_RUN = (
    *IN_A_MODEL,
    *("checkpoints/.gitignore", "checkpoints/trial-0001-best.safetensors", "charts/mine.pdf"),
    *("tensorboard/trial-0001/notes.txt", "tensorboard/other/events.out.tfevents.1.0.captune"),
    "test_captions_by_id.json",
)


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_store(tmp_path / "store", **KNOWN, test=TEST)
    write_space(tmp_path, SPACE)


@pytest.fixture
def search(search_here):
    return lambda *words: search_here(*RUN, *words, cwd=Path.cwd())


def plant(folder, names, text="{}"):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def snapshot(folder):
    return {
        str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")
    }


def fail(*_, **__):
    raise OSError("No space left on device")


@pytest.mark.parametrize(
    "names",
    [
        ("model/model.json", "model/model.h5"),
        ("metrics.json", "val_captions.json"),
        ("manifest.json", "features.arrow"),
        ("run.json", ".lock"),
        (".lock",),
    ],
)
def test_another_tools_folder_is_refused_untouched(captune, search, names):
    plant("out", names)
    before = snapshot("out")
    captune(*TRAIN, "out").refused("--out")
    captune("prepare", "demo", "--out", "out").refused("--out")
    search("out").refused("--out")
    assert snapshot("out") == before


@pytest.mark.parametrize("has_record", [True, False])
def test_a_training_is_replaced_whole_or_not_at_all(captune, monkeypatch, has_record):
    captune(*TRAIN, "first").succeeded()
    Path("first").rename("out")
    if not has_record:
        Path("out", RECORD).unlink()
    plant("out", IN_A_MODEL)
    before = snapshot("out")
    with monkeypatch.context() as patch:
        patch.setattr(training, "write_json", fail)
        assert captune(*TRAIN, "out", "--seed", 1).status == 1
    assert snapshot("out") == before
    captune(*TRAIN, "out", "--seed", 2).succeeded()
    assert snapshot("out").keys() == {*before, RECORD}
    assert [read_json(Path("out", n))["seed"] for n in ("metrics.json", "model/model.json")] == [
        2,
        2,
    ]


def test_a_repeated_run_leaves_the_users_files_and_keeps_an_edited_config(search):
    search("out").succeeded()
    events = list(Path("out/tensorboard").rglob("events.*"))
    plant("out", [*IN_A_RUN, "best_config.yaml"], "mine")
    again = search("out", "--set", "finalists={top: 1, seeds: 1}").succeeded()
    assert "kept as best_config.kept.yaml" in again.err
    for name in (*IN_A_RUN, "best_config.kept.yaml"):
        assert Path("out", name).read_text() == "mine"
    assert "parameters" in Path("out/best_config.yaml").read_text()
    assert events
    assert not any(file.exists() for file in events)


def test_a_runs_answer_is_replaced_whole_or_not_at_all(search, monkeypatch):
    search("out").succeeded()
    names = read_json(Path("out", RECORD))["outputs"]["winner"]
    before = snapshot("out")
    monkeypatch.setattr(results.Summary, "write", fail)
    assert search("out", "--set", "finalists={top: 1, seeds: 1}").status == 1
    assert {"summary.json", "model/weights.safetensors", "test_captions.json"} <= names.keys()
    assert all(Path("out", name).read_bytes() == before[name] for name in names)


def test_a_file_in_a_runs_way_is_refused_first_but_never_loses_the_search(
    search, captune, monkeypatch
):
    def measure_after_a_file_came(*arguments):
        plant("out", ["summary.json", "model"], "mine")
        return measure(*arguments)

    measure = results.measure
    monkeypatch.setattr(results, "measure", measure_after_a_file_came)
    search("out").succeeded()
    assert {Path("out", name).read_text() for name in ("summary.kept.json", "model.kept")} == {
        "mine"
    }
    assert api.open_run("out").model()
    plant("out", ["report.md"], "mine")
    search("out").refused("report.md")
    captune("report", "out").refused("report.md")
    assert Path("out/report.md").read_text() == "mine"


@pytest.mark.parametrize("sample", ["version-1-released", "version-2"])
def test_folders_from_before_the_record_are_replaced_by_their_descriptions(
    captune, search_here, sample
):
    old = shutil.copytree(SAMPLES / sample, Path("old").absolute())
    plant(old / "finished", IN_A_RUN[:-1], "mine")
    plant(old / "store", ["mine.arrow"], "mine")
    search_here(*RUN, "finished", cwd=old).succeeded()
    captune("prepare", "demo", "--out", old / "store").succeeded()
    assert {(old / "finished" / name).read_text() for name in IN_A_RUN[:-1]} == {"mine"}
    assert not list(old.rglob("*.kept*"))
    listed = read_json(old / "store/manifest.json")["files"]
    assert snapshot(old / "store").keys() == {*listed, "manifest.json", RECORD, "mine.arrow"}


def test_a_comparison_shares_a_folder_but_takes_no_name_from_it(captune, runs):
    command = ("compare", runs / "plain", runs / "grid", "--out", "paper")
    plant("paper", ["compare.md", "paper.tex"], "mine")
    captune(*command).refused("compare.md")
    Path("paper/compare.md").unlink()
    captune(*command).succeeded()
    captune(*command).succeeded()
    written = {"compare.md", "compare.tex", "compare.json", RECORD}
    assert snapshot("paper").keys() == {*written, "paper.tex"}


@pytest.mark.parametrize("address", ["gs://bucket/run", "me@host:runs"])
def test_an_address_is_refused_as_an_output_and_as_an_input(captune, address):
    before = snapshot(".")
    outputs = (TRAIN, ("run", *RUN), ("prepare", "demo", "--out"), ("compare", "a", "b", "--out"))
    inputs = (("prepare",), ("info",), ("report",), ("caption",), (*TRAIN, "out", "--data"))
    for command in (*outputs, *inputs, ("run", *RUN, "out", "--reuse")):
        captune(*command, address).refused(address, "is an address")
    for function in (api.prepare, api.run, api.train):
        with pytest.raises(api.InputError, match="is an address"):
            function("space.yaml", out=Path(address))
    assert snapshot(".") == before


def test_only_a_search_writes_to_s3(captune):
    export = "export", "model", "--format", "onnx", "--out"
    for command in (TRAIN, ("prepare", "demo", "--out"), ("compare", "a", "b", "--out"), export):
        captune(*command, "s3://bucket/out").refused("s3://bucket/out", "Only a search's --out")


@pytest.mark.parametrize(
    "address",
    [
        *("s3://KEYID:hush@bucket/run", "s3://KEYID:hush/MORE@bucket/run"),
        *("s3://bucket/run?secret_key=hush", "s3a://KEYID:hush/MORE@bucket/run"),
    ],
)
def test_keys_in_an_address_are_refused_and_not_repeated(captune, address):
    commands = [(*TRAIN, address), ("caption", address), ("report", address)]
    commands += [("run", *RUN, address), ("run", *RUN, "out", "--reuse", address)]
    commands += [("run", "space.yaml", "--data", each) for each in (address, f"a={address}")]
    if address.startswith("s3:"):  # Though --data overrides it, run.json would have it.
        commands += [("run", *RUN, "out", "--set", f"data={address}")]
    for command in commands:
        (result := captune(*command)).refused("address")
        assert not any(part in result.err for part in ("KEYID", "hush", "MORE"))
    assert not Path("out").exists()


def test_a_folder_that_ray_deletes_with_its_job_is_refused(captune, monkeypatch):
    upload = shutil.copytree(".", Path.cwd() / "working_dir_files" / "_ray_pkg_1")
    monkeypatch.chdir(upload)
    outputs = (TRAIN, ("run", *RUN), ("prepare", "demo", "--out"), ("compare", "a", "b", "--out"))
    for command in outputs:
        captune(*command, "out").refused("Ray", "absolute path")
    assert not Path("out").exists()


def test_a_path_that_is_not_utf_8_is_refused_before_any_work(captune):
    before = snapshot(".")
    for command in (TRAIN, ("run", *RUN), ("prepare", "demo", "--out")):
        captune(*command, os.fsdecode(b"caf\xe9/out")).refused("UTF-8", "--out")
    assert snapshot(".") == before

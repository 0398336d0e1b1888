"""What earlier versions wrote must open whole. Never edit these samples."""

import json
import shutil

import pytest

import captune as api
from data.store.reader import Store
from tests.conftest import SAMPLES
from tests.helpers import captions_of, read_json


def test_the_store_and_the_model_open(old):
    (store := Store(old / "store")).verify()
    rows = store.rows("test")
    given = store.grid.patches[rows] if store.grid else store.features[rows]
    assert api.load_model(old / "model").caption_features(given) == captions_of(old)


def test_reading_a_sample_changes_none_of_its_files(old, captune):
    def files():
        paths = (path for path in old.rglob("*") if path.is_file())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

    before = files()
    Store(old / "store").verify()
    api.load_model(old / "model")
    runs = [description.parent for description in old.glob("*/run.json")]
    assert all(api.open_run(run).trials.num_rows for run in runs)
    for folder in (old / "store", *runs):
        captune("info", folder).succeeded()
    assert files() == before


@pytest.mark.parametrize("version", [2, 3])
def test_a_finished_run_with_a_grid_opens_whole(captune, tmp_path, version):
    old = shutil.copytree(SAMPLES / f"version-{version}", tmp_path / "old")
    captune("report", run := old / "finished").succeeded()
    assert "Self-critical epochs" in (run / "report.md").read_text()
    figures = captune("evaluate", run, "--data", old / "store", "--json").succeeded().out
    assert json.loads(figures)["cider"] == pytest.approx(api.open_run(run).best["test"]["cider"])
    assert len(api.open_run(run).study().trials) == 6


def test_version_3_keeps_its_ids_its_baselines_and_its_training(captune, search_here, tmp_path):
    old = shutil.copytree(SAMPLES / "version-3", tmp_path / "old")
    run, store = old / "finished", old / "store"
    written = json.loads(captune("caption", run, "--data", store).succeeded().out)
    by_id = read_json(run / "test_captions_by_id.json")
    assert [(e["image_id"], e["caption"]) for e in written] == [
        (e["image_id"], e["caption"]) for e in by_id
    ]
    assert api.compare(run, old / "training")["photos"] == {"test": 9, "val": 9}
    journal, before = (run / "journal.jsonl").read_text(), read_json(run / "summary.json")
    search_here("space.yaml", "--data", "store", "--out", "finished", cwd=old).succeeded()
    assert (run / "journal.jsonl").read_text() == journal
    baselines = read_json(run / "summary.json")["baselines"]
    assert [each["name"] for each in baselines] == ["nearest", "reused"]
    for now, then in zip(baselines, before["baselines"], strict=True):
        assert now["val"]["cider"] == pytest.approx(then["val"]["cider"])
    assert not list(old.rglob("*.kept*"))


def test_finished_runs_open_whole(released, captune):
    for name in ("finished", "own"):
        captune("report", name).succeeded()
        assert "Finished run" in captune("info", name).succeeded().out
        written = json.loads(captune("caption", name, "--data", "store").succeeded().out)
        assert [entry["caption"] for entry in written] == captions_of(released / name)
    assert "own minus finished" in captune("compare", "finished", "own").succeeded().out


@pytest.mark.parametrize("name", ["finished", "own"])
def test_a_best_config_retrains_to_the_same_captions(released, captune, name):
    best = read_json(released / name / "summary.json")["best"]
    flags = ("--data", "store", "--seed", best["seed"], "--threads", best["threads"])
    captune("train", f"{name}/best_config.yaml", *flags, "--out", "again").succeeded()
    assert captions_of(released / "again") == captions_of(released / name)

"""What format 3 holds of a pretrained model must open whole. Never edit this sample."""

import json
import shutil

import pytest

from data.store.base_model import note_copy
from data.store.reader import Store
from tests.conftest import SAMPLES
from tests.helpers import captions_of, read_events, read_json


@pytest.fixture
def sample(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(SAMPLES / "version-3" / "pretrained", tmp_path / "old")


def test_an_adapter_writes_its_captions_with_the_base_model_beside_it(sample, captune):
    Store(sample / "store").verify()
    captune("report", run := sample / "finished").succeeded()
    assert "The untrained model" in (run / "report.md").read_text()
    shutil.move(sample / "base", run)
    written = json.loads(captune("caption", run, "--data", sample / "store").succeeded().out)
    assert [entry["caption"] for entry in written] == captions_of(run)


def test_a_run_continues_from_its_guides(sample, search_here):
    note_copy(Store(sample / "store").manifest.encoder, sample / "base")
    before = read_events(sample / "run", "guide_measured")
    search_here("space.yaml", "--data", "store", "--out", "run", cwd=sample).succeeded()
    guides = read_events(sample / "run", "guide_measured")
    assert guides[: len(before)] == before
    assert len({(guide["trial"], guide["epoch"]) for guide in guides}) == len(guides) > len(before)
    assert read_json(sample / "run" / "summary.json")["best"]["kept_epoch"] > 0

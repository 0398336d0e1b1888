"""Scores that do not compare are never set against each other."""

import json
import shutil
from statistics import fmean

import numpy as np
import pytest

from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.reader import Store
from search.record.description import DataRecord
from search.record.folder import RunFolder
from search.report.boundaries import advise
from search.report.comparison import Comparison
from search.report.run_view import RunView
from search.report.tables import answer_tables
from tests.helpers import make_store, read_json
from tests.search.conftest import KNOWN, TEST
from tests.search.made_up import run_without_ray

pytestmark = pytest.mark.usefixtures("no_report")

ONE = ("finalists=none", "parameters.hidden_size=8", "decoding={max_length: 4}")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Its vocabulary shrinks from a min_token_count of 1 to one of 2, and no further at 3."""
    train = [*KNOWN["train"], ["one yak"]]
    return make_store(tmp_path_factory.mktemp("s") / "s", train=train, val=KNOWN["val"], test=TEST)


@pytest.fixture
def unchecked(monkeypatch):
    """Searches skip the checks of their data, as did those of the releases that lacked them."""
    monkeypatch.setattr("tests.search.made_up.check_fit", lambda *given: DataRecord.of(given[1]))


def test_losses_are_compared_only_over_one_vocabulary(store, tmp_path, captune):
    for count in (1, 2, 3):
        changes = ("objective=loss", f"parameters.min_token_count={count}")
        run_without_ray(tmp_path / f"min{count}", store, *ONE, *changes)
    runs = [tmp_path / f"min{count}" for count in (1, 2, 3)]
    printed = captune("compare", *runs, "--out", tmp_path / "out").succeeded()
    assert "vocabularies differ" in printed.err
    pairs = read_json(tmp_path / "out/compare.json")["differences"]
    assert {(p["first"], p["second"]) for p in pairs if p["metric"] == "loss"} == {("min3", "min2")}
    assert len([pair for pair in pairs if pair["metric"] == "cider"]) == 3 * 2
    assert (
        "Loss"
        not in (tmp_path / "out/compare.tex").read_text().split("midrule")[0].split("\\top")[1]
    )
    labels = [[row[0] for row in Comparison(some).tables[0].rows] for some in (runs, runs[1:])]
    assert set(labels[1]) - set(labels[0]) == {"Loss per word", "Vocabulary used"}


@pytest.mark.usefixtures("unchecked")
def test_a_stored_search_of_losses_over_vocabularies_gets_no_verdict_across_them(store, tmp_path):
    changes = (
        "objective=loss",
        "parameters.min_token_count=[1, 2]",
        "finalists={top: all, seeds: 1}",
    )
    run = RunView.of(RunFolder(run_without_ray(tmp_path / "run", store, *changes)))
    size = run.summary.best.vocabulary_size
    for finalist in run.summary.finalists:
        assert (finalist.verdict == "not comparable") == (finalist.vocabulary_size != size)
    assert "may not be the best" in run.summary.certainty
    assert "cannot all be ranked" in run.doubts[-1]
    assert len({record.start.parameters["min_token_count"] for record in run.compared}) == 1
    assert "parameters.min_token_count" not in advise(run).changes
    for change, _, loss, _, cider, _, used in answer_tables(run.summary)[-1].rows:
        assert (loss == used == "not comparable") == change.startswith("min_token_count")
        assert cider != "not comparable"


def test_thresholds_that_give_one_vocabulary_are_ranked_as_usual(store, tmp_path):
    changes = ("objective=loss", "parameters.min_token_count=[2, 3]")
    run = RunView.of(RunFolder(run_without_ray(tmp_path / "run", store, *ONE, *changes)))
    assert (run.doubts, len(run.compared)) == ([], 2)


def test_tokenizers_count_only_where_they_cut_the_references_differently(runs, tmp_path, captune):
    def as_if_cut_by(name, versions):
        file = shutil.copytree(runs / "plain", tmp_path / name) / "scores.json"
        file.write_text(json.dumps(read_json(file) | {"tokenizers": versions}))
        return file.parent

    unrecorded, old, new = as_if_cut_by("a", []), as_if_cut_by("b", [1, 2]), as_if_cut_by("c", [3])
    assert "tokenizer" not in captune("compare", runs / "plain", unrecorded, old).succeeded().err
    recorded, anew = (Comparison(pair).as_json() for pair in ([old, unrecorded], [old, new]))
    assert "loss" in recorded["runs"]["b"]["best"]["test"]
    assert "loss" not in anew["runs"]["b"]["best"]["test"]
    ciders = [each["runs"]["b"]["best"]["test"]["cider"] for each in (recorded, anew)]
    assert ciders[0] == pytest.approx(ciders[1])


@pytest.mark.usefixtures("unchecked")
def test_held_out_photos_that_a_run_was_trained_on_are_left_out(tmp_path, captune):
    captions = {**KNOWN, "test": TEST}
    images = [
        CaptionedImage(f"{split}{n}.jpg", texts, split)
        for split, entries in captions.items()
        for n, texts in enumerate(entries)
    ]
    features = np.random.default_rng(0).normal(size=(len(images), 8)).astype(np.float32)
    copy = CaptionedImage("copy.jpg", TEST[-1], "train")
    sets = {"clean": (images, features), "leaky": ([*images, copy], [*features, features[-1]])}
    for name, (photos, vectors) in sets.items():
        encoder = Encoder(name=None, feature_size=8)
        store = write_store(
            tmp_path / f"{name}-store", photos, np.array(vectors), encoder, source="t"
        )
        manifest = store.path / "manifest.json"
        manifest.write_text(json.dumps(read_json(manifest) | {"twins_left_out": None}))
        run_without_ray(tmp_path / name, Store(store.path), *ONE)
    runs = tmp_path / "clean", tmp_path / "leaky"
    assert "leaves out 1 test photo" in captune("compare", *runs, "--out", tmp_path / "out").err
    compared = read_json(tmp_path / "out/compare.json")["runs"]
    for run in runs:
        ciders = [entry["scores"]["cider"] for entry in read_json(run / "test_captions.json")]
        mean = compared[run.name]["best"]["test"]["cider"]["mean"]
        assert mean == pytest.approx(fmean(ciders[:-1]))
        assert mean != pytest.approx(fmean(ciders))

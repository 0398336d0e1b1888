"""The baselines beside a winner: the nearest photos' captions, and an earlier run's model."""

import shutil
import sys

import numpy as np
import pytest
import yaml

import captune as api
from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.reader import Store
from search.record.folder import RunFolder
from search.record.priors import Priors
from search.report.closing import print_winner
from search.report.pages import write_report
from search.results.nearest import NearestPhotos
from search.results.shortfalls import repeats_a_word
from tests.conftest import SAMPLES
from tests.helpers import captions_of, make_store, read_events, read_json
from tests.search.conftest import KNOWN, TEST
from tests.search.made_up import run_without_ray

pytestmark = pytest.mark.usefixtures("no_report")

COLOURS, ANIMALS = ("red", "blue", "grey", "white"), ("dog", "cat", "fox", "hen")
SPACE = """
asha: none
finalists: none
parameters: {hidden_size: 24, min_token_count: 1, learning_rate: 0.03, max_epochs: 12}
decoding: {beam_width: 1}
"""
POOR = ("parameters.learning_rate=1e-6", "parameters.max_epochs=1")


def zoo(path, train, val, test, name_of=str):
    """Photos by number, each with the same features in any store, which fit its caption."""
    images, features = [], []
    for split, numbers in {"train": train, "val": val, "test": test}.items():
        for number in numbers:
            colour, animal = number % 4, number // 4 % 4
            caption = f"a {COLOURS[colour]} {ANIMALS[animal]} sits"
            images.append(CaptionedImage(f"{name_of(number)}.jpg", [caption], split))
            features.append(np.random.default_rng(number).normal(0, 0.15, 32))
            features[-1][[colour, 4 + animal]] += 1
    encoder = Encoder(name="zoo", feature_size=32)
    return write_store(path, images, np.array(features, np.float32), encoder, source="test")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return zoo(tmp_path_factory.mktemp("zoo") / "zoo", range(96), range(100, 116), range(200, 216))


@pytest.fixture(scope="module")
def good(store):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("search.driver.write_report", lambda folder: [])
        return run_without_ray(store.path.parent / "good", store, text=SPACE)


def summary_of(run):
    return read_json(run / "summary.json")


def weights_of(run):
    return (run / "model" / "weights.safetensors").read_bytes()


def test_the_nearest_photos_give_the_caption_that_they_agree_on(tmp_path):
    near = ["one yak", "a dog runs", "a dog runs on grass", "a cat on grass", "a dog on a lawn"]
    train = [*near, *["the sea at night"] * 31]
    images = [CaptionedImage(f"{n}.jpg", [text], "train") for n, text in enumerate(train)]
    images += [CaptionedImage(f"{s}.jpg", ["words of its own"], s) for s in ("val", "test")]
    angles = np.array([*np.linspace(0.1, 0.2, 5), *np.linspace(2, 4, 31), 0, 3])
    features = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    encoder = Encoder(name=None, feature_size=2)
    nearest = NearestPhotos(write_store(tmp_path / "s", images, features, encoder, source="test"))
    assert nearest.caption("val") == [["a", "dog", "runs", "on", "grass"]]
    assert nearest.caption("test") == [["the", "sea", "at", "night"]]


def test_a_run_scores_the_nearest_photos_beside_its_winner(good):
    summary = summary_of(good)
    [nearest], best = summary["baselines"], summary["best"]
    assert (nearest["name"], nearest["images"]) == ("nearest", {"val": 16, "test": 16})
    assert nearest["test"]["bleu1"]["mean"] > 0.9
    gap = nearest["val"]["cider"]["mean"] - best["val"]["cider"]["mean"]
    assert nearest["against_winner"]["mean"] == pytest.approx(gap)
    assert any("does not beat" in sentence for sentence in summary["shortfalls"]) == (gap >= 0)


def test_the_closing_words_and_the_report_begin_with_a_winner_that_is_of_no_use(
    store, tmp_path, capsys
):
    run = run_without_ray(tmp_path / "poor", store, *POOR, "objective=loss", text=SPACE)
    assert summary_of(run)["baselines"][0]["metric"] == "cider"
    print_winner(run)
    words = " ".join(capsys.readouterr().out.split())
    assert words.startswith("The winner does not beat the captions of the nearest training photos")
    assert words.index("repeats one word") < words.index("--time-budget") < words.index("Winner:")
    write_report(RunFolder(run))
    for page in ("report.md", "report.html"):
        text = (run / page).read_text()
        assert text.index("does not beat") < text.index("--time-budget") < text.index("The answer")


@pytest.mark.parametrize(
    ("caption", "repeats"),
    [
        ("a man in a red shirt is on the a a a", True),
        ("a dog a dog a dog", True),
        ("a man in a hat on a bike", False),
        ("very very good", False),
    ],
)
def test_which_captions_repeat_a_word(caption, repeats):
    assert repeats_a_word(caption.split()) == repeats


def test_an_earlier_model_that_is_still_the_best_is_delivered(good, tmp_path, captune, capsys):
    # Four of its training photos are held out here, two in each split.
    val, test = [0, 1, *range(100, 124)], [2, 3, *range(200, 224)]
    grown = zoo(tmp_path / "grown", [*range(4, 96), *range(300, 340)], val, test)
    earlier = shutil.copytree(good, tmp_path / "earlier")
    run = run_without_ray(tmp_path / "run", grown, *POOR, text=SPACE, reuse=[earlier])
    shutil.rmtree(earlier)
    summary = summary_of(run_without_ray(run, grown, *POOR, text=SPACE, reuse=[earlier]))
    best, (_, reused) = summary["best"], summary["baselines"]
    assert weights_of(run) == weights_of(good)
    assert (best["trial"], best["reused_from"]["run"], reused["run"]) == (0, "earlier", "earlier")
    assert (reused["delivered"], reused["images"]) == (True, {"val": 24, "test": 24})
    assert reused["against_winner"]["low"] > 0
    assert best["val"]["cider"] == reused["val"]["cider"]
    assert summary["outdone"]["score"] < 1 < best["score"]
    assert captions_of(run)[:16] == captions_of(good)
    config, before = (yaml.safe_load((r / "best_config.yaml").read_text()) for r in (run, good))
    assert config == before
    assert api.open_run(run).best["parameters"] == config["parameters"]
    evaluated = captune("evaluate", run, "--data", grown.path, "--json").succeeded()
    assert yaml.safe_load(evaluated.out)["cider"] == pytest.approx(best["test"]["cider"])
    evaluated = captune("evaluate", run, "--data", grown.path, "--split", "val", "--json")
    assert yaml.safe_load(evaluated.out)["cider"] == pytest.approx(best["val"]["cider"])
    assert "Best: the model of earlier" in captune("info", run).out
    print_winner(run)
    assert "Winner: the model of earlier" in capsys.readouterr().out
    write_report(RunFolder(run))
    assert "The model of earlier is still the best" in (run / "report.md").read_text()

    again = run_without_ray(tmp_path / "again", grown, *POOR, text=SPACE, reuse=[run], seed=1)
    assert summary_of(again)["best"] == best

    alone = run_without_ray(tmp_path / "alone", grown, *POOR, text=SPACE)
    captune("compare", alone, run, "--out", tmp_path / "compared").succeeded()
    compared = read_json(tmp_path / "compared" / "compare.json")
    assert "leaves out 2 test photos and 2 val photos" in compared["warnings"][0]
    assert compared["runs"]["run"]["best"]["score"] == pytest.approx(best["score"])


def test_a_photo_that_took_a_validation_photos_name_is_still_left_out(good, tmp_path):
    def name_of(number):
        return {0: 101, 101: 0}.get(number, number)

    val = [0, *range(102, 116)]
    renamed = zoo(tmp_path / "renamed", range(1, 96), val, range(200, 216), name_of)
    run = run_without_ray(tmp_path / "run", renamed, *POOR, text=SPACE, reuse=[good])
    scored = [entry["image_id"] for entry in read_json(run / "val_captions.json")]
    assert scored == [f"{number}.jpg" for number in val[1:]]


def test_an_earlier_model_that_is_beaten_is_only_a_baseline(store, good, tmp_path):
    poor = run_without_ray(tmp_path / "poor", store, *POOR, text=SPACE)
    summary = summary_of(run_without_ray(tmp_path / "run", store, text=SPACE, reuse=[poor, good]))
    assert (summary["best"]["reused_from"], summary["outdone"]) == (None, None)
    gaps = {b["run"]: b["against_winner"]["mean"] for b in summary["baselines"][1:]}
    behind = summary_of(poor)["best"]["score"] - summary["best"]["score"]
    assert gaps == {"good": 0, "poor": pytest.approx(behind)}


def test_an_earlier_model_is_not_delivered_against_a_limit_or_another_encoder(
    store, good, tmp_path, caplog
):
    other = make_store(tmp_path / "other", **KNOWN, test=TEST)
    sets = ("parameters.hidden_size=4", *POOR)
    cases = (store, 1000, "over the limit"), (other, 10**6, "reads features from")
    for data, most, reason in cases:
        out, limit = tmp_path / str(most), f"limits.parameter_count={most}"
        run = run_without_ray(out, data, *sets, limit, text=SPACE, reuse=[good])
        assert [baseline["name"] for baseline in summary_of(run)["baselines"]] == ["nearest"]
        assert reason in caplog.text


def test_the_earlier_winner_is_tried_first_or_else_its_nearest(store, good, tmp_path):
    sets = ("parameters.hidden_size=[2, 4, 8, 20, 64]", "parameters.max_epochs=1", "trials=1")
    sets += ("parameters.learning_rate={low: 1e-4, high: 1, log: true}",)
    run = run_without_ray(tmp_path / "run", store, *sets, text=SPACE, reuse=[good])
    assert Priors.read(run).winners == [summary_of(good)["best"]["parameters"]]
    first = read_events(run, "trial_started")[0]["parameters"]
    assert (first["hidden_size"], first["learning_rate"]) == (20, 0.03)


def test_a_budget_too_short_for_any_score_delivers_the_earlier_model(store, good, tmp_path):
    over = {"budget": -1}  # It has run out before the first trial.
    run = run_without_ray(tmp_path / "run", store, *POOR, text=SPACE, reuse=[good], **over)
    assert not read_events(run, "epoch_ended")
    assert weights_of(run) == weights_of(good)
    write_report(RunFolder(run))
    assert "No trial of this search has a score" in (run / "report.html").read_text()


def test_a_model_with_no_record_of_its_photos_gets_one(tmp_path, captune):
    old = shutil.copytree(SAMPLES / "version-1-released", tmp_path / "old")
    sets, store = ("parameters.hidden_size=4", *POOR), Store(old / "store")
    run = run_without_ray(tmp_path / "run", store, *sets, text=SPACE, reuse=[old / "finished"])
    assert weights_of(run) == weights_of(old / "finished")
    assert (run / "model" / "seen_photos.safetensors").exists()
    captune("evaluate", run, "--data", store.path).succeeded()


def test_the_closing_calls_a_custom_metric_once_for_each_model_and_split(
    store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "counting.py").write_text(
        "calls = []\n"
        "def score(captions, references, images):\n"
        "    calls.append(images[0])\n"
        "    return [len(set(caption.split())) for caption in captions]\n"
    )
    sets = ("objective=counting:score", "finalists={top: 1, seeds: 2}", "parameters.max_epochs=1")
    write_results = sys.modules["search.driver"].write_results

    def counted_from_here(*arguments):
        sys.modules["counting"].calls.clear()
        write_results(*arguments)

    monkeypatch.setattr("search.driver.write_results", counted_from_here)
    run = run_without_ray(tmp_path / "run", store, *sets, text=SPACE)
    calls = sys.modules.pop("counting").calls
    assert (calls.count("100.jpg"), calls.count("200.jpg")) == (2 + 1 + 1, 2 + 1)
    assert summary_of(run)["baselines"][0]["test"]["counting:score"]["mean"] == 4

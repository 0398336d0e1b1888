"""`evaluate` and `info --trial`, through their commands."""

import json
import re
import shlex
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from data.captions.caption_set import CaptionedImage
from data.errors import InputError
from data.prepare.demo import write_demo_store
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.grid import GridShape
from data.store.reader import Store
from models.metrics.scores import Scores
from models.saved.inputs import require_same_encoder
from models.settings import Decoding
from search.record.folder import RunFolder
from tests.helpers import read_json, read_trials, space_from
from tests.search.made_up import run_without_ray

UNKNOWN = Encoder(name=None, feature_size=8)
NEW = {"x.jpg": ["A dog's yak runs."], "y.jpg": ["a cat naps, on a yak"], "z.jpg": ["a dog"]}


def evaluation_set(path, captions=NEW, features=None, encoder=UNKNOWN):
    if features is None:
        features = np.random.default_rng(1).normal(size=(len(captions), encoder.feature_size))
    images = [CaptionedImage(name, texts, "test") for name, texts in captions.items()]
    return write_store(path, images, features.astype(np.float32), encoder, source="test").path


def figures(captune, *arguments):
    return json.loads(captune("evaluate", *arguments, "--json").succeeded().out)


@pytest.mark.parametrize("split", ["val", "test"])
def test_on_its_own_store_it_gives_the_summarys_figures(runs, captune, split):
    best = read_json(runs / "plain" / "summary.json")["best"]
    assert (
        figures(captune, runs / "plain", "--data", runs / "store", "--split", split) == best[split]
    )
    assert best[split]["loss"]["sd"] > 0


@pytest.mark.parametrize(("name", "seeds"), [("finished", "2 seeds"), ("own", "1 seed,")])
def test_a_released_run_gives_its_figures_too(released, captune, name, seeds):
    found = figures(captune, name, "--data", "store")
    for metric, figure in read_json(released / name / "summary.json")["best"]["test"].items():
        assert metric == "meteor" or found[metric] == pytest.approx(figure, abs=1e-3)
    shown = captune("evaluate", name, "--data", "store").succeeded()
    assert seeds in shown.out
    assert ("has one seed" in shown.err) == (found["cider"]["sd"] is None) == (name == "own")


def test_another_vocabulary_is_scored_against_its_own_words(released, captune, tmp_path):
    encoder = Store(released / "store").manifest.encoder
    store = evaluation_set(tmp_path / "new", encoder=encoder)
    (results := tmp_path / "r.json").write_text(captune("caption", "own", "--data", store).out)
    scores = json.loads(captune("score", results, "--references", store, "--json").out)
    found = figures(captune, "own", "--data", store)
    assert {metric: found[metric]["mean"] for metric in scores} == pytest.approx(scores)
    assert "loss" not in found
    captune("evaluate", "own", "--data", store, "--split", "val").refused("only a test split")
    shutil.rmtree("store")
    captune("evaluate", "own", "--data", store).refused("no record", "Put the store back")


def test_ptb_cuts_captions_and_references_as_score_does(released, captune, java, monkeypatch):
    monkeypatch.setattr("models.metrics.java.Meteor.score", lambda *_: Scores({}, {}))
    scoring = ("own/test_captions.json", "--references", "store", "--tokenizer", "ptb", "--json")
    scores = json.loads(captune("score", *scoring).succeeded().out)
    found = figures(captune, "own", "--data", "store", "--tokenizer", "ptb")
    assert {metric: found[metric]["mean"] for metric in scores} == pytest.approx(scores)


@pytest.mark.usefixtures("no_report")
def test_photos_that_the_winner_has_seen_are_left_out_without_its_store(runs, captune, tmp_path):
    trained_on = Store(shutil.copytree(runs / "store", tmp_path / "store"))
    run = run_without_ray(tmp_path / "run", trained_on, "trials=1", "finalists=none")
    shutil.rmtree(trained_on.path)
    train, val, test = (trained_on.features[trained_on.rows(s)] for s in ("train", "val", "test"))
    seen = {"renamed.jpg": train[0], "saved again.jpg": train[1] * 1.06, "chosen on.jpg": val[0]}
    new = {"train3.jpg": test[0], "stranger.jpg": test[1], "another.jpg": test[2]}

    def evaluate(photos, *flags):
        captions = {name: ["a dog runs" if "r" in name else "a cat naps"] for name in photos}
        store = evaluation_set(tmp_path / "s", captions, np.stack(list(photos.values())))
        return captune("evaluate", run, "--data", store, *flags)

    mixed = evaluate(seen | new).succeeded()
    assert "Left out 3 of the 6 photos" in mixed.err
    assert "on the 3 test images" in mixed.out
    assert evaluate(seen | new, "--json").out == evaluate(new, "--json").succeeded().out
    evaluate(seen).refused("none is left")
    (run / "model" / "seen_photos.safetensors").unlink()
    evaluate(new).refused("missing or damaged")


def test_the_training_split_of_the_runs_store_is_refused(runs, captune):
    flags = ("--data", runs / "store", "--split", "train")
    captune("evaluate", runs / "plain", *flags).refused("none is left")


@pytest.mark.usefixtures("no_report")
def test_a_store_without_the_winners_grid_is_refused_with_a_remedy(captune, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    captune("prepare", "demo", "--all-test", "--out", "new").succeeded()
    store = write_demo_store(tmp_path / "grid", grid=2)
    sizes = "architecture: attention, hidden_size: 4, max_epochs: 1, batch_size: 2000"
    text = f"{{finalists: none, decoding: {{max_length: 2}}, parameters: {{{sizes}}}}}"
    run_without_ray(tmp_path / "run", store, text=text)
    (refusal := captune("evaluate", "run", "--data", "new")).refused("no grid")
    captune(*shlex.split(re.search("`captune (.*?)`", refusal.err)[1])).succeeded()
    assert "100 test images" in captune("evaluate", "run", "--data", "new-grid").succeeded().out
    assert not len(Store(tmp_path / "new-grid").rows("train"))


def test_features_of_another_width_are_refused(runs, captune, tmp_path):
    store = evaluation_set(tmp_path / "s", encoder=Encoder(name=None, feature_size=9))
    captune("evaluate", runs / "plain", "--data", store).refused("8 features", "9 features")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "other"}, "made by other"),
        ({"weights": {"path": "w", "sha256": "abc"}}, "weights abc"),
        ({"preprocessing": {"size": {"height": 384}}}, "other preprocessing"),
        ({"preprocessing": {"size": {"height": 224, "edge": None}, "processor_class": "B"}}, None),
        ({"precision": "bfloat16", "name": "timm/net"}, None),
    ],
)
def test_an_encoder_that_is_known_to_be_another_is_refused(change, words):
    preprocessing = {"size": {"height": 224}, "processor_class": "A"}
    encoder = Encoder(name="net", feature_size=8, preprocessing=preprocessing)
    with pytest.raises(InputError, match=words) if words else nullcontext():
        require_same_encoder(encoder, encoder.model_copy(update=change), "store")


@pytest.mark.parametrize("harm", ["deleted", "another seed's", "other weights"])
def test_one_seed_is_never_passed_off_as_several(released, captune, harm):
    run = released / "finished"
    best, files = read_json(run / "summary.json")["best"], sorted(run.glob("*/*retraining*"))
    exported, other = files if best["seeds"][0]["seed"] == best["seed"] else files[::-1]
    if harm == "other weights":
        with safe_open(other, "pt") as file:
            about = file.metadata()
        save_file({n: 2 * t for n, t in load_file(exported).items()}, other, about)
        description = read_json(run / "run.json")
        description["data"]["path"] = str(released / "store")
        (run / "run.json").write_text(json.dumps(description))
    elif harm == "deleted":
        other.unlink()
    else:
        shutil.copy(exported, other)
    captune("evaluate", run, "--data", "store").refused("are lost", other.name)


def test_an_unfinished_run_is_refused(released, captune):
    captune("evaluate", "run", "--data", "store").refused("unfinished")


def test_a_trials_config_trains_as_that_trial_did(runs, captune, tmp_path):
    for trial in read_trials(runs / "plain"):
        printed = captune("info", runs / "plain", "--trial", trial["trial"]).succeeded().out
        (config := tmp_path / "config.yaml").write_text(printed)
        flags = re.search(r"--seed \d+ --threads \d+", printed)[0].split()
        captune("train", config, *flags, "--out", tmp_path / "again").succeeded()
        assert read_json(tmp_path / "again" / "metrics.json")["val"]["cider"] == pytest.approx(
            float(trial["score"])
        )
    captune("info", runs / "plain", "--trial", 3).refused("no trial 3", "from 1 to 2")
    captune("info", runs / "store", "--trial", 1).refused("is not a run")
    last = json.loads(captune("info", runs / "grid", "--trial", 4, "--json").succeeded().out)
    assert (last["parameters"]["cell"], last["parameters"]["hidden_size"]) == ("rnn", 16)


@pytest.mark.parametrize(("keep", "lengths"), [("loss", 2), ("objective", [2, 9])])
def test_a_config_keeps_the_longest_length_if_it_shaped_the_weights(runs, keep, lengths):
    run = RunFolder(runs / "plain").description()
    run.space["decoding"]["max_length"] = [2, 5, 9]
    decoding = run.decoding_for_a_config(Decoding(max_length=2), {"keep": keep})
    assert decoding["max_length"] == lengths


def test_every_trial_of_a_released_run_has_a_config(released, captune):
    for trial in read_trials(released / "run"):
        printed = captune("info", "run", "--trial", trial["trial"]).succeeded().out
        config = space_from(released, printed).only_configuration()
        assert str(config.hidden_size) == trial["hidden_size"]


def test_a_mean_of_patches_is_not_taken_for_the_encoders_own_vector():
    grid = GridShape(patches=4, width=8, is_averaged=True)
    averaged = Encoder(name="e", feature_size=8, grid=grid)
    pooled = Encoder(name="e", feature_size=8, preprocessing={"pooling": "class_token"})
    for pair in (averaged, pooled), (pooled, averaged):
        with pytest.raises(InputError, match="pools in another way"):
            require_same_encoder(*pair, "store")
    with pytest.raises(InputError, match="means of its patches"):
        require_same_encoder(Encoder(name="e", feature_size=8), averaged, "store")

"""`compare` on any mix of runs, trainings and results files."""

import json
import shutil

import numpy as np
import pytest

import captune as api
from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from search.api.train import train
from tests.conftest import SAMPLES
from tests.helpers import read_json, write_space
from tests.search.conftest import HOSTILE
from tests.search.made_up import run_without_ray

ANIMALS, DEEDS = ("dog", "cat", "yak", "hen"), ("runs", "naps", "eats")
ONE = "parameters: {hidden_size: 8, min_token_count: 1, learning_rate: 0.03, max_epochs: 3}"
TEST = range(30, 40)
STORES = ["store", "later-store", "renamed-store"]


def references_of(number):
    animal, deed = ANIMALS[number % 4], DEEDS[number % 3]
    return [f"a {animal} {deed}", f"the {animal} {deed} here"]


def zoo(path, train, val, test, name_of=lambda number: number):
    """A store of numbered photos, whose features show their captions. Photo n has the id n + 1."""
    splits = {"train": train, "val": val, "test": test}
    photos = [(number, split) for split, numbers in splits.items() for number in numbers]
    images = [
        CaptionedImage(f"{name_of(n)}.jpg", references_of(n), split, source_id=str(n + 1))
        for n, split in photos
    ]
    noise = np.random.default_rng(0).normal(size=(100, 8))
    features = [np.eye(8)[[n % 4, 4 + n % 3]].sum(0) + noise[n] / 2 for n, _ in photos]
    encoder = Encoder(name=None, feature_size=8)
    return write_store(path, images, np.float32(features), encoder, source="test")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A run of two seeds, and trainings on its store, on one split otherwise and on one renamed."""
    folder = tmp_path_factory.mktemp("compared")
    store = zoo(folder / "store", range(24), range(24, 30), TEST)
    zoo(folder / "later-store", [*range(24), 30, 31], [32, *range(26, 30)], range(33, 44))
    zoo(folder / "renamed-store", range(24), range(24, 30), range(30, 38), lambda n: 67 - n)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("search.driver.write_report", lambda folder: [])
        run_without_ray(folder / "run", store, text=f"finalists: {{top: 1, seeds: 2}}\n{ONE}")
    for name in ("", "later-", "renamed-"):
        data, out = str(folder / f"{name}store"), folder / f"{name}training"
        train(str(write_space(folder, ONE)), data=data, out=out, threads=1)
    return folder


@pytest.fixture
def alone(made, tmp_path, monkeypatch):
    """Work on copies of the run and the trainings, on a machine that has none of their stores."""
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "alone", ignore=lambda *_: STORES))
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
    description = tmp_path / "alone/run/run.json"
    description.write_text(description.read_text().replace(str(made), "/gone"))


def results(file, captions):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps([{"image_id": k, "caption": text} for k, text in captions.items()]))
    return file


def perfect(file, numbers=TEST):
    return results(file, {f"{n}.jpg": references_of(n)[0] for n in numbers})


def score_on(numbers, captions, made, tmp_path):
    """What `captune score` gives some of the captions, which are by their photos' names."""
    chosen = {f"{n}.jpg": captions[f"{n}.jpg"] for n in numbers}
    return api.score(results(tmp_path / "some.json", chosen), made / "store")


def captions_by_name(folder):
    return {e["image_id"]: e["caption"] for e in read_json(folder / "test_captions.json")}


def figures(compared, name):
    return compared["runs"][name]["best"]["test"]


def test_a_run_a_training_and_a_file_keep_their_own_scores(made, tmp_path, captune):
    inputs = made / "run", made / "training", perfect(tmp_path / "theirs.json")
    printed = captune("compare", *inputs, "--json", "--out", tmp_path / "out").succeeded()
    compared = json.loads(printed.out)
    assert compared == read_json(tmp_path / "out/compare.json") == api.compare(*inputs)
    assert compared == api.compare([api.open_run(inputs[0]), *inputs[1:]])
    assert [entry["kind"] for entry in compared["runs"].values()] == ["run", "training", "results"]
    assert (compared["photos"], compared["left_out"]) == ({"test": 10}, {"test": {}})
    assert figures(compared, "run") == read_json(made / "run/summary.json")["best"]["test"]
    own = read_json(made / "training/metrics.json")["test"]
    assert {m: f["mean"] for m, f in figures(compared, "training").items()} == own
    theirs = api.score(inputs[2], made / "store")["cider"]
    [pair] = (p for p in compared["differences"][-2:] if p["metric"] == "cider")
    assert pair["gap"]["mean"] == pytest.approx(theirs - own["cider"])
    assert pair["verdict"] == "theirs.json is better"


@pytest.mark.parametrize(
    "inputs",
    [
        ("run", "run"),
        ("training", "training"),
        ("training", "training/test_captions.json"),
        ("training", "training/test_captions_by_id.json"),
        ("training/test_captions.json", "training/test_captions_by_id.json", "training"),
    ],
)
def test_a_model_cannot_be_told_apart_from_itself(made, inputs):
    compared = api.compare(*(made / name for name in inputs))
    assert len(compared["runs"]) == len(inputs)
    assert compared["examples"] == []
    for pair in compared["differences"]:
        assert pair["verdict"] == "cannot be told apart"
        assert pair["gap"]["mean"] == pytest.approx(0, abs=1e-12)


def test_stores_with_other_splits_are_paired_on_what_neither_has_seen(made, tmp_path):
    compared = api.compare(made / "run", made / "later-training")
    assert compared["photos"] == {"test": 7, "val": 4}
    assert compared["left_out"]["test"] == {"seen": 3, "no_references": 4}
    later = score_on(range(33, 40), captions_by_name(made / "later-training"), made, tmp_path)
    assert figures(compared, "later-training")["cider"]["mean"] == pytest.approx(later["cider"])
    names, seeds = captions_by_name(made / "run"), read_json(made / "run/scores.json")["captions"]
    by_seed = [
        score_on(range(33, 40), dict(zip(names, own, strict=True)), made, tmp_path)["cider"]
        for own in seeds["test"]
    ]
    cider = figures(compared, "run")["cider"]
    assert (cider["mean"], cider["sd"]) == pytest.approx(
        (np.mean(by_seed), np.std(by_seed, ddof=1))
    )
    assert list(names.values()) in seeds["test"]


def test_a_photo_is_known_under_another_name_and_a_name_is_no_proof(made, tmp_path):
    compared = api.compare(made / "training", made / "renamed-training")
    assert compared["photos"] == {"test": 8, "val": 6}
    renamed = captions_by_name(made / "renamed-training")
    as_first = {f"{n}.jpg": renamed[f"{67 - n}.jpg"] for n in range(30, 38)}
    expected = score_on(range(30, 38), as_first, made, tmp_path)["cider"]
    assert figures(compared, "renamed-training")["cider"]["mean"] == pytest.approx(expected)


@pytest.mark.usefixtures("alone")
def test_without_a_store_recorded_scores_do_and_others_need_references(made, tmp_path, captune):
    without, with_stores = (
        api.compare(f / "run", f / "training") for f in (tmp_path / "alone", made)
    )
    assert without["differences"] == with_stores["differences"]
    assert "differ most" in captune("compare", "run", "training").succeeded().out
    theirs = perfect(tmp_path / "theirs.json")
    captune("compare", "run", theirs).refused("was not found", "--references")
    moved = shutil.copytree(made / "store", tmp_path / "far/away")
    compared = api.compare("run", theirs, references=moved)
    assert figures(compared, "run") == figures(without, "run")
    captune("compare", made / "run", "renamed-training").refused("other test references")
    assert api.compare(made / "run", "later-training")["photos"]["test"] == 7


def test_other_references_are_used_only_if_they_are_given(made, tmp_path, captune):
    (source := tmp_path / "other.csv").write_text(
        "image,caption\n" + "".join(f"{n}.jpg,one {ANIMALS[n % 4]}\n" for n in TEST)
    )
    compared = api.compare(made / "run", made / "training", references=source)
    expected = api.score(made / "training/test_captions.json", source)
    assert {m: f["mean"] for m, f in figures(compared, "training").items()} == expected
    assert any("had other test references" in warning for warning in compared["warnings"])


def test_other_photos_under_the_same_names_are_refused(made, tmp_path, captune):
    (source := tmp_path / "other.csv").write_text(
        "image,caption\n" + "".join(f"{n}.jpg,{references_of(n + 5)[0]}\n" for n in TEST)
    )
    theirs = results(tmp_path / "theirs.json", {f"{n}.jpg": references_of(n + 5)[0] for n in TEST})
    refused = captune("compare", made / "training", theirs, "--references", source)
    refused.refused("other photos seem to have the same names", "30.jpg")
    ours = made / "training/test_captions.json"
    assert api.compare(ours, theirs, references=source)["photos"] == {"test": 10}
    warnings = api.compare(perfect(tmp_path / "own.json"), theirs, references=source)["warnings"]
    assert warnings[0].startswith("own.json: its captions fit their photos hardly better")


@pytest.mark.parametrize("has_store", [True, False])
def test_a_photo_is_not_taken_for_its_namesake_in_another_folder(tmp_path, monkeypatch, has_store):
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
    store = zoo(tmp_path / "store", range(20), range(20, 26), TEST, lambda n: f"{n // 10}/{n % 10}")
    train(str(write_space(tmp_path, ONE)), data=str(store.path), out=tmp_path / "out", threads=1)
    if not has_store:
        shutil.rmtree(store.path)
    (source := tmp_path / "test.csv").write_text(
        "image,caption\n" + "".join(f"3/{n % 10}.jpg,one {ANIMALS[n % 4]}\n" for n in TEST)
    )
    assert api.compare([tmp_path / "out"] * 2, references=source)["photos"] == {"test": 10}


def test_a_runs_defaults_do_not_set_it_apart_from_a_training(made, captune):
    printed = captune("compare", made / "run", made / "training").succeeded().out
    assert "Decoding" in printed
    assert "optimizer" not in printed


def test_numbers_that_may_be_ids_or_names_need_a_flag(made, tmp_path, captune):
    by_id = results(tmp_path / "ids.json", {n + 1: references_of(n)[0] for n in TEST})
    command = ("compare", perfect(tmp_path / "names.json"), by_id, "--references", made / "store")
    captune(*command).refused("--keyed-by")
    as_ids, as_names = (
        json.loads(captune(*command, "--keyed-by", kind, "--json").succeeded().out)
        for kind in ("ids", "names")
    )
    assert [pair["gap"]["mean"] for pair in as_ids["differences"]] == [0, 0]
    assert as_names["left_out"]["test"] == {"not_shared": 1, "no_references": 1}
    assert ["hardly better" in str(c["warnings"]) for c in (as_ids, as_names)] == [False, True]


def test_files_are_compared_on_the_references_test_split(made, tmp_path, captune):
    files = [perfect(tmp_path / name, range(40)) for name in ("a.json", "b.json")]
    compared = api.compare(files, references=made / "store")
    assert (compared["photos"], compared["left_out"]["test"]) == (
        {"test": 10},
        {"earlier_split": 30},
    )
    assert (
        api.compare(files, references=made / "store", split_column="none")["photos"]["test"] == 40
    )
    assert api.compare(made / "run", files[0])["left_out"]["test"] == {"seen": 30}


def test_what_cannot_be_compared_is_refused(made, tmp_path, captune):
    run, theirs = made / "run", perfect(tmp_path / "theirs.json")
    captune("compare", theirs, theirs).refused("--references")
    captune("compare", run, run / "val_captions.json").refused("0 photos in common", "chosen on")
    captune("compare", run, perfect(tmp_path / "one.json", [30])).refused("1 photo in common")
    captune("compare", run, perfect(tmp_path / "far.json", [98, 99])).refused("no photo in common")
    twice = results(tmp_path / "twice.json", {"30.jpg": "a dog", "photos/30.JPG": "a cat"})
    captune("compare", run, twice).refused("are the same image")
    captune("compare", run, run / "model").refused("is a model", "captune caption")
    captune("compare", run, made / "store").refused("is not a run")
    captune("compare", run, tmp_path / "typo").refused("does not exist")
    file = shutil.copytree(made / "training", tmp_path / "sorted") / "test_captions.json"
    file.write_text(json.dumps(read_json(file)[::-1]))
    captune("compare", run, file.parent).refused("test_captions.json", "Restore it")
    with pytest.raises(api.InputError, match="inputs cannot be 3"):
        api.compare(run, 3)


def test_one_photo_gives_no_verdict(made, tmp_path):
    files = perfect(tmp_path / "a.json", [30]), results(tmp_path / "b.json", {"30.jpg": "no"})
    [_, bleu] = api.compare(files, references=made / "store")["differences"]
    assert (bleu["gap"]["high"] < 0, bleu["verdict"]) == (True, "cannot be told apart")


def test_each_output_shows_where_they_differ_most_and_how_varied_they_are(made, tmp_path, captune):
    captions = {f"{n}.jpg": references_of(n)[0] for n in TEST}
    good = results(tmp_path / "a/r.json", captions)
    worse = results(tmp_path / "b/r.json", captions | {"31.jpg": "a hen", "35.jpg": HOSTILE})
    flags = ("--references", made / "store", "--out", tmp_path / "out")
    printed = captune("compare", good, worse, *flags).succeeded().out
    compared = read_json(tmp_path / "out/compare.json")
    first, second = compared["examples"]
    assert (first["image"], second["image"]) == ("35.jpg", "31.jpg")
    assert second["captions"] == {"r.json (1)": "a hen naps", "r.json (2)": "a hen"}
    assert second["references"] == references_of(31)
    assert compared["runs"]["r.json (1)"]["variety"] == {
        "distinct_captions": 10,
        "commonest_caption": 1,
        "distinct_words": 8,
        "distinct_bigrams": 14,
        "mean_length": 3,
    }
    written = [(tmp_path / "out" / name).read_text() for name in ("compare.md", "compare.tex")]
    for text in (printed, *written):
        assert all(words in text for words in ("35.jpg", "a hen naps", "10 (100", "Paired"))
        assert "\x1b" not in text
        assert str(tmp_path) not in "".join(written)
    assert "](http" not in written[0].replace("\\]", "")
    assert "\\input{" not in written[1]


@pytest.mark.parametrize("sample", ["version-1-released", "version-2"])
def test_an_older_run_keeps_its_seeds_unless_it_must_be_scored_anew(sample, tmp_path):
    old = SAMPLES / sample
    run, every = old / "finished", captions_by_name(old / "finished")
    compared = api.compare(run, run / "test_captions.json", references=old / "store")
    assert figures(compared, "finished") == read_json(run / "summary.json")["best"]["test"]
    fewer = results(tmp_path / "fewer.json", dict(list(every.items())[1:]))
    compared = api.compare(run, fewer, references=old / "store")
    assert [pair["gap"] for pair in compared["differences"]] == [
        {"mean": 0, "low": 0, "high": 0}
    ] * 2
    assert "only one seed" in str(compared["warnings"])


def test_an_older_training_is_checked_against_its_captions_scores(made, tmp_path, captune):
    for name in ("training", "renamed-training"):
        file = shutil.copytree(made / name, tmp_path / name) / "metrics.json"
        file.write_text(json.dumps({k: v for k, v in read_json(file).items() if k != "store"}))
        file.with_name("scores.json").unlink()
    old, new = (api.compare(made / "run", folder / "training") for folder in (tmp_path, made))
    assert figures(old, "training")["cider"] == pytest.approx(figures(new, "training")["cider"])
    captune("compare", made / "run", tmp_path / "renamed-training").refused("other test references")


@pytest.mark.parametrize("name", ["training", "training/model", "run/model"])
def test_a_lone_model_is_evaluated_as_it_was_scored(made, name, captune):
    def evaluate(store, *flags):
        return captune("evaluate", made / name, "--data", made / store, *flags)

    best = read_json(made / "run/summary.json")["best"]
    [seed] = (seed for seed in best["seeds"] if seed["seed"] == best["seed"])
    recorded = seed if name == "run/model" else read_json(made / "training/metrics.json")
    for split in ("val", "test"):
        found = json.loads(evaluate("store", "--split", split, "--json").succeeded().out)
        assert {m: figure["mean"] for m, figure in found.items()} == recorded[split]
    assert "over 1 seed, on the 11 test" in evaluate("later-store").succeeded().out
    assert "Left out 4 of the 5" in evaluate("later-store", "--split", "val").succeeded().err
    evaluate("store", "--split", "train").refused("none is left")


def test_an_older_bare_model_knows_its_store_and_needs_it_for_another(
    before_3, captune, monkeypatch
):
    monkeypatch.chdir(before_3)
    found = json.loads(captune("evaluate", "model", "--data", "store", "--json").succeeded().out)
    assert found["cider"]["mean"] == pytest.approx(
        api.score("test_captions.json", "store")["cider"]
    )
    captune("evaluate", "model", "--data", "store", "--split", "train").refused("none is left")
    manifest = before_3 / "store/manifest.json"
    manifest.write_text(json.dumps(read_json(manifest) | {"name": "another"}))
    captune("evaluate", "model", "--data", "store").refused("no record", "captune score")
    captune("evaluate", "store", "--data", "store").refused("not a run, a training or a model")

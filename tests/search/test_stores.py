"""Several stores of the same photos and captions, searched as the parameter `features`."""

import shlex
from dataclasses import replace
from statistics import median

import numpy as np
import pytest

from captune import load_model
from data.captions.caption_set import CaptionedImage
from data.errors import InputError
from data.prepare.writer import write_store
from data.store import tokenizer
from data.store.encoder import Encoder
from data.store.grid import Grid, GridShape
from data.store.reader import Store
from data.store.stores import Stores
from search.record.folder import OtherSearchError
from tests.helpers import captions_of, read_events, read_json, read_trials, space_from, write_space
from tests.search.made_up import run_without_ray

pytestmark = pytest.mark.usefixtures("no_report")

ANIMALS = ("dog", "cat", "yak")
SPLITS = ["train"] * 18 + ["val"] * 12 + ["test"] * 3
IMAGES = [
    CaptionedImage(f"{n}.jpg", [f"A {ANIMALS[n % 3]} naps."], split)
    for n, split in enumerate(SPLITS)
]
SPACE = """
data: {blind: noise, sharp: onehot}
asha: none
finalists: {top: 1, seeds: 2}
parameters:
  {hidden_size: [8, 16], min_token_count: 1, learning_rate: 0.1, batch_size: 6, max_epochs: 3}
"""


def store_of(path, images=IMAGES, features=None):
    rng = np.random.default_rng(len(path.name))
    features = rng.normal(size=(len(images), 5)) if features is None else features
    encoder = Encoder(name=f"{path.name}-net", feature_size=features.shape[1])
    return write_store(path, images, features.astype(np.float32), encoder, source="test")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Only one of its stores tells the animals apart."""
    folder = tmp_path_factory.mktemp("stores")
    store_of(folder / "noise")
    store_of(folder / "onehot", features=np.eye(3)[np.arange(len(IMAGES)) % 3])
    return folder


def search(home, name, *overrides, **options):
    sources = space_from(home, SPACE, *overrides).sources
    stores = {label: Store(home / source) for label, source in sources.items()}
    return run_without_ray(home / name, stores, *overrides, text=SPACE, **options)


@pytest.fixture(scope="module")
def run(home):
    return search(home, "run")


@pytest.fixture
def dry_run(captune, home, monkeypatch):
    monkeypatch.chdir(home)
    return lambda *flags: captune("run", write_space(home, SPACE), "--dry-run", *flags)


def test_every_store_is_searched_and_the_model_carries_the_winners_encoder(run, home):
    tried = {(row["features"], row["hidden_size"]) for row in read_trials(run)}
    assert tried == {(label, size) for label in ("blind", "sharp") for size in ("8", "16")}
    assert read_json(run / "summary.json")["best"]["parameters"]["features"] == "sharp"
    assert read_json(run / "model" / "model.json")["encoder"]["name"] == "onehot-net"
    written = load_model(run / "model").caption_features(np.eye(3, dtype=np.float32))
    assert written == captions_of(run) == [f"a {animal} naps" for animal in ANIMALS]


def test_the_best_config_trains_the_winner_again_from_any_folder(run, captune, tmp_path):
    seed, _ = read_json(run / "summary.json")["best"]["seeds"]
    flags = ("--seed", seed["seed"], "--threads", 1, "--out", tmp_path)
    captune("train", run / "best_config.yaml", *flags).succeeded()
    assert read_json(tmp_path / "metrics.json")["test"] == seed["test"]
    captune("train", run / "best_config.yaml", *flags, "--set", "parameters.features=blind")
    assert read_json(tmp_path / "model" / "model.json")["encoder"]["name"] == "noise-net"


def test_a_store_with_no_finalist_is_still_set_against_the_winner(run, captune):
    scores = [float(row["score"]) for row in read_trials(run) if row["features"] == "blind"]
    blind, sharp = read_json(run / "summary.json")["encoders"]
    assert (blind["fresh_seeds"], sharp["fresh_seeds"], sharp["against_winner"]) == (0, 2, None)
    assert blind["val"]["mean"] == pytest.approx(max(scores))
    assert blind["against_winner"]["mean"] == pytest.approx(max(scores) - sharp["val"]["mean"])
    page = (run / "report.md").read_text()
    assert f"| blind | noise-net | 2 | 2 | {max(scores):.3f} | {median(scores):.3f} |" in page
    assert "| blind | worse |" in page
    assert "encoder noise-net" in captune("info", run).succeeded().out


def test_a_run_continues_only_on_the_stores_that_it_began_with(run, home):
    store_of(home / "another")
    for change, words in {
        "data.blind=another": "another differs from the run's data, noise",
        "data.third=another": "parameters.features was",
        "data=onehot": "`data` had labels",
    }.items():
        with pytest.raises(OtherSearchError, match=words):
            search(home, "run", change)
    journal = (run / "journal.jsonl").read_bytes()
    assert (search(home, "run") / "journal.jsonl").read_bytes() == journal


def test_reuse_knows_a_store_by_its_content_and_not_by_its_label(run, home, captune):
    def trained(run):
        starts = read_events(run, "trial_started")
        return {s["parameters"].get("features") for s in starts if not s["reused_from"]}

    alone = search(home, "alone", "data=onehot", reuse=[run])
    assert trained(alone) == set()
    swapped = search(home, "swapped", "data={sharp: noise, new: onehot}", reuse=[alone])
    assert trained(swapped) == {"sharp"}
    compared = captune("compare", run, alone, swapped).succeeded().out
    assert compared.count("onehot-net") == 3


@pytest.mark.parametrize(
    "entries",
    [
        ["architecture=[merge, attention]"],
        ["architecture={by: features, blind: [merge, attention], sharp: merge}"],
        ["architecture={values: attention, when: {layers: 2}}", "layers={low: 1, high: 3}"],
        ["architecture=transformer", "looks_at=[vector, grid]", "hidden_size=[8, 9]", "heads=2"],
    ],
)
def test_a_decoder_that_can_meet_a_store_with_no_grid_is_refused_with_a_remedy(
    dry_run, tmp_path, entries
):
    grid = Grid(np.ones((len(IMAGES), 4, 2), np.float16), None)
    encoder = Encoder(name=None, feature_size=3, grid=GridShape(patches=4, width=2, columns=2))
    write_store(
        tmp_path / "s",
        IMAGES,
        np.eye(3)[np.arange(len(IMAGES)) % 3],
        encoder,
        source="test",
        grid=grid,
    )
    flags = [f"--set=data.sharp={tmp_path / 's'}", *(f"--set=parameters.{e}" for e in entries)]
    (refusal := dry_run(*flags)).refused("needs a grid", "noise has one vector", "--grid")
    dry_run(*flags, *shlex.split(refusal.err.splitlines()[-1])).succeeded()


def changed(row, **changes):
    return [replace(image, **changes) if n == row else image for n, image in enumerate(IMAGES)]


@pytest.mark.parametrize(
    ("images", "words"),
    [
        (IMAGES[1:], "photos differ: only a has 0.jpg"),
        (changed(1, split="val"), "splits differ for 1 photo: 1.jpg has 'train' in a, and 'val'"),
        (changed(32, captions=["Naps"]), "captions differ for 1 photo: 32.jpg has .*'Naps'] in b"),
        (IMAGES[::-1], "another order: number 1 is 0.jpg in a, and 32.jpg in b"),
        (IMAGES, "a has version 3 of the tokenizer, and b has version 1"),
    ],
)
def test_stores_that_differ_in_more_than_features_are_refused(
    home, tmp_path, monkeypatch, images, words
):
    monkeypatch.setattr(tokenizer, "VERSION", 1)
    with pytest.raises(InputError, match=words):
        Stores({"a": Store(home / "noise"), "b": store_of(tmp_path / "b", images)})


@pytest.mark.parametrize(
    ("flags", "features", "sized_by"),
    [
        ("", "[blind, sharp]", "noise"),
        ("--set parameters.features=SHARP --set data.blind=absent", "sharp", "onehot"),
        ("--data 50=onehot --data b=noise", "['50', b]", "noise"),
        ("--data noise --set parameters.features=sharp", "sharp", "noise"),
        ("--data onehot", None, "onehot"),
    ],
)
def test_flags_choose_among_the_stores_or_replace_them(dry_run, flags, features, sized_by):
    result = dry_run(*flags.split()).succeeded()
    assert f"  features: {features}\n" in result.out if features else "features" not in result.out
    assert f"as in {sized_by}." in result.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--set parameters.features=sharq", "not a label of `data`. Did you mean 'sharp'?"),
        ("--set data=[noise,onehot]", 'data: {"noise": "noise", "onehot": "onehot"}'),
        ("--set data=noise --set parameters.features=a", "data: {LABEL: STORE, ...}"),
        ("--set data.blind=[a]", "data.blind: expected one store's path"),
        ("--set data={}", "names no store"),
        ("--data noise --set parameters.features=[blind,sharp]", "--data blind=STORE"),
        ("--data a=noise --data onehot", "--data onehot has no label"),
        ("--data a=", "expected one store's path"),
        ("--data a=noise --data b=demo", "their photos differ"),
    ],
)
def test_a_mistake_in_naming_stores_is_explained(dry_run, flags, words):
    dry_run(*shlex.split(flags)).refused(words)

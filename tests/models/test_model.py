"""What an exported model takes: photos in every form, and patches."""

import json
import shlex
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from data.errors import InputError
from data.prepare.build import Request, prepare
from data.prepare.catalog import open_data
from data.store.reader import Store
from models.saved.folder import export_model
from models.saved.model import load_model
from models.saved.photos import pictures_in
from models.settings import Decoding
from models.training.trainer import Trainer
from tests.data.photos import picture, write_photos
from tests.helpers import captions_of, small

RGB = np.asarray(picture(0))
GREY = np.asarray(picture(0).convert("L"))
# Sampled captions change with the least change in what the network is given.
SAMPLING = Decoding(temperature=1)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (RGB, RGB),
        (RGB / 255, RGB),
        (RGB[:, ::-1], RGB[:, ::-1]),
        (RGB.transpose(2, 0, 1), RGB),
        (torch.tensor(RGB).permute(2, 0, 1).div(255).requires_grad_(), RGB),
        (torch.ones(3, 32, 48, dtype=torch.bfloat16), 255),
        (np.dstack([RGB, GREY * 0]), 255),
        (GREY, GREY[:, :, None]),
        (GREY[None], GREY[:, :, None]),
    ],
)
def test_an_array_is_the_photo_that_it_shows(given, wanted):
    for form, count in ((given, 1), ([given, given], 2)):
        pictures = list(pictures_in(form))
        assert [(one.mode, one.size) for one in pictures] == [("RGB", (48, 32))] * count
        assert (np.asarray(pictures[-1]) == wanted).all()


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (RGB.astype(float), "floats from 0 to 1"),
        (RGB / 128 - 1, "do not normalise"),
        (RGB * np.nan, "nan"),
        (RGB.astype(np.uint16), "which value is white"),
        (RGB[:3], "first or last"),
        (np.stack([GREY] * 5), "even if it is grey"),
        (RGB[:0], "not a photo"),
        (RGB.tolist(), "type list"),
        (b"bytes", "type bytes"),
        (None, "type NoneType"),
    ],
)
def test_an_array_that_is_ambiguous_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        list(pictures_in(given))


def exported(store, folder, architecture="attention"):
    """The model, and the captions of its training for the validation split."""
    trainer = Trainer(store, small(architecture=architecture, min_token_count=1, max_epochs=1))
    trainer.run_epoch()
    export_model(trainer, SAMPLING, folder)
    captions = [trainer.vocabulary.text(c) for c in trainer.validation.caption(SAMPLING)]
    assert len(set(captions)) > 1
    return load_model(folder), captions


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_encoder):
    write_photos((folder := tmp_path_factory.mktemp("patches")) / "photos", 40)
    _, name, _, weights = tiny_encoder
    prepare(Request(folder / "photos", folder / "store", encoder=name, weights=weights, grid=2))
    return folder


def test_photos_and_patches_get_the_captions_of_the_training(folder, captune, tmp_path):
    store = Store(folder / "store")
    model, captions = exported(store, tmp_path / "model")
    names, rows = store.image_names("val"), store.rows("val")
    paths = [folder / "photos" / name for name in names]
    batch = np.stack([Image.open(path) for path in paths])
    assert model.caption(paths) == model.caption(batch) == captions
    assert model.caption(torch.tensor(batch).permute(0, 3, 1, 2) / 255) == captions
    assert model.caption(batch[0]) == captions[0]
    vectors, grid = store.features[rows], store.grid[rows]
    for patches in (
        grid,
        grid.patches.astype(float),
        list(grid.patches.reshape(len(rows), 2, 2, -1)),
    ):
        assert model.caption_features(vectors, grid=patches) == captions
    np.savez(tmp_path / "f.npz", names=names, features=vectors, grid=grid.patches)
    for flags in (["--features", tmp_path / "f.npz"], ["--data", store.path, "--split", "val"]):
        said = captune("caption", tmp_path / "model", *flags, "--json").succeeded()
        assert [entry["caption"] for entry in json.loads(said.out)] == captions
    for features, patches, words in [
        (vectors, None, "2x2 patches of 96 features"),
        (grid.patches, None, "patches as `grid`"),
        (vectors, grid.patches[:, :3], "has 3 patches"),
        (vectors, grid.patches[:2], "a row for each"),
    ]:
        with pytest.raises(InputError, match=words):
            model.caption_features(features, grid=patches)


def test_a_store_with_another_grid_is_refused_with_a_remedy(
    grid_store, captune, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    exported(grid_store, tmp_path / "model", "transformer")
    (said := captune("caption", "model", "--data", "demo")).refused("2x2", "no grid")
    _, *arguments = shlex.split(said.err.split("`")[-2])
    captune(*arguments).succeeded()
    said = captune("caption", "model", "--data", arguments[-1], "--no-repeat-ngram", 1).succeeded()
    captions = [entry["caption"].split() for entry in json.loads(said.out)]
    assert all(len(set(words)) == len(words) for words in captions)
    assert load_model("model").caption(picture(0), no_repeat_ngram=1)


@pytest.mark.parametrize("architecture", ["attention", "merge"])
def test_regions_get_the_captions_of_the_training(folder, captune, tmp_path, architecture):
    rng, files = np.random.default_rng(0), tmp_path / "regions"
    files.mkdir()
    for number in range(1, 41):
        np.savez(files / f"img{number:02}", feat=rng.normal(size=(1 + number % 7, 12)))
    store = prepare(Request(folder / "photos", tmp_path / "s", features=files, encoder="resnet18"))
    model, captions = exported(store, tmp_path / "model", architecture)
    stems = [name.removesuffix(".jpg") for name in store.image_names("val")]
    regions = [np.load(files / f"{stem}.npz")["feat"] for stem in stems]
    assert model.caption_features(regions) == captions
    assert model.caption_features(store.grid.patches[store.rows("val")]) == captions
    for count in (1, 30):
        assert model.caption_features([rng.normal(size=(count, 12))])
    said = captune("caption", tmp_path / "model", "--features", files).succeeded()
    by_stem = dict(line.split("\t") for line in said.out.splitlines())
    assert [by_stem[stem] for stem in stems] == captions
    with pytest.raises(InputError, match="cannot read photos"):
        model.caption(picture(0))


@pytest.mark.parametrize("side", [1, 3])
def test_a_model_of_a_shrunk_map_shrinks_the_maps_that_it_is_given(folder, tmp_path, side):
    maps = np.random.default_rng(0).normal(size=(40, 12, 5, 5))
    maps[:, :, 3:] = 0
    np.save(tmp_path / "f.npy", maps)
    store = prepare(
        Request(folder / "photos", tmp_path / "s", features=tmp_path / "f.npy", grid=side)
    )
    model, captions = exported(store, tmp_path / "model")
    for given in (maps, store.grid.patches):
        assert model.caption_features(given[store.rows("val")]) == captions


def test_a_model_has_its_class_as_it_is_on_disk(tmp_path, captune, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    code = tmp_path / "held_net.py"
    code.write_text("from models.architectures.recurrent import Merge\nclass Net(Merge): ...\n")
    parameters = "{architecture: 'held_net:Net', hidden_size: 8, max_epochs: 1}"
    (tmp_path / "config.yaml").write_text(f"parameters: {parameters}")
    captune("train", "config.yaml", "--data", "demo", "--out", "out").succeeded()
    held = sys.modules["held_net"]
    held.Net.start = None  # As if the notebook had imported it before an edit.
    store = open_data("demo")
    captions = load_model("out/model").caption_features(store.features[store.rows("test")])
    assert (captions, sys.modules.pop("held_net")) == (captions_of(tmp_path / "out"), held)

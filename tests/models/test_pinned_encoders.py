"""A model's encoder cannot change under it. The hub is a cache folder that the tests lay out."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file, save_file

from data.encoders import PhotoEncoder
from data.encoders.extraction import Extraction
from data.errors import InputError
from data.io.archives import Member
from data.io.cache import cache_path
from data.prepare import catalog
from data.prepare.build import Request, prepare
from data.prepare.command import how_to_add_a_grid
from data.store.encoder import DEFAULT_ENCODER, RESNET_50, encoder_to_use
from data.store.reader import Store
from models.saved.folder import export_model
from models.saved.inputs import open_fitting_store
from models.saved.model import load_model
from models.settings import Decoding
from models.training.trainer import Trainer
from tests.data.photos import write_photos
from tests.data.test_hugging_face import VIT, edit_config
from tests.helpers import read_json, small

FIRST, SECOND = "1" * 40, "2" * 40
TIMM = "test_resnet"
# Sampled captions change with the least change in what the network is given.
SAMPLING = Decoding(temperature=1)


def save_encoder(name, folder, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    if name == TIMM:
        save_file(timm.create_model(name).state_dict(), folder / "model.safetensors")
    else:
        transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**VIT)).save_pretrained(
            folder
        )
        transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Make a commit the `main` of a model, with the weights of a seed. Returns its folder."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def commit(name, revision=FIRST, seed=0):
        repository = timm.get_pretrained_cfg(name).hf_hub_id if name == TIMM else name
        cached = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        (cached / "refs").mkdir(parents=True, exist_ok=True)
        (cached / "refs" / "main").write_text(revision)
        return save_encoder(name, cached / "snapshots" / revision, seed)

    return commit


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    write_photos(folder := tmp_path_factory.mktemp("photos"), 20)
    return folder


def trained(store, folder):
    """Export a model to `folder`, and return its captions of the training photos' features."""
    trainer = Trainer(store, small(min_token_count=1, max_epochs=1))
    trainer.run_epoch()
    export_model(trainer, SAMPLING, folder)
    rows = store.rows("train")
    given = store.grid[rows] if store.manifest.encoder.is_averaged else store.features[rows]
    return load_model(folder).caption_features(given)


def captions(model, store, photos):
    return load_model(model).caption([photos / name for name in store.image_names("train")])


@pytest.mark.parametrize("name", [DEFAULT_ENCODER, TIMM])
def test_a_model_keeps_to_its_revision_and_refuses_other_weights(
    name, publish, photos, captune, tmp_path
):
    first = publish(name)
    store = prepare(Request(photos, tmp_path / "s", encoder=name if name == TIMM else None))
    assert f"{name}@{FIRST}" in store.manifest.arguments
    expected = trained(store, model := tmp_path / "model")
    publish(name, SECOND, seed=1)
    assert captions(model, store, photos) == expected

    prepare(Request(photos, later := tmp_path / "later", encoder=name))
    (said := captune("caption", model, "--data", later)).refused(FIRST[:12], SECOND[:12])
    remedy = shlex.split(said.err.rpartition(" with ")[2].rstrip(".\n"))
    captune("prepare", photos, *remedy, "--precision", "bfloat16", "--out", later).succeeded()
    captune("caption", model, "--data", later).succeeded()

    shutil.rmtree(first)
    captune("caption", model, photos).refused("other weights", FIRST)
    publish(name, "3" * 40)  # A commit that leaves the first weights as they were.
    assert captions(model, store, photos) == expected
    publish(name, FIRST, seed=2)  # A mirror that puts other weights under the first commit.
    captune("caption", model, photos).refused("other weights")


def test_torchvisions_weights_are_known_by_their_probe(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (folder := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    file = folder / Path(torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.url).name
    monkeypatch.setattr("data.encoders.check_features", lambda *_: 1024)
    probes = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        torch.save(torchvision.models.shufflenet_v2_x0_5().state_dict(), file)
        probes.append(PhotoEncoder("torchvision:shufflenet_v2_x0_5").record.probe)
    assert [probes[0].difference_from(probe) for probe in probes[1:]] == [None, "weights"]


def test_a_probe_survives_bfloat16_but_not_fine_tuning_or_a_crop(tiny_encoder, tmp_path):
    _, name, _, weights = tiny_encoder
    probe = PhotoEncoder(name, weights).record.probe
    with torch.autocast("cpu", torch.bfloat16):
        assert PhotoEncoder(name, weights, precision="bfloat16").record.probe == probe
    torch.manual_seed(0)
    tuned = {k: t * (1 + 0.01 * torch.randn(t.shape)) for k, t in load_file(weights).items()}
    torch.save(tuned, tmp_path / "tuned.pth")
    assert (
        probe.difference_from(PhotoEncoder(name, tmp_path / "tuned.pth").record.probe) == "weights"
    )
    for change in ({"crop_pct": 0.875}, {"mean": (0.485, 0.456, 0.406)}):
        other = PhotoEncoder(name, weights, change).record.probe
        assert probe.difference_from(other) == "preprocessing"


def test_an_extraction_is_continued_only_under_its_own_weights(publish, photos, tmp_path):
    members = {row: Member.of_file(photos / f"img0{row + 1}.jpg") for row in range(3)}
    publish(TIMM)
    Extraction(PhotoEncoder(TIMM), tmp_path).run(members)
    for revision, seed, done in ((FIRST, 0, 3), (FIRST, 1, 0), (SECOND, 1, 0)):
        publish(TIMM, revision, seed)
        assert Extraction(PhotoEncoder(TIMM), tmp_path).count_done(members) == done


@pytest.mark.parametrize("moved", ["before training", "after training"])
@pytest.mark.parametrize("name", [DEFAULT_ENCODER, TIMM])
def test_a_model_carries_local_weights_and_not_their_path(name, moved, photos, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    folder = save_encoder(name, old / "weights" / "mine")
    flags = {"encoder": name, "weights": folder / "model.safetensors"}
    if name != TIMM:
        flags = {"encoder": str(folder)}
        edit_config(folder, _name_or_path=str(folder))
    prepare(Request(photos, old / "s", **flags))
    project = old.rename(new) if moved == "before training" else old
    expected = trained(store := Store(project / "s"), project / "model")
    model = (project / "model").rename(tmp_path / "shared")
    shutil.rmtree(project / "weights")
    assert captions(model, store, photos) == expected
    assert not [file for file in model.rglob("*.json") if str(tmp_path) in file.read_text()]
    if name != TIMM:
        edit_config(model / "encoder", hidden_act="relu")
        with pytest.raises(InputError, match="has changed"):
            captions(model, store, photos)


def test_a_record_without_a_probe_still_captions(publish, photos, captune, tmp_path):
    publish(TIMM)
    store = prepare(Request(photos, tmp_path / "s", encoder=TIMM))
    expected = trained(store, model := tmp_path / "model")
    about = read_json(model / "model.json")
    for key in ("revision", "probe", "feature_mean"):
        del about["encoder"][key]
    del about["encoder"]["preprocessing"]["recipe"], about["check"]
    (model / "model.json").write_text(json.dumps(about))
    assert captions(model, store, photos) == expected
    captune("caption", model, "--data", store.path).succeeded()


def test_preprocessing_that_nothing_states_is_refused(tiny_encoder, tmp_path):
    with pytest.raises(InputError, match=r"does not say its prep.*vit_base_patch16_224\.\w+"):
        PhotoEncoder("vit_base_patch16_224", tiny_encoder[3])
    settings = save_encoder(DEFAULT_ENCODER, tmp_path) / "preprocessor_config.json"
    settings.write_text('{"image_processor_type": "SiglipImageProcessor"}')
    for _ in ("empty", "absent"):
        with pytest.raises(InputError, match=r"does not say how.*preprocessor_config\.json"):
            PhotoEncoder(str(tmp_path))
        settings.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("made_with", "has_photos", "is_known"),
    [
        ({}, True, True),
        ({"crop_mode": "squash", "crop_pct": 1.0}, True, True),
        ({"std": (1, 1, 1)}, True, False),
        ({}, False, False),
    ],
)
def test_features_from_elsewhere_lead_to_photos_only_if_they_are_reproduced(
    made_with, has_photos, is_known, publish, photos, tmp_path
):
    publish(TIMM)
    encoder, paths = PhotoEncoder(TIMM, preprocessing=made_with), sorted(photos.glob("*.jpg"))
    features = encoder.encode([encoder.transform(Image.open(path)) for path in paths])
    np.savez(file := tmp_path / "f.npz", names=[path.name for path in paths], features=features)
    images = photos if has_photos else None
    store = prepare(Request(photos, tmp_path / "s", images, features=file, encoder=TIMM))
    expected = trained(store, model := tmp_path / "model")
    if is_known:
        assert captions(model, store, photos) == expected
    else:
        with pytest.raises(InputError, match=r"made elsewhere.*--images"):
            captions(model, store, photos)


def test_a_model_of_maps_from_elsewhere_encodes_photos_as_they_were(publish, photos, tmp_path):
    publish(TIMM)
    own = prepare(Request(photos, tmp_path / "own", encoder=TIMM, grid=2))
    np.save(file := tmp_path / "f.npy", own.grid.patches.reshape(20, 2, 2, -1))
    store = prepare(Request(photos, tmp_path / "s", photos, features=file, encoder=TIMM))
    assert trained(store, tmp_path / "model") == captions(tmp_path / "model", store, photos)
    # A ResNet's own vector is the mean of its patches.
    assert open_fitting_store(str(own.path), "test", store.manifest.encoder, needs_grid=False)


def test_unnamed_features_of_another_encoder_are_refused(photos, captune, tmp_path):
    random = np.random.default_rng(0)
    usual, other = random.normal(size=(2, 128))
    for name, mean in (("s", usual), ("same", usual + other / 2), ("other", other)):
        np.save(file := tmp_path / "f.npy", mean + random.normal(size=(20, 128)))
        prepare(Request(photos, tmp_path / name, features=file, feature_order="captions"))
    trained(Store(tmp_path / "s"), model := tmp_path / "model")
    captune("caption", model, "--data", tmp_path / "same").succeeded()
    captune("caption", model, "--data", tmp_path / "other").refused("another encoder")


def test_weights_alone_are_taken_for_resnet_50s():
    assert encoder_to_use(None, Path("weights.pth")) == RESNET_50
    assert encoder_to_use(None, None) == "google/siglip-base-patch16-224"


def test_a_cached_set_keeps_its_encoder(publish, photos, captune, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(catalog, "fetch", lambda *_: photos / "captions.csv")
    for name in (TIMM, DEFAULT_ENCODER):
        publish(name)
    before = prepare(Request(photos, cache_path("flickr8k"), encoder=TIMM))
    publish(TIMM, SECOND, seed=1)
    assert "keeps its encoder" in captune("prepare", "flickr8k", "--images", photos).succeeded().err
    assert (again := Store(cache_path("flickr8k"))).content_hash == before.content_hash
    assert f"--encoder {TIMM}@{FIRST}" in how_to_add_a_grid(again)
    captune("prepare", "flickr8k", "--images", photos, "--out", tmp_path / "s").succeeded()
    assert Store(tmp_path / "s").manifest.encoder.name == DEFAULT_ENCODER

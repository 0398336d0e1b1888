"""`captune export --format onnx`, against the models that its folders came from."""

import re
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import ExifTags, Image
from safetensors.torch import save_file
from torchvision.models import resnet18

from data.encoders import PhotoEncoder
from data.io.files import write_json
from data.prepare.build import Request, prepare
from data.store.reader import Store
from models.architectures import FROM_SCRATCH, configure
from models.export.onnx.encoder import write_encoder
from models.export.onnx.runtime.model import Model, _Graph
from models.saved.folder import export_model
from models.saved.model import load_model
from models.settings import Decoding
from models.training.trainer import Trainer
from search.api import export as api
from tests.conftest import SAMPLES
from tests.data.photos import picture, write_photos
from tests.data.test_hugging_face import VIT
from tests.data.test_photo_formats import HEIC, RGB, deepened, png
from tests.helpers import REGIONS, ROOT, Command, make_store, read_json, small

CAPTIONS = ["The dog's ball is red", "A man's cat sleeps here", "猫が cat 走る", "Two boys swim"]
# Sampled captions change with the least change in the logits.
SAMPLING = Decoding(temperature=1, max_length=8)
BEAM = Decoding(beam_width=3, length_penalty=1.5, no_repeat_ngram=2, max_length=8)
# Runs a script where any other package than these cannot be imported.
ALONE = """
import runpy, sys
class Only:
    def find_spec(name, *_):
        allowed = {*sys.stdlib_module_names, "numpy", "onnxruntime", "PIL", "captune_onnx"}
        if name.partition(".")[0] not in allowed and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(f"No module named {name!r}")
sys.meta_path.insert(0, Only)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_script(export, *arguments):
    with Command("-c", ALONE, export / "caption.py", *arguments, cwd=export.parent) as command:
        return command.finish()


def saved(folder, store, parameters, decoding=SAMPLING):
    """An untrained model with large weights, whose captions differ from image to image."""
    trainer = Trainer(store, parameters.model_copy(update={"min_token_count": 1}), seed=3)
    with torch.no_grad():
        for weight in trainer.network.parameters():
            weight.add_(torch.randn(weight.shape, generator=torch.manual_seed(0)) * 0.3)
    export_model(trainer, decoding, folder / "model")
    return folder / "model"


@pytest.fixture
def export(captune, tmp_path):
    return lambda model, *flags: captune(
        "export", model, "--format", "onnx", "--out", tmp_path / "onnx", *flags
    )


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    splits = {"train": [CAPTIONS] * 8, "val": [CAPTIONS] * 2, "test": [CAPTIONS] * 2}
    return make_store(tmp_path_factory.mktemp("regions"), grid=REGIONS, **splits)


OPTIONS = {
    "pre_inject": ({"cell": "rnn", "feature_norm": "centred_l2"}, SAMPLING),
    "par_inject": ({"cell": "gru", "layers": 2}, BEAM),
    "init_inject": ({"layers": 2, "embeddings": "tied"}, SAMPLING),
    "transformer": ({"layers": 1}, BEAM),
}
WITH_AN_ENCODER = {"attention", "merge"}  # Later tests export these.


@pytest.mark.parametrize(
    "name", [*sorted(FROM_SCRATCH.keys() - WITH_AN_ENCODER), "tests.export.networks:Remembering"]
)
def test_a_decoder_writes_the_models_captions(name, regions, export, tmp_path):
    options, decoding = OPTIONS.get(name, ({}, BEAM))
    named = {"architecture": name}
    parameters = small(**named, **options) if name in FROM_SCRATCH else configure(named)
    model = saved(tmp_path, regions, parameters, decoding)
    assert "and no photos" in export(model).succeeded().err
    given = {"features": regions.features, "grid": regions.grid.patches}
    wanted = load_model(model).caption_features(**given)
    assert Model(tmp_path / "onnx").caption_features(**given) == wanted
    assert len(set(wanted)) > 3
    if decoding is SAMPLING:
        assert "'s" in str(wanted)
        assert re.search("[猫が走る]{2}", str(wanted))


@pytest.fixture(scope="module")
def with_encoder(tmp_path_factory, tiny_encoder):
    """A folder with `model`, which attends to the patches of a timm encoder, and its `onnx`."""
    folder = tmp_path_factory.mktemp("with_encoder")
    write_photos(folder / "photos")
    encoder = {"encoder": tiny_encoder[1], "weights": tiny_encoder[3], "grid": 2}
    prepare(Request(folder / "photos" / "captions.csv", folder / "store", **encoder))
    model = saved(folder, Store(folder / "store"), small(architecture="attention"))
    api.export(model, format="onnx", out=folder / "onnx")
    return folder


def test_photos_are_read_as_captune_reads_them(with_encoder, captune, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    picture(1).save(tmp_path / "turned.jpg", exif=exif)
    Image.fromarray(np.dstack([RGB, RGB[..., 0]])).save(tmp_path / "clear.png")
    (tmp_path / "deep.png").write_bytes(png(deepened(RGB, 12)))
    picture(2).convert("CMYK").save(tmp_path / "print.tif")
    picture(3, (900, 20)).save(tmp_path / "thin\tstrip.webp")
    (tmp_path / "._hidden.jpg").touch()
    ours = run_script(with_encoder / "onnx", tmp_path).succeeded().out
    assert ours == captune("caption", with_encoder / "model", tmp_path).succeeded().out
    assert len({line.split("\t")[1] for line in ours.splitlines()}) == 5


def test_what_cannot_be_read_is_named_and_the_rest_is_captioned(with_encoder, tmp_path):
    picture(0).save(tmp_path / "camera.nef", "TIFF")
    (tmp_path / "text.jpg").write_text("no photo")
    phone = shutil.copy(next(HEIC.glob("*.heic")), tmp_path)
    photos = [*tmp_path.iterdir(), "absent.jpg", "photos/img01.jpg"]
    finished = run_script(with_encoder / "onnx", *photos)
    finished.refused("camera RAW", "not an image", "pi_heif", "absent.jpg was skipped (No such")
    model = load_model(with_encoder / "model")
    assert finished.out == f"photos/img01.jpg\t{model.caption(with_encoder / photos[-1])}\n"
    assert Model(with_encoder / "onnx").caption(phone) == model.caption(phone)


def test_the_cards_python_prints_a_caption(with_encoder, tmp_path):
    folder = shutil.copytree(with_encoder / "onnx", tmp_path / "moved")
    picture(0).save(folder / "photo.jpg")
    [code] = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    told = "import os; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    with Command("-c", code + told, cwd=folder, ORT_DISABLE_TELEMETRY="") as command:
        printed = command.finish().succeeded().out
    assert printed == load_model(with_encoder / "model").caption(folder / "photo.jpg") + "\n"


def test_no_file_holds_a_path_of_this_machine(with_encoder):
    private = [str(ROOT), str(with_encoder.parent), sys.prefix, "site-packages", "stack_trace"]
    files = [file for file in (with_encoder / "onnx").rglob("*.*") if file.suffix != ".pyc"]
    assert sum(file.suffix == ".onnx" for file in files) == 3
    for file in files:
        assert not [text for text in private if text.encode() in file.read_bytes()], file


def test_the_demos_model_takes_photos(demo_store, export, tmp_path):
    export(model := saved(tmp_path, demo_store, small())).succeeded()
    photos = [picture(number) for number in range(4)]
    assert list(map(Model(tmp_path / "onnx").caption, photos)) == load_model(model).caption(photos)


def of_hugging_face(folder):
    transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**VIT)).save_pretrained(folder)
    transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return PhotoEncoder(str(folder), grid=3)


def of_torchvision(folder):
    save_file(resnet18().state_dict(), weights := folder / "weights.safetensors")
    return PhotoEncoder("torchvision:resnet18", weights, grid=3)


@pytest.mark.parametrize("make", [of_hugging_face, of_torchvision])
def test_another_librarys_encoder_gives_its_features_and_patches(make, tmp_path):
    torch.manual_seed(0)
    encoder = make(tmp_path)
    features, patches = encoder.encode_with_grid([encoder.transform(picture(0))])
    preprocessing = write_encoder(encoder, tmp_path)
    ours = _Graph(tmp_path / "encoder.onnx", 1)({"pixels": preprocessing(picture(0))[None]})
    np.testing.assert_allclose(ours["features"], features, atol=1e-4)
    np.testing.assert_allclose(ours["patches"], patches, rtol=1e-3, atol=1e-4)


def test_a_run_of_the_first_release_with_its_own_class(released, export, captune, tmp_path):
    export("own").succeeded()
    np.save(features := tmp_path / "features.npy", Store(released / "store").features)
    ours = run_script(tmp_path / "onnx", "--features", features).succeeded().out
    assert ours == captune("caption", "own", "--features", features).succeeded().out


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Branching", ["cannot be exported", "`if words.ids.sum() > 3:` in networks.py"]),
        ("Counting", ["gives other logits in ONNX"]),
        ("HasANumber", ["`steps` in its state is not a tensor"]),
    ],
)
def test_what_cannot_be_exported_says_why_and_replaces_nothing(
    name, words, regions, with_encoder, export, tmp_path
):
    earlier = shutil.copytree(with_encoder / "onnx", tmp_path / "onnx")
    before = {file: file.read_bytes() for file in earlier.rglob("*") if file.is_file()}
    parameters = configure({"architecture": f"tests.export.networks:{name}"})
    finished = export(saved(tmp_path, regions, parameters))
    finished.refused(name, *words)
    assert len(finished.err.splitlines()) <= 2
    assert {file: file.read_bytes() for file in earlier.rglob("*") if file.is_file()} == before


def test_mistakes_are_refused_before_any_work(captune, export, monkeypatch, tmp_path):
    model = SAMPLES / "version-2" / "model"
    captune("export", model, "--format", "peft", "--out", tmp_path).refused("--format onnx")
    adapter = shutil.copytree(model, tmp_path / "adapter")
    changes = {"kind": "adapter", "parameters": {"architecture": "pretrained"}}
    write_json(adapter / "model.json", read_json(model / "model.json") | changes)
    export(adapter).refused("--format peft")
    export(tmp_path).refused("has no model.json")
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx" / "README.md").write_text("mine")
    export(model).refused("Choose another --out")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    export(model).refused("pip install '.[onnx]'")

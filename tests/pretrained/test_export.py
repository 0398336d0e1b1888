"""`export --format peft`: the README's own Python, against the model that was exported."""

import json
import re
import shutil
import sys
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import GenerationConfig

from data.errors import CaptuneError
from models.export import peft_decoding
from models.saved.folder import export_model
from models.saved.model import load_model
from models.saved.photos import pictures_in
from models.settings import Decoding
from search.api.export import export
from tests.data.test_hugging_face import edit_config
from tests.data.test_photo_formats import RGB, deepened, png
from tests.pretrained.plain import new_trainer, with_random_adapter
from tests.tiny_models import tiny_model, tiny_store

PROMPT = 'Describe "this" {photo}\n```\n<image> in one \\ sentence'
DECODINGS = [
    {"max_length": 3},
    {"no_repeat_ngram": 1},
    {"beam_width": 3},
    {"beam_width": 4, "length_penalty": 1.0, "no_repeat_ngram": 2, "max_length": 12},
]


@pytest.fixture(scope="module")
def saved(tiny, tmp_path_factory):
    """A function from a family to a model's folder. SmolVLM's has learned to end its captions."""

    @cache
    def of(family):
        trainer = new_trainer(tiny(family).store, prompt=PROMPT, learning_rate=0.02, lora_alpha=8)
        if family == "idefics3":
            trainer.likelihood_epoch(1).train()
            trainer.likelihood_epoch(2).train()
        else:
            with_random_adapter(trainer)
        export_model(trainer, Decoding(max_length=6), folder := tmp_path_factory.mktemp("model"))
        return folder

    return of


@pytest.fixture
def run_readme(monkeypatch, capsys):
    """Run an export's first block of Python on a photo. Returns its output and its variables."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(folder, photo):
        monkeypatch.chdir(folder)
        shutil.copy(photo, "photo.jpg")  # A format is told by content.
        code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
        capsys.readouterr()
        exec(code, names := {})
        return capsys.readouterr().out, names

    yield run
    for name in [name for name in sys.modules if name.startswith("captune_")]:
        del sys.modules[name]


def test_the_readme_prints_the_models_caption_in_any_decoding(
    saved, tiny, family, tmp_path, run_readme
):
    out, model = (
        export(saved(family), format="peft", out=tmp_path / "out"),
        load_model(saved(family)),
    )
    printed, names = run_readme(out, tiny(family).photos / "01.png")
    assert printed == model.caption("photo.jpg") + "\n"
    given = names["model"], names["processor"], names["inputs"]
    for how in DECODINGS if family == "idefics3" else DECODINGS[2:3]:
        assert names["write_caption"](*given, **how) == model.caption("photo.jpg", **how)


def test_the_folder_is_pefts_and_names_no_path(saved, tiny, tmp_path, run_readme):
    out = export(saved("idefics3"), format="peft", out=tmp_path / "out")
    _, names = run_readme(out, tiny().photos / "02.png")
    names["model"].save_pretrained(again := tmp_path / "again", save_embedding_layers=False)
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        assert (again / name).read_bytes() == (out / name).read_bytes()
    for file in (file for file in out.rglob("*.*") if file.suffix != ".pyc"):
        assert bytes(tmp_path.parent) not in file.read_bytes()
    code = "".join(file.read_text() for file in out.rglob("*.py"))
    imported = set(re.findall(r"^(?:from|import) (\w+)", code, re.M)) - sys.stdlib_module_names
    assert imported == {"regex", "torch", "transformers", "numpy", "PIL", "captune_images"}
    given = names["model"], names["processor"], names["inputs"]
    torch.manual_seed(0)
    assert len({names["write_caption"](*given, temperature=1.0) for _ in range(3)}) > 1
    assert names["write_caption"](*given, temperature=1e-6) == names["write_caption"](*given)


def test_the_readme_reads_a_photo_as_captune_does(saved, tmp_path, run_readme):
    out = export(saved("idefics3"), format="peft", out=tmp_path / "out")
    (tmp_path / "deep.png").write_bytes(png(deepened(RGB, 12)))
    Image.fromarray(np.dstack([RGB, RGB[..., 0]])).save(tmp_path / "clear.png")
    for photo in tmp_path.glob("*.png"):
        _, names = run_readme(out, photo)
        assert np.array_equal(names["photo"], next(pictures_in(photo)))


def test_the_base_models_configs_choose_no_kernel_and_no_cache(tmp_path, monkeypatch, run_readme):
    fetched = []
    monkeypatch.setattr(
        "transformers.integrations.hub_kernels.get_kernel",
        lambda name, *_, **__: fetched.append(name),
        raising=False,
    )
    base, kernel = tiny_model(tmp_path / "base", "llava"), "kernels-community/flash-attn"
    edit_config(base, attn_implementation=kernel, _attn_implementation=kernel)
    GenerationConfig.from_pretrained(base, cache_implementation="static").save_pretrained(base)
    trainer = with_random_adapter(new_trainer(tiny_store(tmp_path / "store", base)))
    export_model(trainer, Decoding(max_length=3), model := tmp_path / "model")
    out = export(model, format="peft", out=tmp_path / "out")
    printed, _ = run_readme(out, tmp_path / "photos" / "01.png")
    assert printed == load_model(model).caption("photo.jpg") + "\n"
    assert fetched == []


def test_an_export_that_captions_otherwise_is_not_published(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(peft_decoding._Search, "text", lambda _, tokens: "a " * len(tokens))
    with pytest.raises(CaptuneError, match="writes other captions"):
        export(saved("idefics3"), format="peft", out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_model_holds_no_base_weights_and_finds_them_from_anywhere(saved, tiny, tmp_path):
    moved = shutil.copytree(saved("idefics3"), tmp_path / "moved")
    assert not list(moved.rglob("model.safetensors"))
    assert json.loads((moved / "model.json").read_text())["encoder"]["name"] == "./tiny-idefics3"
    assert load_model(moved).caption(tiny().photos / "01.png")

"""Stores of image tokens, against transformers on the same weights and photos."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from data.encoders.image_tokens import TokenEncoder
from data.encoders.vision_language import Prefix, load_pretrained, load_processing
from data.errors import InputError
from data.store.base_model import base_files, files_key, note_copy
from models.saved.encoder import load_encoder
from models.saved.folder import export_model
from models.saved.model import load_model
from models.settings import Decoding
from models.training.trainer import Trainer
from search.console.output import describe_contents
from tests.helpers import small
from tests.tiny_models import draw_photos, tiny_model, tiny_store

PROMPT = "Describe this photo."


@pytest.fixture
def copy(tiny, tmp_path):
    """A tiny model's folder that a test may change, and the record of the store that it made."""
    folder = shutil.copytree(tiny().model, tmp_path / "copy")
    return folder, TokenEncoder(str(folder)).record


def photos_of(made):
    return [Image.open(made.photos / name) for name, _, _ in made.store.images()]


def fed_to_the_language_model(model, inputs):
    fed = {}
    decoder = model.get_decoder()
    with decoder.register_forward_pre_hook(lambda _, __, kw: fed.update(kw), with_kwargs=True):
        model(**inputs)
    return fed["inputs_embeds"]


def edit_json(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path, {"format": "pt"})


def scaled(part, factor):
    return lambda old: {key: factor * t if part in key else t for key, t in old.items()}


def test_the_grid_is_what_the_language_model_is_fed_for_any_shape_of_photo(tiny, family):
    store, loaded = (made := tiny(family)).store, load_pretrained(made.store.manifest.encoder)
    assert store.grid.patches.shape == (24, 9, 32)
    assert store.grid.counts is None
    assert np.allclose(store.features, store.grid.patches.mean(1, dtype=np.float32), atol=1e-5)
    prefix = loaded.prefix(PROMPT)
    for row, photo in enumerate(photos_of(made)[:3]):
        fed = fed_to_the_language_model(loaded.model, loaded.inputs(PROMPT, photo))
        ours = prefix.around(torch.tensor(store.grid.patches[row : row + 1]))
        torch.testing.assert_close(ours, fed, rtol=1e-3, atol=1e-4)


def test_the_record_describes_the_language_model(tiny, family):
    encoder = tiny(family).store.manifest.encoder
    about, model = encoder.language_model, load_pretrained(encoder).model
    assert (about.family, about.layers) == (family, 2)
    assert about.vocabulary_size == model.config.get_text_config().vocab_size
    assert about.attention_projections == ["q_proj", "k_proj", "v_proj", "o_proj"]
    assert (len(about.projections), about.projections["k_proj"]) == (7, (32, 16))
    assert about.parameters > 2 * sum(a * b for a, b in about.projections.values())
    fit = "crop" if family == "llava" else "squeeze"
    assert (encoder.grid.columns, encoder.grid.view.fit) == (3, fit)


def test_prepare_says_that_the_grid_is_image_tokens(tiny):
    lines = describe_contents(tiny().store)
    assert any("3x3 patches of 32 features: image tokens" in line for line in lines)


def test_a_decoder_from_scratch_trains_on_the_tokens_and_captions_photos(tiny, tmp_path):
    store, photos = tiny().store, photos_of(tiny())[:4]
    trainer = Trainer(store, small(architecture="attention", min_token_count=1, batch_size=8))
    trainer.run_epoch()
    export_model(trainer, Decoding(max_length=5), tmp_path)
    model = load_model(tmp_path)
    assert model.caption(photos) == model.caption_features(store.grid[:4])
    assert not (tmp_path / "encoder").exists()


def test_new_photos_get_the_stores_tokens_from_the_vision_side_alone(tiny, family, tmp_path):
    store = (made := tiny(family)).store
    encode = load_encoder(tmp_path, store.manifest.encoder, "cpu", needs_grid=True)
    features, grid = encode(photos_of(made)[:5])
    assert np.allclose(grid.patches, store.grid.patches[:5], rtol=2e-3, atol=1e-4)
    assert np.allclose(features, store.features[:5], atol=2e-3)


def test_bfloat16_gives_nearly_the_same_tokens(tiny, tmp_path):
    exact = tiny("qwen2_vl").store.grid.patches.astype(np.float32)
    store = tiny_store(tmp_path / "store", tiny("qwen2_vl").model, precision="bfloat16")
    assert 0 < np.linalg.norm(store.grid.patches - exact) < 0.03 * np.linalg.norm(exact)


def test_an_interrupted_encoding_goes_on(tiny, tmp_path, monkeypatch):
    made, encode, calls = tiny(), TokenEncoder.encode_with_grid, []

    def interrupted(self, transformed):
        calls.append(len(transformed))
        if len(calls) == 10:
            raise KeyboardInterrupt
        return encode(self, transformed)

    monkeypatch.setattr(TokenEncoder, "encode_with_grid", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tiny_store(tmp_path / "store", made.model)
    assert tiny_store(tmp_path / "store", made.model).content_hash == made.store.content_hash
    assert sum(calls) == 24 + 1


@pytest.mark.parametrize(
    ("family", "settings", "reason"),
    [
        ("llava_next", {}, "cuts every photo into tiles"),
        ("qwen3_vl", {}, "answers otherwise than from the photo"),
        ("paligemma", {"sliding_window": 8}, "reaches back only 8 tokens"),
    ],
)
def test_a_family_that_cannot_be_served_is_refused_by_name(
    captune, tmp_path, monkeypatch, family, settings, reason
):
    monkeypatch.delattr(TokenEncoder, "encode_with_grid")
    model, photos = tiny_model(tmp_path / "m", family, **settings), draw_photos(tmp_path / "p")
    result = captune(
        "prepare", photos / "captions.csv", "--encoder", model, "--out", tmp_path / "s"
    )
    result.refused(f"the {family} family", reason)


def test_a_captioner_that_attends_to_the_photo_is_refused_by_name(tmp_path):
    transformers.BlipConfig().save_pretrained(tmp_path)
    transformers.BlipImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"the blip family.*not tokens"):
        tiny_store(tmp_path / "store", tmp_path)


@pytest.mark.parametrize("fault", ["positions", "sees"])
def test_the_check_notices_a_wrong_prefix(tiny, monkeypatch, fault):
    folder = tiny("qwen2_vl" if fault == "positions" else "paligemma").model

    def plain(embeddings, **parts):
        order = torch.arange(len(embeddings))
        wrong = {"positions": order[None], "sees": order[:, None] >= order}
        return Prefix(embeddings, **parts | {fault: wrong[fault]})

    monkeypatch.setattr("data.encoders.vision_language.Prefix", plain)
    with pytest.raises(InputError, match="answers otherwise"):
        TokenEncoder(str(folder))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (scaled("connector", 1e6), "a grid is float16"),
        (scaled("connector", 0), "the same for different photos"),
        (lambda old: {k: t for k, t in old.items() if "up_proj" not in k}, "lacks weights"),
    ],
)
def test_weights_of_no_use_are_refused(tiny, tmp_path, change, words):
    edit_weights(folder := shutil.copytree(tiny().model, tmp_path / "copy"), change)
    with pytest.raises(InputError, match=words):
        TokenEncoder(str(folder))


def test_the_tokens_are_never_pooled(tiny, tmp_path):
    with pytest.raises(InputError, match="Leave out --grid"):
        tiny_store(tmp_path / "store", tiny().model, grid=2)


def test_changed_weights_of_the_language_model_are_refused(copy):
    folder, record = copy
    edit_weights(folder, scaled("up_proj", 1.001))
    with pytest.raises(InputError, match="missing or have changed"):
        load_pretrained(record)


def test_a_changed_config_of_the_language_model_is_refused(copy):
    folder, record = copy
    edit_json(folder / "config.json", lambda c: c["text_config"].update(hidden_act="relu"))
    for dtype in (torch.float32, torch.bfloat16):
        with pytest.raises(InputError, match=r"config\.json of .* have changed"):
            load_pretrained(record, dtype)
    record.language_model.config = None  # As if transformers had changed, and no file.
    with pytest.raises(InputError, match="answers otherwise"):
        load_pretrained(record)


def test_the_same_weights_with_other_settings_are_other_files(copy):
    folder, record = copy
    edit_json(folder / "config.json", lambda c: c["text_config"].update(hidden_act="relu"))
    records = [record, TokenEncoder(str(folder)).record]
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text().replace("Assistant", "Answer"))
    records.append(TokenEncoder(str(folder)).record)
    for name, revision in (("a/b", None), ("a/c", None), ("a/b", "refs/pr/1")):
        on_the_hub = {"name": name, "revision": revision, "preprocessing": {}}
        records.append(record.model_copy(update=on_the_hub))
    keys = set(map(files_key, records))
    assert len(keys) == len(records)
    assert all(key.isalnum() for key in keys)  # Each names a folder.


@pytest.mark.parametrize("load", [load_pretrained, load_processing])
@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer.json"])
def test_a_changed_template_or_tokenizer_is_refused(copy, load, file):
    folder, record = copy
    if file == "tokenizer.json":
        edit_json(folder / file, lambda content: content["model"].update(merges=[]))
    else:
        (folder / file).write_text((folder / file).read_text().replace("Assistant", "Answer"))
    with pytest.raises(InputError, match="another tokenizer or chat template"):
        load(record)


def test_changed_preprocessing_is_refused_for_new_photos(copy, tmp_path):
    folder, record = copy
    brighter = {"image_mean": [0.1] * 3}
    edit_json(folder / "processor_config.json", lambda c: c["image_processor"].update(brighter))
    with pytest.raises(InputError, match="other preprocessing"):
        load_encoder(tmp_path, record, "cpu", needs_grid=False)


def test_a_copy_of_the_base_files_is_enough_once_it_is_noted(copy, tmp_path):
    folder, record = copy
    (elsewhere := tmp_path / "node").mkdir()
    for file in base_files(record):
        shutil.copy(file, elsewhere)
    shutil.rmtree(folder)
    note_copy(record, elsewhere)
    assert load_pretrained(record, torch.bfloat16).model.dtype == torch.bfloat16


def test_code_in_the_folder_never_runs(copy, tmp_path):
    folder, _ = copy
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    classes = ("AutoConfig", "AutoProcessor", "AutoModelForImageTextToText", "AutoTokenizer")
    for file in ("config.json", "processor_config.json", "tokenizer_config.json"):
        edit_json(folder / file, lambda c: c.update(auto_map=dict.fromkeys(classes, "custom.Own")))
    assert TokenEncoder(str(folder)).record.language_model
    assert not (tmp_path / "ran").exists()


def test_a_prompt_may_not_hold_the_placeholder(tiny):
    with pytest.raises(InputError, match="holds <image>"):
        load_processing(tiny().store.manifest.encoder).inputs("<image> What is it?")

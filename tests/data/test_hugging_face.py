"""Hugging Face encoders, as tiny models with random weights in local folders."""

import json
import os

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from data.encoders import PhotoEncoder
from data.errors import InputError
from tests.data.photos import picture

transformers = pytest.importorskip("transformers")

VIT = {
    "hidden_size": 12, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2,
    "image_size": 32, "patch_size": 8,
}  # fmt: skip
STAGES = {"hidden_sizes": [4, 6], "depths": [1, 1]}
SEGFORMER = STAGES | {
    "num_encoder_blocks": 2, "sr_ratios": [2, 1], "patch_sizes": [7, 3], "strides": [4, 2],
    "num_attention_heads": [1, 2], "mlp_ratios": [1, 1],
}  # fmt: skip


@pytest.fixture
def saved(tmp_path):
    """Save a model of that class in `tmp_path`, and return it."""

    def save(kind, settings=VIT, processor=None):
        torch.manual_seed(0)
        network = (model := getattr(transformers, kind))(model.config_class(**settings)).eval()
        processor = processor or transformers.ViTImageProcessor(size={"height": 32, "width": 32})
        for part in (network, processor):
            part.save_pretrained(tmp_path)
        return network

    return save


def features_of(encoder):
    return encoder.encode([encoder.transform(picture(number)) for number in range(2)])


def outputs_of(network, encoder):
    pixels = torch.stack([encoder.transform(picture(number)) for number in range(2)])
    with torch.no_grad():
        return network.base_model(pixel_values=pixels)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(change(load_file(path)), path, {"format": "pt"})


@pytest.mark.parametrize(
    ("kind", "settings", "pool"),
    [
        ("Dinov2Model", VIT, lambda outputs: outputs.last_hidden_state[:, 0]),
        ("ViTForImageClassification", VIT, lambda outputs: outputs.last_hidden_state[:, 0]),
        ("ViTModel", VIT, lambda outputs: outputs.pooler_output),
        ("ResNetModel", STAGES, lambda outputs: outputs.pooler_output.flatten(1)),
        ("IJepaModel", VIT, lambda outputs: outputs.last_hidden_state.mean(1)),
        ("SegformerModel", SEGFORMER, lambda outputs: outputs.last_hidden_state.mean((2, 3))),
    ],
)
def test_each_model_is_pooled_in_its_own_way(saved, tmp_path, kind, settings, pool):
    network = saved(kind, settings)
    encoder = PhotoEncoder(str(tmp_path))
    recorded = encoder.record.model_dump(mode="json")["preprocessing"]
    for one in (encoder, PhotoEncoder(str(tmp_path), None, recorded)):
        assert np.allclose(features_of(one), pool(outputs_of(network, encoder)), atol=1e-5)


def test_vit_mae_sees_the_whole_photo(saved, tmp_path):
    network = saved("ViTMAEModel")
    encoder = PhotoEncoder(str(tmp_path))
    assert np.array_equal(features_of(encoder), features_of(encoder))
    network.config.mask_ratio = 0.0
    whole = outputs_of(network, encoder).last_hidden_state
    assert whole.shape[1] == 1 + 16
    assert np.allclose(features_of(encoder), whole[:, 0], atol=1e-5)


def test_a_model_from_before_pooling_was_recorded_keeps_its_features(saved, tmp_path):
    network = saved("IJepaModel")
    recorded = PhotoEncoder(str(tmp_path)).record.preprocessing
    del recorded["pooling"]
    encoder = PhotoEncoder(str(tmp_path), None, recorded)
    first_patch = outputs_of(network, encoder).last_hidden_state[:, 0]
    assert np.allclose(features_of(encoder), first_patch, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings", "lost"),
    [("ViTModel", VIT, ""), ("Dinov2Model", VIT, "cls_token"), ("ResNetModel", STAGES, "running")],
)
def test_a_checkpoint_that_lacks_weights_is_refused(saved, tmp_path, kind, settings, lost):
    saved(kind, settings)
    edit_weights(
        tmp_path, lambda old: {f"x{n}" if lost in k else k: old[k] for n, k in enumerate(old)}
    )
    with torch.inference_mode(), pytest.raises(InputError, match=f"lacks weights.*{lost}"):
        PhotoEncoder(str(tmp_path))


def test_a_weight_that_is_never_used_may_be_missing(saved, tmp_path):
    saved("Dinov2Model")
    before = features_of(PhotoEncoder(str(tmp_path)))
    edit_weights(tmp_path, lambda old: {k: old[k] for k in old.keys() - {"embeddings.mask_token"}})
    assert np.array_equal(features_of(PhotoEncoder(str(tmp_path))), before)


def test_naflex_is_refused_by_name(saved, tmp_path):
    saved("Siglip2VisionModel", VIT, transformers.Siglip2ImageProcessor(patch_size=8))
    with pytest.raises(InputError, match=r"NaFlex.*siglip2-base-patch16-224"):
        PhotoEncoder(str(tmp_path))


def test_a_processor_that_keeps_proportions_is_refused(saved, tmp_path):
    processor = transformers.BitImageProcessor(size={"shortest_edge": 32}, do_center_crop=False)
    saved("ResNetModel", STAGES, processor)
    with pytest.raises(InputError, match="proportions"):
        PhotoEncoder(str(tmp_path))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"quantization_config": {"quant_method": "mxfp4"}}, "is quantized"),
        ({"is_encoder_decoder": True}, "its backbone"),
    ],
)
def test_other_models_that_cannot_serve_are_refused(saved, tmp_path, changes, words):
    saved("ViTModel")
    edit_config(tmp_path, **changes)
    with pytest.raises(InputError, match=words):
        PhotoEncoder(str(tmp_path))


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_kernel_that_the_config_names_is_not_fetched(saved, tmp_path, monkeypatch, key):
    fetched = []
    monkeypatch.setattr(
        "transformers.integrations.hub_kernels.get_kernel",
        lambda name, *_, **__: fetched.append(name),
        raising=False,
    )
    saved("Dinov2Model")
    before = features_of(PhotoEncoder(str(tmp_path)))
    edit_config(tmp_path, **{key: "kernels-community/flash-attn"})
    assert np.array_equal(features_of(PhotoEncoder(str(tmp_path))), before)
    assert fetched == []


def test_the_programs_own_settings_are_restored(saved, tmp_path, monkeypatch):
    saved("Dinov2Model")
    transformers.logging.set_verbosity_warning()
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    PhotoEncoder(str(tmp_path))
    assert transformers.logging.get_verbosity() == transformers.logging.WARNING
    assert os.environ["USE_HUB_KERNELS"] == "YES"


def test_a_local_folder_is_found_from_anywhere_and_must_not_change(saved, tmp_path, monkeypatch):
    saved("ViTModel")
    monkeypatch.chdir(tmp_path.parent)
    first = PhotoEncoder(name := f"./{tmp_path.name}")
    monkeypatch.chdir(tmp_path)
    again = PhotoEncoder(name, None, first.record.preprocessing)
    assert np.array_equal(features_of(again), features_of(first))
    edit_weights(tmp_path, lambda old: {key: 2 * tensor for key, tensor in old.items()})
    with pytest.raises(InputError, match="have changed"):
        PhotoEncoder(name, None, first.record.preprocessing)

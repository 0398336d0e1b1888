"""Vision models from Hugging Face, through `transformers`. Remote code never runs."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from data.encoders.backbone import Backbone, Preprocessing, cause_of, synthetic_photos
from data.encoders.hub import commit_of
from data.errors import InputError, first_few, is_out_of_memory
from data.io.download import retrying_while_busy
from data.io.model_folders import has_weights, weight_digests

_CLASS_TOKENS = ("cls_token", "class_embedding", "cls_register_token")

_POOLINGS: dict[str, Callable[[Any], Tensor]] = {
    "pooler": lambda outputs: outputs.pooler_output,
    "class_token": lambda outputs: outputs.last_hidden_state[:, 0],
    "mean": lambda outputs: _mean_of_patches(outputs.last_hidden_state),
}

_KERNELS_SWITCH = "USE_HUB_KERNELS"
# The keys of a recorded preprocessing that are captune's, and not the processor's.
_OUR_KEYS = ("pooling", "local_folder", "local_weights")


# A user's program may have inference mode on, and `_choose_pooling` needs autograd.
@torch.inference_mode(False)
def from_hugging_face(
    name: str, revision: str | None, weights: Path | None, recorded: Preprocessing
) -> Backbone:
    """Build the backbone of a model on the hub or in a local folder, with its pooling."""
    if weights is not None:
        raise InputError("For local Hugging Face weights, give their folder as --encoder ./FOLDER.")
    import transformers  # It takes seconds, which timm's encoders need not wait for.

    source, checkpoint = locate(name, revision, recorded)
    with loading(name, revision):
        processor, model, missing = retrying_while_busy(
            lambda: _load(transformers, source, revision)
        )
    if settings := {key: value for key, value in recorded.items() if key not in _OUR_KEYS}:
        processor = type(processor).from_dict(settings)
    transform = partial(_pixels, processor)
    with _as_input_error(f"{name} cannot be run", "Choose another --encoder."):
        pixels = transform(synthetic_photos()[0])[None]
        # A record that names no pooling stands for the pooler or the first token, never the mean.
        may_average = not recorded or "pooling" in recorded
        best = _choose_pooling(name, model, pixels, missing, may_average=may_average)
    pooling = recorded.get("pooling", best)
    preprocessing = json.loads(processor.to_json_string()) | {"pooling": pooling} | checkpoint
    network, registers = _Pooled(model, pooling), getattr(model.config, "num_register_tokens", 0)
    return Backbone(
        network,
        transform,
        preprocessing,
        classifier=(),
        with_states=network.with_states,
        extra_tokens=registers or 0,
        revision=None if checkpoint else commit_of(name, revision),
    )


class _Pooled(nn.Module):
    """A Hugging Face model whose outputs are pooled to one vector for each photo."""

    def __init__(self, model: Any, pooling: str) -> None:
        super().__init__()
        self.model, self._pool = model, _POOLINGS[pooling]

    def forward(self, pixels: Tensor) -> Tensor:
        return self._pool(_outputs(self.model, pixels))

    def with_states(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        outputs = _outputs(self.model, pixels)
        return self._pool(outputs), outputs.get("last_hidden_state")


def _choose_pooling(
    name: str, model: Any, pixels: Tensor, missing: Mapping[str, Tensor], *, may_average: bool
) -> str:
    """Choose the first of the pooler, the class token and the mean that uses no missing weight.

    `missing` are the weights that the checkpoint lacks, which are random. A classifier's checkpoint
    has no pooler, say, and many have no token for masked patches.
    """
    model.requires_grad_(False)
    with torch.enable_grad():
        # Autograd then marks just those outputs that depend on a missing weight.
        for weight in missing.values():
            weight.requires_grad_(isinstance(weight, nn.Parameter))
        outputs = _outputs(model, pixels)
    # Autograd does not track a batch norm's statistics, so assume that every output needs them.
    lacks_statistics = any(key.endswith("running_var") for key in missing)
    pooled, states = outputs.get("pooler_output"), outputs.get("last_hidden_state")
    is_one_vector = pooled is not None and pooled.squeeze().dim() == 1
    if is_one_vector and not (pooled.requires_grad or lacks_statistics):
        return "pooler"
    if lacks_statistics or (states is not None and states.requires_grad):
        raise InputError(
            f"The checkpoint of {name} lacks weights that its model needs ({first_few(missing)}), "
            "so its features would be random. Check that its config.json and its weights belong "
            "together, or choose another --encoder."
        )
    if states is None or states.dim() not in (3, 4):
        raise InputError(f"{name} gives no features of a whole photo. Choose another --encoder.")
    has_class_token = any(key.endswith(_CLASS_TOKENS) for key, _ in model.named_parameters())
    starts_with_it = has_class_token and states.dim() == 3
    return "mean" if may_average and not starts_with_it else "class_token"


def _mean_of_patches(states: Tensor) -> Tensor:
    if states.dim() == 3:  # [photos, patches, width]
        return states.mean(1)
    is_channels_last = states.shape[1] == states.shape[2] != states.shape[3]
    return states.mean((1, 2) if is_channels_last else (2, 3))


def _outputs(model: Any, pixels: Tensor) -> Any:
    """Run the model on whole photos, with none of their patches masked."""
    if model.config.model_type != "vit_mae":
        return model(pixel_values=pixels, return_dict=True)
    # ViT-MAE hides most patches even in evaluation, and shuffles them by `noise`.
    model.config.mask_ratio = 0.0
    order = torch.arange(model.embeddings.patch_embeddings.num_patches, device=pixels.device)
    return model(pixel_values=pixels, noise=order.expand(len(pixels), -1), return_dict=True)


def locate(name: str, revision: str | None, recorded: Preprocessing) -> tuple[str, Preprocessing]:
    """The name or folder to load; and for a folder, its path and checksums, to be recorded."""
    folder = Path(str(recorded.get("local_folder", name)))
    if not folder.is_dir():
        if name.startswith((".", "/")):
            raise InputError(f"There is no folder at {name}. Check --encoder.")
        return name, {}
    if revision:
        raise InputError(
            f"{name} is a folder here, so it has no revision {revision}. To load the hub's model "
            "of that name, work in another folder."
        )
    if "local_weights" in recorded and not has_weights(folder, recorded["local_weights"]):
        raise InputError(f"The weights in {folder} have changed. Put the earlier ones back.")
    digests = recorded.get("local_weights") or weight_digests(folder)
    return str(folder), {"local_folder": str(folder.resolve()), "local_weights": digests}


@contextmanager
def loading(name: str, revision: str | None) -> Iterator[None]:
    """Within this, transformers loads quietly, fetches no kernel, and fails with an InputError."""
    import transformers

    asked_for = f"{name}@{revision}" if revision else name
    remedy = "Check the name and the network, or give a local copy as --encoder ./FOLDER."
    with (
        _as_input_error(f"{asked_for} cannot be loaded", remedy),
        quietly(transformers.logging),
        _without_hub_kernels(),
    ):
        yield


def read_config(transformers: Any, name: str, revision: str | None) -> Any:
    """A model's config, refused if the model is quantized or does not say how to preprocess."""
    revision = revision or "main"
    auto = transformers.AutoConfig
    config = auto.from_pretrained(name, revision=revision, trust_remote_code=False)
    _require_plain_encoder(name, config)
    _require_own_preprocessing(transformers, name, revision, config)
    # A config.json may name kernels on the hub for these two. None picks torch's own.
    config._attn_implementation = config._experts_implementation = None
    return config


def _load(transformers: Any, name: str, revision: str | None) -> tuple[Any, Any, dict[str, Tensor]]:
    """The processor, the vision model, and those of its tensors that the checkpoint lacks."""
    source = {"revision": revision or "main", "trust_remote_code": False}
    config = read_config(transformers, name, revision)
    processor = transformers.AutoImageProcessor.from_pretrained(name, **source)
    _require_whole_photos(name, processor)
    whole, report = transformers.AutoModel.from_pretrained(
        name, config=config, output_loading_info=True, **source
    )
    tensors = whole.float().state_dict(keep_vars=True)
    missing = {key: tensors[key] for key in sorted(report["missing_keys"]) if key in tensors}
    return processor, getattr(whole, "vision_model", whole), missing


def _pixels(processor: Any, picture: Image.Image) -> Tensor:
    pixels: Tensor = processor(picture, return_tensors="pt")["pixel_values"][0]
    return pixels


def _require_plain_encoder(name: str, config: Any) -> None:
    if getattr(config, "quantization_config", None):
        raise InputError(
            f"{name} is quantized, which may need kernels from the hub, and captune fetches none. "
            "Give --encoder the model that it was made from."
        )
    if config.is_encoder_decoder and not hasattr(config, "vision_config"):
        raise InputError(
            f"{name} is an encoder-decoder, as detectors are, and gives no features of a whole "
            "photo. Give --encoder its backbone."
        )


def _require_own_preprocessing(transformers: Any, name: str, revision: Any, config: Any) -> None:
    """Refuse a model that leaves the size or the normalisation of its input to a guess."""
    if getattr(config, "pretrained_cfg", None):  # timm's models have them in their config.json.
        return
    settings: Preprocessing = {}
    for file in ("preprocessor_config.json", "processor_config.json"):
        if path := transformers.utils.cached_file(
            name, file, revision=revision, _raise_exceptions_for_missing_entries=False
        ):
            content = json.loads(Path(path).read_bytes())
            settings |= content.get("image_processor", content)
    if not any(key.endswith(("size", "image_mean")) for key in settings):
        raise InputError(
            f"{name} does not say how photos are preprocessed for it, and captune does not guess. "
            "Put the model in a folder with the preprocessor_config.json that it was trained with, "
            "as its image processor's `save_pretrained` writes it, and give --encoder ./FOLDER."
        )


def _require_whole_photos(name: str, processor: Any) -> None:
    if _pixels(processor, synthetic_photos()[0]).dim() != 3:
        raise InputError(
            f"{name} takes a photo as a list of patches or tiles, as SigLIP 2's NaFlex models do, "
            "which captune does not support. Give --encoder a model of one fixed resolution, such "
            "as google/siglip2-base-patch16-224."
        )


@contextmanager
def _as_input_error(what: str, remedy: str) -> Iterator[None]:
    """Turn a library's error within the block into an InputError, unless memory ran out."""
    try:
        yield
    except Exception as error:  # The hub, the disk and transformers raise different kinds.
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(
            f"{what} as a Hugging Face vision model ({cause_of(error)}). {remedy}"
        ) from error


@contextmanager
def _without_hub_kernels() -> Iterator[None]:
    """Stop layers from fetching compiled code, which some do despite `trust_remote_code=False`."""
    before, os.environ[_KERNELS_SWITCH] = os.environ.get(_KERNELS_SWITCH), "NO"
    try:
        yield
    finally:
        del os.environ[_KERNELS_SWITCH]
        if before is not None:
            os.environ[_KERNELS_SWITCH] = before


@contextmanager
def quietly(logging: Any) -> Iterator[None]:
    """Mute the warnings and progress bars of `transformers`, and restore its settings after."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()

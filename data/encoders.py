"""Frozen image encoders from timm and torchvision, each with its own preprocessing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from timm.data.config import resolve_model_data_config
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn
from torchvision import models as torchvision_models

from data.errors import InputError, first_few, nearest
from data.files import digest_of
from data.store import Encoder, Features

_TORCHVISION = "torchvision:"

Preprocessing = dict[str, Any]


@dataclass(frozen=True)
class _Backbone:
    network: nn.Module
    """Without its classifier."""
    transform: Callable[[Image.Image], Tensor]
    preprocessing: Preprocessing
    classifier: tuple[str, ...]
    """How the names of the removed layers begin, in a weights file."""


class PhotoEncoder:
    """Turns photos into the features that go into the last layer of a classifier."""

    def __init__(
        self, name: str, weights: Path | None = None, preprocessing: Preprocessing | None = None
    ) -> None:
        """`preprocessing` is an earlier encoder's, which outranks what the library says today."""
        if weights is not None and not weights.is_file():
            raise InputError(f"There is no weights file at {weights}. Check --weights.")
        build = _from_torchvision if name.startswith(_TORCHVISION) else _from_timm
        backbone = build(name, weights, preprocessing or {})
        if weights is not None:
            _load_weights(backbone, name, weights)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.transform = backbone.transform
        network: Any = backbone.network.eval()
        self._network = network.to(self.device, memory_format=torch.channels_last)
        blank = self.transform(Image.new("RGB", (64, 64)))
        self.record = Encoder(
            name=name,
            preprocessing=backbone.preprocessing,
            weights=weights and {"path": str(weights.resolve()), "sha256": digest_of(weights)},
            feature_size=self.encode([blank]).shape[1],
        )

    @torch.inference_mode()
    def encode(self, transformed: list[Tensor]) -> Features:
        batch = torch.stack(transformed).to(self.device, memory_format=torch.channels_last)
        features: Features = self._network(batch).flatten(1).float().cpu().numpy()
        return features


def _from_timm(name: str, weights: Path | None, recorded: Preprocessing) -> _Backbone:
    model = name.removeprefix("timm/").removeprefix("timm:")
    known = timm.list_pretrained()
    if not timm.is_model(model) or ("." in model and model not in known):
        raise _unknown(name, [*known, *timm.list_models()])
    try:
        network: Any = timm.create_model(model, pretrained=weights is None, num_classes=0)
    except Exception as error:  # Each HTTP client has errors of its own.
        raise _not_fetched(name, error) from error
    settings = resolve_model_data_config(network) | recorded
    head = network.pretrained_cfg["classifier"] or ()
    return _Backbone(
        network, create_transform(**settings), settings, (head,) if isinstance(head, str) else head
    )


def _from_torchvision(name: str, weights: Path | None, recorded: Preprocessing) -> _Backbone:
    model, _, tag = name.removeprefix(_TORCHVISION).partition(".")
    known = torchvision_models.list_models(module=torchvision_models)
    if model not in known:
        raise _unknown(name, [_TORCHVISION + model for model in known])
    published = torchvision_models.get_model_weights(model).__members__
    # A file that has kept its published name says which recipe's preprocessing it needs.
    named = (t for t, w in published.items() if weights and w.url.endswith(f"/{weights.name}"))
    if (tag := tag.upper() or recorded.get("recipe") or next(named, "DEFAULT")) not in published:
        raise _unknown(name, [f"{_TORCHVISION}{model}.{tag}" for tag in published])
    try:
        network = torchvision_models.get_model(model, weights=None if weights else published[tag])
    except Exception as error:
        raise _not_fetched(name, error) from error
    if hasattr(network, "transform_input"):  # Inception's weights expect it, wherever they lie.
        network.transform_input = True
    linear = [path for path, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise InputError(f"{name} has no last layer to take features from. Choose another encoder.")
    network.set_submodule(linear[-1], nn.Identity())
    transform = published[tag].transforms()
    settings = {key: getattr(transform, key) for key in ("resize_size", "crop_size", "mean", "std")}
    settings |= {"interpolation": transform.interpolation.value, "recipe": published[tag].name}
    return _Backbone(network, transform, settings, (linear[-1],))


def _load_weights(backbone: _Backbone, name: str, path: Path) -> None:
    tensors: Any
    try:
        if path.suffix == ".safetensors":
            tensors = load_file(path)
        else:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        tensors = tensors.get("state_dict", tensors)
        tensors = {key.removeprefix("module."): tensor for key, tensor in tensors.items()}
        missing, extra = backbone.network.load_state_dict(tensors, strict=False)
    except Exception as error:  # A file that is no state dict fails in many ways.
        cause = " ".join(str(error).split())[:160]
        raise InputError(
            f"{path} does not hold weights for {name} ({cause}). "
            "Give a state dict of that model, as .safetensors or .pth."
        ) from error
    # Left unchecked, a file for another model would leave random layers, and give useless features.
    if misfits := missing + [key for key in extra if not key.startswith(backbone.classifier)]:
        raise InputError(
            f"{path} does not fit {name}: they differ in {first_few(misfits)}. "
            "Name the model that the weights are for with --encoder."
        )


def _unknown(name: str, known: list[str]) -> InputError:
    guess = f"Did you mean '{close}'? " if (close := nearest(name, known)) else ""
    return InputError(
        f"'{name}' is not an encoder. {guess}Give --encoder the name of a timm model, "
        "or one like torchvision:resnet50."
    )


def _not_fetched(name: str, error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:160]
    return InputError(
        f"The weights of {name} could not be fetched ({cause}). "
        "Check the network, or give a local copy with --weights FILE."
    )

"""The form that every library's encoder is given, and checks of its weights and outputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.models import load_state_dict
from torch import Tensor, nn

from data.errors import InputError, first_few, nearest
from data.io.download import retrying_while_busy
from data.store.grid import View
from data.store.reader import Features

Preprocessing = dict[str, Any]

# A class token and a distillation token, which not every model declares.
_MOST_UNDECLARED_TOKENS = 2
# The height of the photos on which a view is measured, and the relative error allowed in it.
_SIDE = 800
_TOLERANCE = 0.04

# Two photos must differ by more than rounding, as a share of their features' size.
_LEAST_CONTRAST = 1e-5
# One photo may differ from itself by this share of what sets two photos apart.
_MOST_NOISE = 0.01
_REMEDY = "Check its weights, or choose another --encoder."


@dataclass(frozen=True)
class Backbone:
    """A pretrained image network with its preprocessing, whichever library it comes from."""

    network: nn.Module
    """The model without its classifier."""
    transform: Callable[[Image.Image], Tensor]
    preprocessing: Preprocessing
    classifier: tuple[str, ...]
    """The prefixes of the removed layers' keys in a weights file."""
    with_states: Callable[[Tensor], tuple[Tensor, Tensor | None]]
    """Gives the network's output and, from the same pass, its last hidden state."""
    extra_tokens: int = 0
    """How many class or register tokens the model says come before its patches."""
    revision: str | None = None
    """The commit on the Hugging Face hub that the weights came from, if they did."""


def load_weights(backbone: Backbone, name: str, path: Path) -> None:
    """Load a local weights file, which must fit every layer but the classifier."""
    try:
        # By default timm prefers a checkpoint's averaged weights, which give other features.
        tensors = load_state_dict(str(path), use_ema=False, weights_only=True)
        missing, extra = backbone.network.load_state_dict(tensors, strict=False)
    except Exception as error:  # Loading a wrong file raises many kinds of error.
        raise InputError(
            f"{path} does not hold weights for {name} ({cause_of(error)}). "
            "Give a state dict of that model, as .safetensors or .pth."
        ) from error
    # Left unchecked, a file for another model would leave random layers, and give useless features.
    if misfits := missing + [key for key in extra if not key.startswith(backbone.classifier)]:
        raise InputError(
            f"{path} does not fit {name}: they differ in {first_few(misfits)}. "
            "Name the model that the weights are for with --encoder."
        )


def check_features(
    name: str,
    transform: Callable[[Image.Image], Tensor],
    encode: Callable[[list[Tensor]], Features],
) -> int:
    """Check an encoder on synthetic photos, and return the width of its features.

    The features must be finite, repeatable, and different for different photos. This fails in
    seconds, before hours go into features of no use.
    """
    wide, tall = synthetic_photos()
    inputs = [transform(photo) for photo in (wide, wide, tall)]
    if inputs[0].shape != inputs[2].shape:
        raise InputError(
            f"{name} keeps each photo's proportions, where captune needs inputs of one size. "
            "Choose another --encoder."
        )
    features = np.concatenate([encode([photo]) for photo in inputs], dtype=np.float64)
    if not np.isfinite(features).all():
        raise InputError(f"{name} gives NaN features. {_REMEDY}")
    first, again, other = features
    size, noise, contrast = map(np.linalg.norm, (first, again - first, other - first))
    if noise > _MOST_NOISE * contrast:
        raise InputError(f"{name} gives one photo different features each time. {_REMEDY}")
    if contrast <= _LEAST_CONTRAST * size:
        raise InputError(f"{name} gives different photos the same features. {_REMEDY}")
    return len(first)


def synthetic_photos() -> list[Image.Image]:
    """Two fixed photos for checks: a wide one of dark blocks, and a tall one of bright speckles."""
    random = np.random.RandomState(0)  # Unlike numpy's newer generators, it never changes.
    blocks, speckles = random.randint(0, 160, (3, 4, 3)), random.randint(96, 256, (64, 48, 3))
    return [
        Image.fromarray(pixels.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
        for pixels, size in ((blocks, (320, 240)), (speckles, (240, 320)))
    ]


def as_map(states: Tensor | None, pixels: Tensor, extra_tokens: int) -> Tensor | None:
    """Reshape a last hidden state to a feature map, [photos, width, rows, columns].

    `states` are [photos, tokens, width], or a map with its channels first or last. The result is
    None if they do not tile `pixels` [photos, 3, height, width].
    """
    height, width = pixels.shape[2:]
    if states is None or states.dim() not in (3, 4):
        return None
    if states.dim() == 4:
        # The two axes that have the input's proportions are the map's.
        _, a, b, c = states.shape
        is_channels_last = abs(a / b - height / width) < abs(b / c - height / width)
        return states.permute(0, 3, 1, 2) if is_channels_last else states
    tokens = max(0, states.shape[1] - extra_tokens)
    rows = math.isqrt(tokens * height // width)
    columns = round(rows * width / height)
    if rows < 2 or not 0 <= tokens - rows * columns <= _MOST_UNDECLARED_TOKENS:
        return None
    return states[:, -rows * columns :].reshape(len(states), rows, columns, -1).permute(0, 3, 1, 2)


def measure_view(transform: Callable[[Image.Image], Tensor]) -> View | None:
    """Find which part of a photo `transform` keeps, or None if no `View` describes it.

    It is measured on a square and a wide photo, since libraries have no common settings for it.
    """
    square, wide = _shares_seen(transform, _SIDE), _shares_seen(transform, 2 * _SIDE)
    if square is None or wide is None:
        return None
    for fit in ("squeeze", "crop", "pad"):
        view = View(fit=fit, width=round(square[0], 3), height=round(square[1], 3))
        if np.allclose(view.shares_of(2 * _SIDE, _SIDE), wide, rtol=_TOLERANCE):
            return view
    return None


def _shares_seen(
    transform: Callable[[Image.Image], Tensor], width: int
) -> tuple[float, float] | None:
    """The fractions of a photo's width and height that `transform` keeps, if it keeps the centre.

    They follow from the size that a white square in the photo's middle has afterwards.
    """
    photo, side = Image.new("RGB", (width, _SIDE)), _SIDE // 2
    black = transform(photo)
    photo.paste("white", ((width - side) // 2, side // 2, (width + side) // 2, side // 2 + side))
    square = (transform(photo) - black).mean(0).numpy()
    shares = []
    for profile, length in ((square.sum(0), width), (square.sum(1), _SIDE)):
        centre = np.average(np.linspace(0, 1, len(profile)), weights=profile)
        if abs(centre - 0.5) > _TOLERANCE:
            return None
        arrived = profile.sum() / profile[len(profile) // 2]
        shares.append(float(len(profile) / arrived * side / length))
    return shares[0], shares[1]


def avoid_weight_copies(network: nn.Module, *, in_bfloat16: bool) -> None:
    """Change a frozen network so that a forward pass does not copy its weights."""
    for module in network.modules():
        if in_bfloat16 and type(module) is nn.Linear:
            module.to(torch.bfloat16)  # Or autocast would convert it for every batch.
        if isinstance(module, nn.MultiheadAttention) and module.batch_first:
            module.register_forward_pre_hook(_with_tokens_first_in_memory)


def _with_tokens_first_in_memory(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """A hook that lays out attention's query, key and value as [tokens, photos, width] in memory.

    torch transposes them to that order, and if they are then not contiguous it copies a frozen
    weight for each token, as in SigLIP.
    """
    moved: dict[int, Tensor] = {
        id(tokens): tokens.transpose(0, 1).contiguous().transpose(0, 1) for tokens in inputs[:3]
    }
    return tuple(moved.get(id(given), given) for given in inputs)


def unknown_encoder_error(name: str, known: list[str]) -> InputError:
    """The error for an encoder's name that no library has, with the nearest of `known`."""
    guess = f"Did you mean '{close}'? " if (close := nearest(name, known)) else ""
    return InputError(
        f"'{name}' is not an encoder. {guess}Give --encoder the name of a timm model, "
        "one like torchvision:resnet50, or a Hugging Face model like facebook/dinov2-small."
    )


def fetch_network(name: str, download: Callable[[], Any]) -> Any:
    """Call a library's function that builds a network and may download its weights."""
    try:
        return retrying_while_busy(download)
    except Exception as error:  # Each HTTP client has errors of its own.
        raise InputError(
            f"The weights of {name} could not be fetched ({cause_of(error)}). "
            "Check the network, or give a local copy with --weights FILE."
        ) from error


def cause_of(error: Exception) -> str:
    """The start of a library's message, on one line."""
    return " ".join(str(error).split())[:160]

"""What each library's encoders are turned into, and what can go wrong on the way."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from data.errors import InputError, first_few, nearest

Preprocessing = dict[str, Any]


@dataclass(frozen=True)
class Backbone:
    network: nn.Module
    """Without its classifier."""
    transform: Callable[[Image.Image], Tensor]
    preprocessing: Preprocessing
    classifier: tuple[str, ...]
    """How the names of the removed layers begin, in a weights file."""
    with_states: Callable[[Tensor], tuple[Tensor, Tensor | None]]
    """The network's output and, from the same pass, its last hidden state."""
    extra_tokens: int = 0
    """How many tokens before the patches are declared to be something else, such as registers."""


def load_weights(backbone: Backbone, name: str, path: Path) -> None:
    tensors: Any
    try:
        if path.suffix == ".safetensors":
            tensors = load_file(path)
        else:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        tensors = tensors.get("state_dict", tensors)
        tensors = {key.removeprefix("module."): tensor for key, tensor in tensors.items()}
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


def unknown(name: str, known: list[str]) -> InputError:
    guess = f"Did you mean '{close}'? " if (close := nearest(name, known)) else ""
    return InputError(
        f"'{name}' is not an encoder. {guess}Give --encoder the name of a timm model, "
        "one like torchvision:resnet50, or a Hugging Face model like facebook/dinov2-small."
    )


def not_fetched(name: str, error: Exception) -> InputError:
    return InputError(
        f"The weights of {name} could not be fetched ({cause_of(error)}). "
        "Check the network, or give a local copy with --weights FILE."
    )


def cause_of(error: Exception) -> str:
    """The start of a library's message, on one line."""
    return " ".join(str(error).split())[:160]

"""How long the default encoder takes over a photo here, found without fetching its weights."""

from typing import Any

import timm
import torch

from data.prepare import DEFAULT_ENCODER
from models.hardware import default_device, usable_cores
from models.training.pace import usual_seconds

_PHOTOS, _SIDE = 4, 224
_SECONDS_TO_READ_A_PHOTO = 0.01  # on one core, and what a GPU waits for


@torch.inference_mode()
def seconds_for_a_photo() -> float:
    place: Any = {"device": default_device(), "memory_format": torch.channels_last}
    network = timm.create_model(DEFAULT_ENCODER, pretrained=False, num_classes=0).eval().to(**place)
    photos = torch.rand(_PHOTOS, 3, _SIDE, _SIDE).to(**place)
    network(photos)
    encoding = usual_seconds(lambda: network(photos)) / _PHOTOS
    return encoding + _SECONDS_TO_READ_A_PHOTO / usable_cores()

"""Frozen image encoders from timm, torchvision and Hugging Face, each with its preprocessing."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from data.bfloat16 import warn_if_bfloat16_is_slow
from data.encoders.backbone import Backbone, Preprocessing, load_weights
from data.encoders.hugging_face import from_hugging_face
from data.encoders.probe import probe
from data.encoders.timm_models import from_timm
from data.encoders.torchvision_models import PREFIX, from_torchvision
from data.errors import InputError
from data.files import digest_of
from data.photos import pillow_settings
from data.precision import Precision
from data.store import Encoder, Features


class PhotoEncoder:
    """Turns photos into the features that go into the last layer of a classifier."""

    def __init__(
        self,
        name: str,
        weights: Path | None = None,
        preprocessing: Preprocessing | None = None,
        precision: Precision = "float32",
    ) -> None:
        """`preprocessing` is an earlier encoder's, which outranks what the library says today."""
        if weights is not None and not weights.is_file():
            raise InputError(f"There is no weights file at {weights}. Check --weights.")
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._in_bfloat16 = precision == "bfloat16"
        if self._in_bfloat16:
            warn_if_bfloat16_is_slow(self.device.type, "Leave out --precision.")
        backbone = _build(name, weights, preprocessing or {})
        if weights is not None:
            load_weights(backbone, name, weights)
        self.transform = pillow_settings(backbone.transform)  # Cropping checks the limit too.
        network: Any = backbone.network.eval()
        self._network = network.to(self.device, memory_format=torch.channels_last)
        self.record = Encoder(
            name=name,
            preprocessing=backbone.preprocessing,
            weights=weights and {"path": str(weights.resolve()), "sha256": digest_of(weights)},
            feature_size=len(probe(name, self.transform, self.encode)),
            precision=precision,
        )

    @torch.inference_mode()
    def encode(self, transformed: list[Tensor]) -> Features:
        batch = torch.stack(transformed).to(self.device, memory_format=torch.channels_last)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bfloat16):
            features: Features = self._network(batch).flatten(1).float().cpu().numpy()
        return features


def _build(name: str, weights: Path | None, recorded: Preprocessing) -> Backbone:
    if name.startswith(PREFIX):
        return from_torchvision(name, weights, recorded)
    if "/" in name and not name.startswith("timm/"):
        return from_hugging_face(name, weights, recorded)
    return from_timm(name, weights, recorded)

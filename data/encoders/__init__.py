"""Frozen image encoders from timm, torchvision and Hugging Face, each with its preprocessing."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from data.bfloat16 import warn_if_bfloat16_is_slow
from data.encoders.backbone import (
    Backbone,
    Preprocessing,
    as_map,
    avoid_weight_copies,
    check_features,
    load_weights,
    measure_view,
    synthetic_photos,
)
from data.encoders.hub import split_revision
from data.encoders.hugging_face import from_hugging_face
from data.encoders.probe import probe
from data.encoders.timm_models import from_timm
from data.encoders.torchvision_models import PREFIX, from_torchvision
from data.errors import InputError
from data.io.files import digest_of
from data.io.photos import pillow_settings
from data.precision import Precision
from data.store.encoder import Encoder
from data.store.grid import GridShape, Patches, in_float16, require_side
from data.store.reader import Features


class PhotoEncoder:
    """A frozen image model that turns photos into features: the input of its classifier.

    `transform` preprocesses one photo, and `record` describes the encoder for a store's manifest.
    The `name` of a model on the hub may end in `@REVISION`. A `preprocessing` that was recorded
    earlier overrides the library's current settings. `grid` is the number of rows and columns that
    the last feature map is pooled to.
    """

    def __init__(
        self,
        name: str,
        weights: Path | None = None,
        preprocessing: Preprocessing | None = None,
        precision: Precision = "float32",
        grid: int | None = None,
    ) -> None:
        if weights is not None and not weights.is_file():
            raise InputError(f"There is no weights file at {weights}. Check --weights.")
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._in_bfloat16 = precision == "bfloat16"
        if self._in_bfloat16:
            warn_if_bfloat16_is_slow(self.device.type, "Leave out --precision.")
        name, revision = split_revision(name)
        backbone = _build(name, revision, weights, preprocessing or {})
        if weights is not None:
            load_weights(backbone, name, weights)
        # Pillow checks its limit on pixels when it crops, so the transform needs our limit too.
        self.transform = pillow_settings(backbone.transform)
        network: Any = backbone.network.eval()
        answers = pillow_settings(probe)(backbone)
        avoid_weight_copies(network, in_bfloat16=self._in_bfloat16)
        self._network = network.to(self.device, memory_format=torch.channels_last)
        self._name, self.backbone, self._side = name, backbone, grid
        folder = backbone.preprocessing.get("local_folder")
        self.record = Encoder(
            name=f"./{Path(folder).name}" if folder else name,
            preprocessing=backbone.preprocessing,
            weights=weights and {"path": str(weights.resolve()), "sha256": digest_of(weights)},
            feature_size=check_features(name, self.transform, self.encode),
            precision=precision,
            grid=self._grid_shape(grid) if grid else None,
            revision=backbone.revision,
            probe=answers,
        )

    @torch.inference_mode()
    def encode(self, transformed: list[Tensor]) -> Features:
        """The features [photos, width] of transformed photos."""
        with self._autocast():
            return _as_rows(self._network(self._batch(transformed)))

    @torch.inference_mode()
    def encode_with_grid(self, transformed: list[Tensor]) -> tuple[Features, Patches | None]:
        """The features, and the patches [photos, patches, width] if the encoder has a grid."""
        if self._side is None:
            return self.encode(transformed), None
        features, maps = self._features_and_maps(transformed)
        patches = adaptive_avg_pool2d(maps.float(), self._side).flatten(2).mT.contiguous()
        whose, remedy = self._name, "Choose another --encoder, or leave out --grid."
        return features, np.stack([in_float16(p, whose, remedy) for p in patches.cpu().numpy()])

    @torch.inference_mode()
    def _grid_shape(self, side: int) -> GridShape:
        _, maps = self._features_and_maps([self.transform(synthetic_photos()[0])])
        _, width, rows, columns = maps.shape
        require_side(side, rows, columns, self._name)
        view = measure_view(self.transform)
        return GridShape(patches=side**2, width=width, columns=side, view=view)

    def _features_and_maps(self, transformed: list[Tensor]) -> tuple[Features, Tensor]:
        """The features [photos, width] and the feature maps [photos, width, rows, columns]."""
        with self._autocast():
            pooled, states = self.backbone.with_states(batch := self._batch(transformed))
        if (maps := as_map(states, batch, self.backbone.extra_tokens)) is None:
            raise InputError(
                f"{self._name} ends in no map of the photo, so it has no patches to keep. "
                "Choose another --encoder, or leave out --grid."
            )
        return _as_rows(pooled), maps

    def _batch(self, transformed: list[Tensor]) -> Tensor:
        return torch.stack(transformed).to(self.device, memory_format=torch.channels_last)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bfloat16)


def _build(
    name: str, revision: str | None, weights: Path | None, recorded: Preprocessing
) -> Backbone:
    """Build the backbone with the library that the form of `name` points to."""
    if name.startswith(PREFIX):
        if revision:
            raise InputError(f"The weights of {name} are not the hub's. Leave out @{revision}.")
        return from_torchvision(name, weights, recorded)
    if "/" in name and not name.startswith("timm/"):
        return from_hugging_face(name, revision, weights, recorded)
    return from_timm(name, revision, weights, recorded)


def _as_rows(pooled: Tensor) -> Features:
    return pooled.flatten(1).float().cpu().numpy()

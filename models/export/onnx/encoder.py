"""An image encoder as a graph, and its library's preprocessing as settings for numpy and Pillow."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, get_args

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from data.encoders import PhotoEncoder
from data.encoders.backbone import Backbone, as_map
from data.errors import InputError
from models.export.onnx.check import made_up_photos
from models.export.onnx.graphs import Tensors, explaining_failure, write_graph
from models.export.onnx.runtime.model import ENCODER
from models.export.onnx.runtime.preprocessing import KERNELS, Arithmetic, Fit, Preprocessing

_REMEDY = "Train on another --encoder, or serve the model with captune.load_model."
_TOLERANCE = 0.1  # A pixel's error, in steps of 1/255.
_LEVIT_CROP_PCT = 224 / 256


def write_encoder(encoder: PhotoEncoder, folder: Path) -> Preprocessing:
    """Write the graph, which takes RGB pixels, and return how a photo is to be fitted to it."""
    backbone, grid = encoder.backbone, encoder.record.grid
    colours = _colour_map(encoder)
    preprocessing = _reproducing(encoder, colours)
    pixels = torch.from_numpy(preprocessing(made_up_photos()[0]))[None]
    encode = partial(_encode, backbone, colours, grid.columns if grid else None)
    with explaining_failure(f"The encoder {encoder.record.name}", _REMEDY):
        write_graph(folder / ENCODER, backbone.network, encode, {"pixels": pixels})
    return preprocessing


def _encode(backbone: Backbone, colours: Tensor, side: int | None, inputs: Tensors) -> Tensors:
    batch = _normalised(inputs["pixels"], colours)
    if side is None:
        return {"features": backbone.network(batch).flatten(1)}
    pooled, states = backbone.with_states(batch)
    maps = as_map(states, batch, backbone.extra_tokens)
    assert maps is not None
    # ONNX has no adaptive pooling. It is linear, so its matrix is what it makes of the identity.
    cells = torch.eye(math.prod(maps.shape[2:])).unflatten(1, maps.shape[2:])
    pooling = adaptive_avg_pool2d(cells, side).flatten(1)  # [cells, patches]
    return {"features": pooled.flatten(1), "patches": (maps.flatten(2) @ pooling).mT}


def _colour_map(encoder: PhotoEncoder) -> Tensor:
    """[4, 3]: what a step of red, of green and of blue adds to the network's input, and black.

    It is measured, since libraries rescale, normalise and reorder channels under many names.
    """
    photos = (Image.new("RGB", (64, 64), colour) for colour in ("red", "lime", "blue", "black"))
    inputs = torch.stack([encoder.transform(photo) for photo in photos]).float()
    *primaries, black = inputs[:, :, inputs.shape[2] // 2, inputs.shape[3] // 2]
    return torch.stack([*((primary - black) / 255 for primary in primaries), black])


def _normalised(pixels: Tensor, colours: Tensor) -> Tensor:
    """From [photos, height, width, 3] in RGB to the network's input, [photos, 3, height, width]."""
    return (pixels @ colours[:3] + colours[3]).permute(0, 3, 1, 2)


def _reproducing(encoder: PhotoEncoder, colours: Tensor) -> Preprocessing:
    """The preprocessing that gives the same pixels as the encoder's own, on photos of any shape."""
    photos = made_up_photos()
    wanted = [encoder.transform(photo) for photo in photos]
    crop, allowed = list(wanted[0].shape[:0:-1]), _TOLERANCE * colours[:3].abs().max()

    def gives(candidate: Preprocessing, photo: Image.Image, theirs: Tensor) -> bool:
        ours = _normalised(torch.from_numpy(candidate(photo))[None], colours)[0]
        return ours.shape == theirs.shape and bool((ours - theirs).abs().max() <= allowed)

    for candidate in _candidates(encoder.record.preprocessing or {}, crop):
        if all(map(partial(gives, candidate), photos, wanted)):
            return candidate
    raise InputError(
        f"{encoder.record.name} does more to a photo than resize, crop and normalise it, or does "
        f"that in a way of its own, so an export would give other captions. {_REMEDY}"
    )


def _candidates(settings: dict[str, Any], crop: list[int]) -> Iterator[Preprocessing]:
    """What the recorded settings of timm, torchvision or Hugging Face may mean."""
    settings = settings.get("data_config", settings)  # Hugging Face's wrapper of timm's models
    if "input_size" in settings:
        yield _as_in_timm(settings, crop)
    elif "resize_size" in settings:
        size = settings["resize_size"] * 2
        yield Preprocessing(size, "shortest_edge", settings["interpolation"], "pillow", crop)
    else:
        yield from _as_in_hugging_face(settings, crop)


def _as_in_timm(settings: dict[str, Any], crop: list[int]) -> Preprocessing:
    size = [math.floor(side / settings["crop_pct"]) for side in crop]
    fit: Fit = "shortest_edge" if size[0] == size[1] else "cover"
    centred = Preprocessing(size, fit, settings["interpolation"], "pillow", crop)
    if settings["crop_mode"] == "border":
        return replace(centred, fit="contain", fill=[round(255 * v) for v in settings["mean"]])
    return replace(centred, fit="stretch") if settings["crop_mode"] == "squash" else centred


def _as_in_hugging_face(settings: dict[str, Any], crop: list[int]) -> Iterator[Preprocessing]:
    """Each processor's class reads its settings in its own way, so there are several."""
    given = settings.get("size") or {}
    edge = given.get("shortest_edge")
    size = [edge, edge] if edge else [given.get("width", crop[0]), given.get("height", crop[1])]
    interpolation = Image.Resampling(settings.get("resample", 2)).name.lower()
    shares = dict.fromkeys([1, settings.get("crop_pct") or 1, _LEVIT_CROP_PCT])
    fits: list[Fit] = ["shortest_edge", "stretch"] if edge else ["stretch"]
    ways = get_args(Arithmetic) if interpolation in {*KERNELS, "nearest"} else ["pillow"]
    for share, fit, arithmetic in product(shares, fits, ways):
        resize = [int(side / share) for side in size]
        yield Preprocessing(resize, fit, interpolation, arithmetic, crop, rounds_down=True)

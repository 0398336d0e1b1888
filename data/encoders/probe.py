"""Measuring an encoder's answers to fixed inputs, by which it is known again later."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from data.encoders.backbone import Backbone, as_map, synthetic_photos
from data.store.encoder import Probe

_CELLS = 4
_PROJECTIONS = 32
_ROUNDING = 1e-4


@torch.inference_mode()
def probe(backbone: Backbone) -> Probe:
    """Probe a backbone that is still in float32 on the CPU.

    The network gets a fixed tensor and not a preprocessed photo, so that a library's way of
    resampling cannot hide a small change in the weights, or pass for one.
    """
    pixels = backbone.transform(synthetic_photos()[0])
    batch = _fixed_input(pixels.shape)
    with in_true_float32():
        output, states = backbone.with_states(batch)
    features = output.flatten().double().numpy()
    maps = as_map(states, batch, backbone.extra_tokens)
    mean = None if maps is None else maps.mean((2, 3)).flatten().numpy()
    pools_by_mean = (
        mean is not None
        and mean.shape == features.shape
        and np.linalg.norm(mean - features) <= _ROUNDING * np.linalg.norm(features)
    )
    return Probe(
        pixels=_rounded(adaptive_avg_pool2d(pixels.float(), _CELLS).flatten().tolist()),
        features=projected(output),
        pools_by_mean=bool(pools_by_mean),
    )


@contextmanager
def in_true_float32() -> Iterator[None]:
    """Undo a program's settings that make autocast or oneDNN compute float32 in bfloat16."""
    exact = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with torch.autocast("cpu", enabled=False), exact:
        yield


def projected(output: Tensor) -> list[float]:
    """A few fixed random projections of an output's numbers."""
    projection = np.random.RandomState(0).standard_normal((_PROJECTIONS, output.numel()))
    return _rounded((projection @ output.flatten().double().numpy()).tolist())


def _fixed_input(shape: torch.Size) -> Tensor:
    """[1, *shape]: blocks of several sizes, about as spread out as a normalised photo."""
    random = np.random.RandomState(0)  # Unlike numpy's newer generators, it never changes.
    layers = (random.uniform(-1, 1, (1, shape[0], side, side)) for side in (4, 16, 64))
    return torch.stack([interpolate(torch.tensor(a).float(), shape[1:]) for a in layers]).sum(0)


def _rounded(numbers: list[float]) -> list[float]:
    return [float(f"{number:.6g}") for number in numbers]

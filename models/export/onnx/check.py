"""Checking an export against the model that it was made from, on made-up photos and features."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from data.errors import CaptuneError, InputError, last_line
from data.store.grid import Grid
from data.store.reader import Features
from data.store.vocabulary import BOS_ID, UNKNOWN
from models.export.onnx.decoder import REMEDY, look
from models.export.onnx.graphs import Tensors, explaining_failure
from models.export.onnx.runtime.features import Array, Inputs
from models.export.onnx.runtime.model import Model
from models.network import Network, Words

if TYPE_CHECKING:
    from data.encoders import PhotoEncoder

# Wide and tall, large and small, and with sides at which libraries round differently. A width of
# 640 puts the centres of some new pixels just between two old ones.
_PHOTO_SIZES = ((643, 427), (251, 334), (97, 61), (640, 422))
# Encoders' features differ in size, and at the wrong one a network's units saturate.
_SCALES = (1.0, 0.3, 0.03, 3.0) * 2
# A share of the outputs' size. Rounding gives a millionth, and patches in float16 a third of it.
_TOLERANCE = 1e-3
# Two captions may be so nearly tied that rounding decides.
_MOST_OTHER_CAPTIONS = 1


def made_up_photos() -> list[Image.Image]:
    """Coloured blocks under noise, on which any other resampling gives other pixels."""
    rng, photos = np.random.default_rng(0), []
    for width, height in _PHOTO_SIZES:
        blocks = Image.fromarray(rng.integers(0, 192, (4, 5, 3), np.uint8))
        pixels = np.asarray(blocks.resize((width, height), Image.Resampling.NEAREST))
        photos.append(Image.fromarray(pixels + rng.integers(0, 64, pixels.shape, np.uint8)))
    return photos


def made_up_features(inputs: Inputs) -> tuple[Features, Grid | None]:
    """A few images' vectors, and their patches if the network needs them."""
    rng = np.random.default_rng(0)
    vectors = np.array([rng.normal(0, scale, inputs.feature_size) for scale in _SCALES], np.float32)
    if not inputs.needs_grid:
        return vectors, None
    counts = [max(1, inputs.patches - n * inputs.varies) for n in range(len(_SCALES))]
    patches = [rng.normal(0, s, (n, inputs.width)) for s, n in zip(_SCALES, counts, strict=True)]
    return vectors, Grid.of([each.astype(np.float16) for each in patches], inputs.patches)


def as_tensors(arrays: dict[str, Array], inputs: Inputs) -> Tensors:
    """An image's inputs, as the network gets them: only regions can be padded."""
    unused = ["present"] if inputs.columns else []
    return {name: torch.from_numpy(arrays[name]) for name in arrays if name not in unused}


def check_encoder(exported: Model, encoder: "PhotoEncoder", inputs: Inputs) -> None:
    """Refuse an export that gives photos other features."""
    name, remedy = f"The encoder {encoder.record.name}", "Train on another --encoder."
    for photo in made_up_photos():
        features, patches = encoder.encode_with_grid([encoder.transform(photo)])
        if inputs.is_averaged and patches is not None:
            features = patches.mean(axis=1, dtype=np.float32)
        with explaining_failure(name, remedy):
            given = exported.encode(photo)
        _require_close(given["features"], features, f"{name} gives other features", remedy)
        if inputs.needs_grid and patches is not None:
            _require_close(given["patches"], patches, f"{name} gives other patches", remedy)


@torch.no_grad()
def check_decoder(folder: Path, network: Network, inputs: Inputs, steps: int) -> Model:
    """Open the export, and refuse it if it gives other logits along random captions."""
    name, rng = network.spec.parameters.architecture, np.random.default_rng(0)
    vectors, grid = made_up_features(inputs)
    with explaining_failure(name, REMEDY):
        exported = Model(folder)
        for row, vector in enumerate(vectors):
            arrays = inputs.read(vector, grid.patches[row] if grid else None)
            state, ours, theirs = look(network, as_tensors(arrays, inputs)), [], []
            words = rng.integers(UNKNOWN + 1, network.spec.vocabulary_size, steps - 1)
            for token in [BOS_ID, *words.tolist()]:
                logits, state = network.logits(Words.one_each(torch.tensor([token])), state)
                given, arrays = exported.step(token, arrays)
                ours.append(given)
                theirs.append(logits[0].float().numpy().copy())
            _require_close(np.array(ours), np.array(theirs), f"{name} gives other logits", REMEDY)
    return exported


def check_captions(folder: Path, inputs: Inputs, captions: list[str]) -> None:
    """Run the folder's caption.py, which must give the `made_up_features` these captions."""
    vectors, grid = made_up_features(inputs)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "features.npz")
        np.savez(
            file, allow_pickle=False, features=vectors, **({"grid": grid.patches} if grid else {})
        )
        # With -B it leaves no compiled files, which would hold the folder's path.
        command = [sys.executable, "-B", str(folder / "caption.py"), "--features", str(file)]
        finished = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if finished.returncode:
        raise CaptuneError(f"The export's caption.py fails ({last_line(finished.stderr)}).")
    given = [line.partition("\t")[2] for line in finished.stdout.splitlines()]
    others = [pair for pair in zip(given, captions, strict=True) if pair[0] != pair[1]]
    if len(others) > _MOST_OTHER_CAPTIONS:
        raise InputError(
            f"The export writes '{others[0][0]}' where the model writes '{others[0][1]}', so it "
            "was not kept. Check that no caption's scores depend on the others in its batch."
        )


def _require_close(ours: Array, theirs: Array, fault: str, remedy: str) -> None:
    # A network may rule words out with an infinite logit, or with a huge one.
    ours, theirs = (np.clip(each.astype(np.float64), -1e4, 1e4) for each in (ours, theirs))
    size = np.linalg.norm(np.where(abs(theirs) < 1e4, theirs, 0))
    if ours.shape != theirs.shape or not np.linalg.norm(ours - theirs) <= _TOLERANCE * size:
        raise InputError(f"{fault} in ONNX than in torch, so the export was not kept. {remedy}")

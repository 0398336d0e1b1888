"""An exported model, opened from its folder to write captions."""

import json
import os
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import ArrayLike
from PIL import Image

from data.errors import InputError
from data.io.photos import BrokenPhotoError, open_photo, tidied
from data.prepare.demo_encoder import encode, encode_patches
from models.export.onnx.runtime.decoding import BOS_ID, Decoding, Scores, decode
from models.export.onnx.runtime.features import Array, Inputs
from models.export.onnx.runtime.preprocessing import Preprocessing

SETTINGS, VOCABULARY = "export.json", "vocabulary.json"
ENCODER, START, STEP = "encoder.onnx", "start.onnx", "step.onnx"
STATE, NEXT = "state.", "next."
"""These begin the names of the state among a graph's inputs, and among its outputs."""

Arrays = dict[str, Array]

onnxruntime.disable_telemetry_events()  # For a program that had imported it already.


class Model:
    """A captioner in ONNX. It may be called from several threads."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()
        self._settings = json.loads((self._folder / SETTINGS).read_bytes())
        self._inputs = Inputs(**self._settings["inputs"])
        self._decoding = Decoding(**self._settings["decoding"])
        vocabulary = json.loads((self._folder / VOCABULARY).read_bytes())
        self._tokens = vocabulary["tokens"]
        self._apostrophes = set(vocabulary["apostrophes"])
        self._unspaced = set(vocabulary["unspaced"])
        # A step is too small to gain from threads, which would spin beside the encoder's.
        self._start, self._step = (_Graph(self._folder / name, threads=1) for name in (START, STEP))

    def caption(self, photo: str | os.PathLike[str] | Image.Image) -> str:
        """The caption of a photo's file, or of a Pillow image."""
        picture = tidied(photo) if isinstance(photo, Image.Image) else open_photo(_File(photo))
        return self._write(self.encode(picture))

    def caption_features(self, features: ArrayLike, *, grid: ArrayLike | None = None) -> list[str]:
        """A caption for each row of features, which must come from the model's own encoder.

        `grid` has each image's patches. If the model was trained on patches alone, they may be
        given as `features`.
        """
        rows = _rows_of(features)
        grids = [None] * len(rows) if grid is None else _rows_of(grid)
        if len(grids) != len(rows):
            raise InputError("Give both `features` and `grid` a row for each image.")
        return [self._write(self._inputs.read(*each)) for each in zip(rows, grids, strict=True)]

    def encode(self, picture: Image.Image) -> Arrays:
        """The inputs of start.onnx for a picture that is upright and in RGB."""
        if (encoder := self._settings["encoder"]) is None:
            raise InputError(
                "This export has no encoder, so it cannot read photos. Give it features like "
                "those that it was trained on: --features FILE.npy."
            )
        if encoder == "demo":
            side, features = self._inputs.columns, encode(picture)
            patches = encode_patches(picture, side) if side else None
        else:
            outputs = self._encoder({"pixels": Preprocessing(**encoder)(picture)[None]})
            features, patches = outputs["features"][0], outputs.get("patches")
        if self._inputs.is_averaged and patches is not None:
            return self._inputs.read(patches)
        return self._inputs.read(features, patches)

    def step(self, token: int, state: Arrays) -> tuple[Scores, Arrays]:
        """The next token's logits and the new state. The first state is the image's inputs."""
        graph = self._start if token == BOS_ID else self._step
        outputs = graph(state | {"token": np.array([token], np.int64)})
        logits = outputs.pop("logits")[0]
        return logits, state | {STATE + name.removeprefix(NEXT): outputs[name] for name in outputs}

    def _write(self, inputs: Arrays) -> str:
        vector, seed = inputs["features"][0], self._settings["seed"]
        words = [self._tokens[n] for n in decode(self.step, inputs, vector, self._decoding, seed)]
        return "".join([*words[:1], *(self._gap(a, b) + b for a, b in pairwise(words))])

    def _gap(self, left: str, right: str) -> str:
        """What stands between two tokens in a caption."""
        if self._apostrophes & {f"'{right}", f"{left}'", f"{left}'{right}"}:
            return "'"
        return "" if {left, right} <= self._unspaced else " "

    @cached_property
    def _encoder(self) -> "_Graph":
        # By default onnxruntime takes every core, also those that this process may not use.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
        return _Graph(self._folder / ENCODER, threads=cores)


class _Graph:
    """An ONNX file as a function. It takes those of the arrays that it has inputs for."""

    def __init__(self, file: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3  # errors only
        self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def __call__(self, arrays: Arrays) -> Arrays:
        outputs = self._session.run(self._outputs, {name: arrays[name] for name in self._inputs})
        return dict(zip(self._outputs, outputs, strict=True))


class _File:
    """A photo's file, as `open_photo` takes it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        try:
            self.name, self.size = self._path.name, self._path.stat().st_size
        except OSError as error:
            raise BrokenPhotoError(error.strerror) from error

    def read(self, most_bytes: int) -> bytes:
        with self._path.open("rb") as file:
            return file.read(self.size or most_bytes)


def _rows_of(given: ArrayLike) -> Array:
    rows = np.atleast_2d(given)
    if rows.dtype.kind not in "fiub":
        raise InputError(f"The features are of type {rows.dtype}. Give an array of numbers.")
    return rows

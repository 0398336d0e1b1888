"""The record of the image encoder that made a store's features, which a model keeps too."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from data.precision import Precision
from data.store.grid import GridShape

DEFAULT_ENCODER = "google/siglip-base-patch16-224"
DEFAULT_FEATURE_SIZE = 768
DEFAULT_ENCODER_IN_TIMM = "vit_base_patch16_siglip_224"
"""The same network under timm's name, which can be built and timed without a download."""
RESNET_50 = "resnet50.a1_in1k"
"""The encoder of the papers' protocols, and the one that `--weights` alone are taken to fit."""

# Shares of an answer's length. Two CPUs differ by a millionth in the features, and two
# implementations of one resampling filter by a thousandth in the pixels.
_FEATURE_TOLERANCE = 0.002
_PIXEL_TOLERANCE = 0.01


class Probe(BaseModel):
    """An encoder's answers to fixed inputs, which tell it from any other encoder.

    They are computed in float32 on the CPU, whatever precision and device encode the photos.
    """

    pixels: list[float]
    """Local means of a fixed photo after preprocessing."""
    features: list[float]
    """Random projections of the network's output for a fixed tensor."""
    pools_by_mean: bool
    """Whether that output was the mean of the network's last feature map."""
    logits: list[float] | None = None
    """Of a vision-language model, random projections of its logits after a fixed prefix."""

    def difference_from(self, other: "Probe") -> Literal["preprocessing", "weights"] | None:
        """What sets the two encoders apart, or None if they differ by no more than rounding."""
        if not _is_close(self.pixels, other.pixels, _PIXEL_TOLERANCE):
            return "preprocessing"
        is_alike = _is_close(self.features, other.features, _FEATURE_TOLERANCE)
        return None if is_alike and self.allows_logits(other.logits) else "weights"

    def allows_logits(self, logits: list[float] | None) -> bool:
        """Whether `logits` are the recorded ones, but for rounding, or either are unknown."""
        return not (self.logits and logits) or _is_close(self.logits, logits, _FEATURE_TOLERANCE)


class LanguageModel(BaseModel):
    """The language side of a vision-language model, described so that nobody must load it."""

    family: str
    """The whole model's `model_type` in transformers, such as `idefics3`."""
    vocabulary_size: int
    layers: int
    parameters: int
    """How many weights it has, with its embeddings and its output layer."""
    projections: dict[str, tuple[int, int]]
    """The input and output widths of the linear maps in each layer, by names such as `q_proj`."""
    attention_projections: list[str]
    """Those of the names that belong to attention."""
    tokenizer: str
    """A SHA-256 of the vocabulary, the chat template, and the tokens of a fixed prompt."""
    config: str | None = None
    """The SHA-256 of a local folder's config.json, which no revision pins."""


class Encoder(BaseModel):
    """A record of the image encoder that made the features. `name` is None if it is unknown."""

    name: str | None
    preprocessing: dict[str, Any] | None = None
    """None if the features were made elsewhere, and captune has not reproduced them."""
    weights: Annotated[dict[Literal["path", "sha256"], str], Field(min_length=2)] | None = None
    """The `path` and `sha256` of a local weights file, if one stood in for the published ones."""
    feature_size: int
    precision: Precision = "float32"
    """The precision of the encoder's arithmetic, if captune ran it."""
    grid: GridShape | None = None
    revision: str | None = None
    """The commit on the Hugging Face hub that the weights came from, if they did."""
    probe: Probe | None = None
    feature_mean: list[float] | None = None
    """In a model, the first numbers of the training images' mean vector."""
    language_model: LanguageModel | None = None
    """Set for a vision-language model. The grid then holds the tokens that this is fed."""

    @property
    def is_averaged(self) -> bool:
        return bool(self.grid and self.grid.is_averaged)

    @property
    def local_folder(self) -> Path | None:
        """Where it was read from, if it is a Hugging Face model in a local folder."""
        folder = (self.preprocessing or {}).get("local_folder")
        return Path(str(folder)) if folder else None

    @property
    def local_weights(self) -> list[str]:
        """The SHA-256 of each file of weights in that folder."""
        return list((self.preprocessing or {}).get("local_weights", ()))

    @property
    def pinned_name(self) -> str | None:
        """The value of --encoder that loads this very encoder: with its revision, or its folder."""
        if self.local_folder:
            return str(self.local_folder)
        return f"{self.name}@{self.revision}" if self.revision else self.name


def encoder_to_use(name: str | None, weights: Path | None) -> str:
    """The encoder that the flags --encoder and --weights ask for."""
    return name or (RESNET_50 if weights else DEFAULT_ENCODER)


def _is_close(ours: list[float], theirs: list[float], tolerance: float) -> bool:
    return len(ours) == len(theirs) and math.dist(ours, theirs) <= tolerance * math.hypot(*ours)

"""Where the decoder looked for each word, as a veil to lay over the gallery's photo."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from search.record.summary import Looks

_THICKEST = 0.8


@dataclass(frozen=True)
class Veil:
    word: str
    png: str
    """In Base64, with a pixel for each patch. It is clear where the decoder looked most."""
    in_words: str


def veils(looks: Looks) -> list[Veil]:
    return [_veil(word, rows) for word, rows in zip(looks.words, looks.shares, strict=True)]


def _veil(word: str, rows: list[list[float]]) -> Veil:
    shares = np.array(rows)
    thickness = _THICKEST * (1 - shares / (shares.max() or 1))
    image = Image.new("LA", shares.shape[::-1])
    image.putalpha(Image.fromarray((255 * thickness).round().astype(np.uint8)))
    image.save(png := io.BytesIO(), "PNG")
    row, column = np.unravel_index(shares.argmax(), shares.shape)
    in_words = f"{shares.max():.0%} on row {row + 1}, column {column + 1}"
    return Veil(word, base64.b64encode(png.getvalue()).decode(), in_words)

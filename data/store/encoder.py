"""The record of the image encoder that made a store's features, which a model keeps too."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from data.precision import Precision
from data.store.grid import GridShape


class Encoder(BaseModel):
    """A record of the image encoder that made the features. `name` is None if it is unknown."""

    name: str | None
    preprocessing: dict[str, Any] | None = None
    weights: Annotated[dict[Literal["path", "sha256"], str], Field(min_length=2)] | None = None
    """The `path` and `sha256` of a local weights file, if one stood in for the published ones."""
    feature_size: int
    precision: Precision = "float32"
    """The precision of the encoder's arithmetic, if captune ran it."""
    grid: GridShape | None = None

    @property
    def is_averaged(self) -> bool:
        return bool(self.grid and self.grid.is_averaged)

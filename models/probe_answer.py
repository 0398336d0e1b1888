"""A network's answer to the probe, as model.json and the journal hold it. It needs no torch."""

import base64
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, field_validator


class ProbeAnswer(BaseModel, frozen=True):
    """What a network made of the inputs in `models.probe`."""

    steps: Annotated[int, Field(ge=1, le=100)]
    """The length of the longest caption that it was given."""
    values: str
    """Little-endian float32 numbers, in base64."""
    tolerance: Annotated[float, Field(ge=0)]
    """The root mean square by which another answer of the same network may differ."""

    @classmethod
    def of(cls, steps: int, numbers: NDArray[np.float32], tolerance: float) -> "ProbeAnswer":
        values = base64.b64encode(numbers.astype("<f4").tobytes()).decode()
        return cls(steps=steps, values=values, tolerance=tolerance)

    @field_validator("values")
    @classmethod
    def _check_values(cls, values: str) -> str:
        _numbers_in(values)
        return values

    def is_met_by(self, numbers: NDArray[np.float32]) -> bool:
        ours = _numbers_in(self.values)
        return ours.shape == numbers.shape and root_mean_square(ours - numbers) <= self.tolerance


def root_mean_square(numbers: NDArray[np.float32]) -> float:
    return float(np.sqrt(np.mean(np.square(numbers, dtype=np.float64))))


def _numbers_in(values: str) -> NDArray[np.float32]:
    return np.frombuffer(base64.b64decode(values, validate=True), "<f4")

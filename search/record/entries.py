"""The forms that a parameter's entry has in run.json, so that a damaged one is refused."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from models.settings import Value

_Listed = Value | Annotated[list[Value], Field(min_length=1)]


class _Form(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    when: dict[str, _Listed] = {}


class _Values(_Form):
    values: _Listed


class _SameAs(_Form):
    same_as: str


class _Range(_Form):
    low: float
    high: float
    log: bool = False
    step: PositiveFloat = 0

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        has_room = self.high > self.low and self.high - self.low >= self.step * (1 - 1e-9)
        if not has_room or (self.log and self.low <= 0):
            raise ValueError("these ends make no range")
        return self


class _By(_Form):
    model_config = ConfigDict(extra="allow")

    __pydantic_extra__: dict[str, "Entry"]
    by: str


Entry = _Listed | _Values | _SameAs | _Range | _By
_By.model_rebuild()

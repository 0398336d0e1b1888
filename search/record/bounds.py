"""The numbers that a parameter may take, in a form that outlasts the class that declares it."""

import math
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat


class Bounds(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, allow_inf_nan=False)

    minimum: float | None = None
    maximum: float | None = None
    above: float | None = Field(None, alias="exclusiveMinimum")
    below: float | None = Field(None, alias="exclusiveMaximum")
    multiple_of: PositiveFloat | None = Field(None, alias="multipleOf")
    only: tuple[float | str, ...] | None = Field(None, alias="enum")

    @classmethod
    def of(cls, schema: dict[str, Any]) -> Self | None:
        """None for a field that takes no numbers."""
        for form in schema.get("anyOf", [schema]):
            listed = form.get("enum", ())
            if form.get("type") in ("integer", "number") or any(type(v) is int for v in listed):
                return cls.model_validate(form)
        return None

    def allow(self, number: float) -> bool:
        return (
            (self.minimum is None or number >= self.minimum)
            and (self.maximum is None or number <= self.maximum)
            and (self.above is None or number > self.above)
            and (self.below is None or number < self.below)
            and (self.multiple_of is None or abs(math.remainder(number, self.multiple_of)) < 1e-9)
            and (self.only is None or number in self.only)
        )

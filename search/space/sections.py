"""The sections of a space that say how to search, with their defaults and limits."""

from typing import Annotated, Literal

from pydantic import Field

from models.metrics.registry import ObjectiveName
from models.settings import Count, Length, NonNegative, Settings

AUTO = "auto"
"""The value of a key that captune is to choose."""


class Asha(Settings):
    """`asha`: at which epochs trials pause, and how they are promoted."""

    min_epochs: Length = 1
    reduction_factor: Annotated[int, Field(ge=2)] = 2
    watch: Literal["objective", "loss"] = "objective"
    promote: Literal["model", "quota"] = "model"
    disk_gb: NonNegative = 20.0


class Finalists(Settings):
    """`finalists`: how many of the best trials are retrained, and with how many fresh seeds."""

    top: Count | Literal["all"] = 3
    seeds: Annotated[int, Field(ge=1, le=1000)] = 3


class AutoFinalists(Finalists):
    """`finalists: auto`. Under a time budget, `top` and `seeds` are only upper limits."""


class ModelLimits(Settings):
    """`limits`: the largest and the slowest model that may be trained."""

    parameter_count: Count | None = None
    latency_ms: Annotated[float, Field(gt=0, le=1e15, allow_inf_nan=False)] | None = None

    @property
    def any(self) -> bool:
        return bool(self.parameter_count or self.latency_ms)


class Plan(Settings):
    """The top-level keys: what to optimise, in how many trials, and how to choose them."""

    objective: ObjectiveName = "cider"
    trials: Count = 40
    """The default is what `trials: auto` stands for with no time budget."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    startup_trials: Count = 8
    portfolio: bool = True
    """Whether TPE starts from the settings that did well on other tasks."""

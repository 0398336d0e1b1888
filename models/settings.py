"""What can be chosen about a training and about decoding, with defaults and limits."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer

from data.precision import Precision

Count = Annotated[int, Field(ge=1)]
# The upper limits lie far above real use, and keep products of two values within a float32.
Size = Annotated[int, Field(ge=1, le=1_000_000)]
Rate = Annotated[float, Field(gt=0, le=1e15, allow_inf_nan=False)]
LargeCount = Annotated[int, Field(ge=1, le=1_000_000_000)]
NonNegative = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Value = str | int | float | bool
LONGEST_CAPTION = 1000
CaptionLength = Annotated[int, Field(ge=1, le=LONGEST_CAPTION)]
FEWEST_EPOCHS = 0.001
EPOCH_DECIMALS = 6


def as_epochs(number: float) -> float:
    """A number of epochs in its one form: an int if it is whole, and else to six decimals.

    So 0.1 + 0.2 equals 0.3, and files and identities never have both 2 and 2.0.
    """
    rounded = round(float(number), EPOCH_DECIMALS)
    return int(rounded) if rounded.is_integer() else rounded


_READ, _WRITE = AfterValidator(as_epochs), PlainSerializer(as_epochs, return_type=Any)
Epochs = Annotated[float, Field(ge=0, allow_inf_nan=False), _READ, _WRITE]
"""How far a training is."""
Length = Annotated[float, Field(ge=FEWEST_EPOCHS, le=10**9, allow_inf_nan=False), _READ, _WRITE]
"""How long something lasts, in epochs or parts of one."""
LengthOrZero = Annotated[float, Field(ge=0, le=10**6, allow_inf_nan=False), _READ, _WRITE]
LENGTHS = ("max_epochs", "self_critical_epochs", "step_epochs")
"""The parameters that are an int when they are whole, and else a float."""


class Settings(BaseModel):
    """A pydantic model that is immutable and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


@dataclass(frozen=True)
class Needs:
    """Marks a parameter that has an effect only while `other` has this `value`."""

    other: str
    value: Value

    def is_met_by(self, value: Value) -> bool:
        return value == self.value


@dataclass(frozen=True)
class NeedsOtherThan(Needs):
    """Marks a parameter that has an effect unless `other` has this `value`."""

    def is_met_by(self, value: Value) -> bool:
        return value != self.value


@dataclass(frozen=True)
class Follows:
    """Marks a parameter that takes the value of `other` in a space that does not set it."""

    other: str


class Options(Settings):
    """An architecture's own parameters, declared in a class of this name inside it.

    Each is a number, a text, a `Literal` or a bool, and has a default. They add to those of the
    architecture's base classes.
    """

    model_config = ConfigDict(validate_default=True, protected_namespaces=())


class Parameters(Settings):
    """The trainer's parameters, which every architecture has. docs/spaces.md explains each.

    `models.architectures.configure` gives a subclass, with the architecture's options added.
    """

    architecture: str = "merge"
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    learning_rate: Rate = 1e-3
    momentum: Annotated[BelowOne, Needs("optimizer", "sgd")] = 0.9
    weight_decay: NonNegative = 0.0
    gradient_clip: NonNegative = 0.0
    lr_scheduler: Literal["none", "step", "cosine"] = "none"
    step_factor: Annotated[float, Field(gt=0, le=1), Needs("lr_scheduler", "step")] = 0.1
    step_epochs: Annotated[Length, Needs("lr_scheduler", "step")] = 3
    batch_size: LargeCount = 50
    min_token_count: Count = 3
    max_epochs: Length = 10
    patience: Count | Literal["none"] = 3
    precision: Precision = "float32"
    features: str = ""
    """The label of the store, in a space that has several."""
    warmup_epochs: NonNegative = 0.0
    keep: Literal["loss", "objective"] = "loss"
    """Which validation figure picks the best epoch."""
    self_critical_epochs: LengthOrZero = 0
    self_critical_learning_rate: Annotated[Rate, NeedsOtherThan("self_critical_epochs", 0)] = 5e-5


class Decoding(Settings):
    """One way to turn a trained model's probabilities into a caption."""

    temperature: NonNegative = 0.0
    beam_width: Annotated[int, Field(ge=1, le=1000)] = 1
    length_penalty: Annotated[float, Field(ge=0, le=10)] = 0.0
    max_length: CaptionLength = 20
    no_repeat_ngram: Annotated[int, Field(ge=0, le=LONGEST_CAPTION)] = 0

    @property
    def sort_key(self) -> tuple[float, ...]:
        """A key that puts the plainest options first, so that they win ties."""
        method = self.temperature, self.beam_width, self.length_penalty
        return *method, self.max_length, self.no_repeat_ngram

    def __str__(self) -> str:
        if self.temperature > 0:
            method = f"sampling at temperature {self.temperature:g}"
        elif self.beam_width == 1:
            method = "greedy"
        else:
            penalty = f", length penalty {self.length_penalty:g}" if self.length_penalty else ""
            method = f"beam width {self.beam_width}{penalty}"
        if self.no_repeat_ngram:
            method += f", no {self.no_repeat_ngram}-gram twice"
        return f"{method}, at most {self.max_length} tokens"

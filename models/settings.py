"""What can be chosen about a training and about decoding, with defaults and limits."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Value = str | int | float
Cell = Literal["lstm", "gru", "rnn"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Parameters(Settings):
    """One training's hyperparameters. docs/spaces.md says what each does."""

    architecture: str = "merge"
    cell: Cell = "lstm"
    layers: Count = 1
    hidden_size: Count = 256
    embedding_size: Count = 256
    image_embedding_size: Count = 256
    embeddings: Literal["separate", "tied"] = "separate"
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1e-3
    momentum: BelowOne = 0.9
    weight_decay: NonNegative = 0.0
    gradient_clip: NonNegative = 0.0
    label_smoothing: BelowOne = 0.0
    lr_scheduler: Literal["none", "step", "cosine"] = "none"
    step_factor: Annotated[float, Field(gt=0, le=1)] = 0.1
    step_epochs: Count = 3
    image_dropout: BelowOne = 0.0
    embedding_dropout: BelowOne = 0.0
    output_dropout: BelowOne = 0.0
    feature_norm: Literal["l2", "none", "centred_l2", "centred"] = "l2"
    init: Literal["xavier", "default"] = "xavier"
    batch_size: Count = 50
    min_token_count: Count = 3
    max_epochs: Count = 10
    patience: Count | Literal["none"] = 3

    @model_validator(mode="before")
    @classmethod
    def _fit_tied_embeddings(cls, given: Any) -> Any:
        """One matrix both reads and writes words, so it is as wide as the recurrent output."""
        if not isinstance(given, dict) or given.get("embeddings") != "tied":
            return given
        width = given.get("hidden_size", cls.model_fields["hidden_size"].default)
        return given | {"embedding_size": width}


# A parameter listed here has an effect only while another one has the value given.
NEEDS: Mapping[str, tuple[str, str]] = {
    "embedding_size": ("embeddings", "separate"),
    "momentum": ("optimizer", "sgd"),
    "step_factor": ("lr_scheduler", "step"),
    "step_epochs": ("lr_scheduler", "step"),
}


# The parameters that `identity` does not take at face value, and those that decide it.
IN_IDENTITY_RULES = frozenset(
    {"weight_decay", "max_epochs", "patience", *NEEDS, *(other for other, _ in NEEDS.values())}
)


_DEFAULTS = frozenset(Parameters().model_dump().items())


def identity(values: Mapping[str, Any]) -> str:
    """Equal for any two configurations that train the same model in the same way.

    `values` must already lack the parameters that have no effect. This adds the cases in which
    one value acts as another.
    """
    plain = Parameters(**values)
    same = dict(values)
    if plain.optimizer == "adamw" and plain.weight_decay == 0:
        same["optimizer"] = "adam"
    never_steps = plain.step_epochs >= plain.max_epochs or plain.step_factor == 1
    if plain.lr_scheduler == "step" and never_steps:
        same["lr_scheduler"] = "none"
        del same["step_factor"], same["step_epochs"]
    if plain.patience != "none" and plain.patience >= plain.max_epochs - 1:
        same["patience"] = "none"
    # With defaults left out, a parameter that a later release adds changes no identity.
    return repr(sorted(item for item in same.items() if item not in _DEFAULTS))


class Decoding(Settings):
    """One way to turn a trained model's probabilities into a caption."""

    temperature: NonNegative = 0.0
    beam_width: Count = 1
    length_penalty: NonNegative = 0.0
    max_length: Count = 20

    @property
    def sort_key(self) -> tuple[float, int, float, int]:
        """It puts the plainest options first, so that they win ties."""
        return self.temperature, self.beam_width, self.length_penalty, self.max_length

    def __str__(self) -> str:
        if self.temperature > 0:
            method = f"sampling at temperature {self.temperature:g}"
        elif self.beam_width == 1:
            method = "greedy"
        else:
            penalty = f", length penalty {self.length_penalty:g}" if self.length_penalty else ""
            method = f"beam width {self.beam_width}{penalty}"
        return f"{method}, at most {self.max_length} words"

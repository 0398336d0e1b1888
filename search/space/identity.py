"""When two configurations are the same training.

An identity is a text that lists where a configuration differs from a table of reference values.
Checkpoints carry it as their owner, so what it is for a given configuration must never change.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel

from data.store.stores import label_in
from models.architectures import find_architecture, parameters_of
from models.architectures.attention import Attention
from models.architectures.captioner import Captioner
from models.architectures.pretrained import Pretrained
from models.architectures.transformer import Transformer
from models.settings import LENGTHS, Parameters, Value, as_epochs

# The defaults of format 2, by the class that declares them. Never change a value here, even when
# the default changes. Enter a new parameter with the value at which it changes nothing, so that a
# trial from before it was added keeps its identity.
REFERENCE_VALUES: dict[type, dict[str, Value]] = {
    Parameters: {
        "architecture": "merge", "optimizer": "adam", "learning_rate": 0.001, "momentum": 0.9,
        "weight_decay": 0.0, "gradient_clip": 0.0, "lr_scheduler": "none", "step_factor": 0.1,
        "step_epochs": 3, "batch_size": 50, "min_token_count": 3, "max_epochs": 10, "patience": 3,
        "precision": "float32", "features": "", "warmup_epochs": 0.0, "keep": "loss",
        "self_critical_epochs": 0, "self_critical_learning_rate": 5e-5,
    },
    Captioner.Options: {
        "cell": "lstm", "layers": 1, "hidden_size": 256, "embedding_size": 256,
        "image_embedding_size": 256, "embeddings": "separate", "label_smoothing": 0.0,
        "image_dropout": 0.0, "embedding_dropout": 0.0, "output_dropout": 0.0,
        "feature_norm": "l2", "init": "xavier",
    },
    Attention.Options: {"feature_norm": "standardised"},
    Transformer.Options: {
        "layers": 2, "feature_norm": "standardised", "heads": 4, "mlp_ratio": 2,
        "residual_dropout": 0.1, "looks_at": "auto",
    },
    Pretrained.Parameters: {
        "learning_rate": 5e-4, "gradient_clip": 1.0, "lr_scheduler": "cosine", "batch_size": 20,
        "max_epochs": 2, "precision": "bfloat16", "warmup_epochs": 0.1,
    },
    Pretrained.Options: {
        "lora_rank": 8, "lora_alpha": 16.0, "lora_dropout": 0.0, "lora_targets": "all",
        "prompt": "Describe this photo in one short sentence.",
    },
}  # fmt: skip

IN_IDENTITY_RULES = frozenset({
    "optimizer", "weight_decay", "lr_scheduler", "step_factor", "step_epochs", "max_epochs",
    "patience",
})  # fmt: skip
"""The parameters of which one value can act as another, and those that decide whether it does."""


@dataclass(frozen=True)
class Context:
    """What is known of a search's data and objective, in which more values act as others."""

    stores_with_grid: frozenset[str]
    """Their labels."""
    objective_is_loss: bool


CONTEXT_RULES = {"looks_at": "features", "keep": "max_epochs"}
"""The parameters of which one value can act as another in a `Context`, and what else decides it."""


def identity(values: Mapping[str, Any], context: Context | None = None) -> str:
    """A text that is equal for any two configurations that train the same model in the same way.

    Args:
        values: The parameters that have an effect.
        context: For comparing a search's configurations. A checkpoint's owner is made without
            one, so a new rule belongs among those that need it.
    """
    kind = parameters_of(values["architecture"])
    reference, same = _reference_values(kind), completed(values)
    same |= {name: as_epochs(same[name]) for name in LENGTHS}
    if same["optimizer"] == "adamw" and same["weight_decay"] == 0:
        same["optimizer"] = "adam"
    never_steps = same["step_epochs"] >= same["max_epochs"] or same["step_factor"] == 1
    if same["lr_scheduler"] == "step" and never_steps:
        same["lr_scheduler"] = "none"
        same |= {name: reference[name] for name in ("step_factor", "step_epochs")}
    if same["patience"] != "none" and same["patience"] >= same["max_epochs"] - 1:
        same["patience"] = "none"
    if context and (context.objective_is_loss or same["max_epochs"] <= 1):
        same["keep"] = "loss"  # Either way, the same epoch is the best.
    # `looks_at` decides the use of the grid and nothing else. A custom option may decide more.
    if context and Transformer.Options in kind.__mro__:
        network = find_architecture(values["architecture"])
        if network.grid_use(kind.model_construct(**same)) == "optional":
            same["looks_at"] = "grid" if label_in(values) in context.stores_with_grid else "vector"
    return repr(sorted(item for item in same.items() if item not in reference.items()))


def completed(values: Mapping[str, Any]) -> dict[str, Any]:
    """A trial's values, with the reference value of any parameter that is newer than its run."""
    return _reference_values(parameters_of(values["architecture"])) | dict(values)


@cache
def _reference_values(kind: type[BaseModel]) -> dict[str, Any]:
    """The table's values for what a class inherits from ours, and else the defaults it declares.

    The latter cannot change under a checkpoint, since a run whose custom code was edited is
    neither continued nor taken over.
    """
    inherited: dict[str, Any] = {}
    for base in reversed(kind.__bases__):  # As in pydantic, the first base wins.
        inherited |= _reference_values(base) if issubclass(base, BaseModel) else {}
    declared = {
        name: field.default
        for name, field in kind.model_fields.items()
        if name in inspect.get_annotations(kind) or name not in inherited
    }
    return inherited | REFERENCE_VALUES.get(kind, declared)

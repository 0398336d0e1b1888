"""When two configurations are the same training."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from models.architectures import parameters_of
from models.settings import Parameters

IN_IDENTITY_RULES = frozenset(
    {
        "optimizer",
        "weight_decay",
        "lr_scheduler",
        "step_factor",
        "step_epochs",
        "max_epochs",
        "patience",
    }
)
"""The parameters that `identity` does not take at face value, and those that decide it."""


def identity(values: Mapping[str, Any]) -> str:
    """Equal for any two configurations that train the same model in the same way.

    `values` must already lack the parameters that have no effect. This adds the cases in which
    one value acts as another.
    """
    defaults = _defaults(parameters_of(values["architecture"]))
    # With the defaults filled in, a trial from before a parameter was added keeps its identity.
    same = defaults | dict(values)
    if same["optimizer"] == "adamw" and same["weight_decay"] == 0:
        same["optimizer"] = "adam"
    never_steps = same["step_epochs"] >= same["max_epochs"] or same["step_factor"] == 1
    if same["lr_scheduler"] == "step" and never_steps:
        same["lr_scheduler"] = "none"
        same |= {name: defaults[name] for name in ("step_factor", "step_epochs")}
    if same["patience"] != "none" and same["patience"] >= same["max_epochs"] - 1:
        same["patience"] = "none"
    return repr(sorted(item for item in same.items() if item not in defaults.items()))


@cache
def _defaults(kind: type[Parameters]) -> dict[str, Any]:
    return {name: field.default for name, field in kind.model_fields.items()}

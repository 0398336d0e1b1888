"""Joining an architecture's `Options` to the trainer's parameters."""

import inspect
from functools import cache
from typing import Any, get_args

from pydantic import create_model

from data.errors import InputError
from models.network import Network
from models.settings import Options, Parameters, Value


@cache
def with_options_of(network: type[Network]) -> type[Parameters]:
    """`Parameters`, plus the `Options` of `network` and of each of its base classes."""
    inner = (vars(base).get("Options") for base in network.__mro__)
    declared = [kind for kind in inner if inspect.isclass(kind) and issubclass(kind, Options)]
    for options in declared:
        _check(options)
    # A class that inherits another's Options already brings it along.
    bases: list[Any] = [
        kind
        for kind in dict.fromkeys(declared)
        if not any(other is not kind and issubclass(other, kind) for other in declared)
    ]
    return create_model(f"{network.__name__}Parameters", __base__=(*bases, Parameters))


def _check(options: type[Options]) -> None:
    for name, field in options.model_fields.items():
        where = f"{options.__module__}:{options.__qualname__}"
        if name in Parameters.model_fields:
            raise InputError(f"{where} declares `{name}`, which is the trainer's. Rename it.")
        if type(field.default) not in get_args(Value):
            raise InputError(
                f"{where} must give `{name}` a default that is a number, a text or a bool."
            )

"""The architectures by name, and building a network from one."""

import importlib
import inspect
import sys
from pathlib import Path

from torch import nn

from data.errors import InputError, suggest
from models.architectures.captioner import Captioner, ModelSpec
from models.architectures.init_inject import InitInject
from models.architectures.merge import Merge
from models.architectures.par_inject import ParInject
from models.architectures.pre_inject import PreInject

BUILT_IN: dict[str, type[Captioner]] = {
    "pre_inject": PreInject,
    "par_inject": ParInject,
    "merge": Merge,
    "init_inject": InitInject,
}
_OWN_PACKAGES = ("data", "models", "search")


def find_architecture(name: str) -> type[Captioner]:
    """A built-in architecture, or a user's own, named as `your.module:Class`."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    module_name, _, class_name = name.partition(":")
    if not module_name or not class_name:
        raise InputError(
            f"'{name}' is not an architecture. {suggest(name, BUILT_IN)} "
            "Name one of your own as your.module:Class."
        )
    try:
        found = getattr(importlib.import_module(module_name), class_name)
    except Exception as error:  # The user's module can raise anything while it loads.
        package = module_name.partition(".")[0]
        remedy = (
            f"captune has a package called '{package}' too, so rename yours."
            if package in _OWN_PACKAGES
            else "Put the module in the current folder, beside the space or on PYTHONPATH, "
            "and check that it imports."
        )
        raise InputError(
            f"'{name}' cannot be loaded ({type(error).__name__}: {error}). {remedy}"
        ) from error
    if not (inspect.isclass(found) and issubclass(found, Captioner)) or inspect.isabstract(found):
        raise InputError(f"'{name}' must be a subclass of captune.Captioner that defines `start`.")
    return found


def look_for_architectures_in(folder: Path) -> None:
    # Last on the path, so that a user's models.py cannot stand in for an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def build_network(spec: ModelSpec) -> Captioner:
    """A new network, with initial weights drawn from torch's global generator."""
    network = find_architecture(spec.parameters.architecture)(spec)
    if spec.parameters.init == "xavier":
        for name, parameter in network.named_parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)
            elif name.rpartition(".")[2].startswith("bias"):
                nn.init.zeros_(parameter)
        network.recurrent.open_forget_gates()
    return network

"""Finding the weights that a user's `__init__` has set, so that `init` can leave them alone.

While the network is built, a copy is kept of the values that torch's and captune's layers give to
their own weights. Whatever differs from that copy in the end was set by the user, by any means.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

_Module = TypeVar("_Module", bound=nn.Module)

_aten = torch.ops.aten
_EMPTY = (_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty)
_FILLED = (_aten.zeros, _aten.ones, _aten.uniform_, _aten.normal_, _aten.fill_, _aten.zero_)
_LAYERS = ("torch.nn.modules.", "models.layers.", "models.architectures.")


def build_noting_presets(build: Callable[[], _Module]) -> tuple[_Module, dict[str, Tensor]]:
    """Build a network. Also returns a mask of the preset elements of each weight that has any."""
    with _DefaultValues() as defaults:
        network = build()
    masks = {name: defaults.preset_in(weight) for name, weight in network.named_parameters()}
    for weight in filter(_holds_floats, network.parameters()):  # `init` may never reach it.
        weight.detach().masked_fill_(weight.isnan(), 0)
    return network, {name: mask for name, mask in masks.items() if mask.any()}


@contextmanager
def keeping(network: nn.Module, masks: dict[str, Tensor]) -> Iterator[None]:
    """After the block, give the masked elements of the network's weights their values back."""
    weights = dict(network.named_parameters())
    before = {name: weights[name].detach()[mask] for name, mask in masks.items()}
    yield
    for name, mask in masks.items():
        weights[name].detach()[mask] = before[name]


class _DefaultValues(TorchDispatchMode):
    """Watches torch's operations, and copies what layers write into their own weights.

    Memory that is allocated empty gets NaN, by which its elements are known to be unset.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # By the address of a tensor's storage. Holding the tensor keeps that from being reused.
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, operation = func(*args, **(kwargs or {})), func.overloadpacket
        if not (isinstance(result, Tensor) and _holds_floats(result)):
            return result
        if operation in _EMPTY:
            result.fill_(math.nan)
        elif operation in _FILLED and _caller().startswith(_LAYERS):
            self._defaults_of(result).copy_(result)
        elif operation is _aten.clone and _caller() == "copy":  # A deep copy of a layer.
            self._defaults_of(result).copy_(self._defaults_of(args[0]))
        return result

    def preset_in(self, weight: Tensor) -> Tensor:
        """Which of a weight's elements were set. All of a frozen weight's are there to stay."""
        if not _holds_floats(values := weight.detach()):
            return torch.zeros((), dtype=torch.bool)
        is_preset = (values != self._defaults_of(values)) | (not weight.requires_grad)
        return is_preset & ~values.isnan()

    def _defaults_of(self, tensor: Tensor) -> Tensor:
        """The part of the copy that stands for `tensor`, with NaN where no layer has written."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._copies:
            unset = tensor.new_full([storage.nbytes() // tensor.element_size()], math.nan)
            self._copies[storage.data_ptr()] = tensor.detach(), unset
        _, copy = self._copies[storage.data_ptr()]
        return copy.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _holds_floats(tensor: Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_meta
    return is_dense and tensor.is_floating_point() and tensor.numel() > 0


def _caller() -> str:
    """The module that asked for the current operation, past the parts of torch that pass it on."""
    frame = inspect.currentframe()
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if name.startswith(_LAYERS) or not name.startswith(("torch.", __name__)):
            return name
        frame = frame.f_back
    return ""

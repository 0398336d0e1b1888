"""Changes to a frozen encoder that spare it copies of its weights."""

from typing import Any

import torch
from torch import Tensor, nn


def spare_copies(network: nn.Module, *, in_bfloat16: bool) -> None:
    for module in network.modules():
        if in_bfloat16 and type(module) is nn.Linear:
            module.to(torch.bfloat16)  # Autocast would, for every batch anew.
        if isinstance(module, nn.MultiheadAttention) and module.batch_first:
            module.register_forward_pre_hook(_with_tokens_first_in_memory)


def _with_tokens_first_in_memory(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """torch transposes them, and would then copy a frozen weight for each token, as in SigLIP."""
    moved: dict[int, Tensor] = {
        id(tokens): tokens.transpose(0, 1).contiguous().transpose(0, 1) for tokens in inputs[:3]
    }
    return tuple(moved.get(id(given), given) for given in inputs)

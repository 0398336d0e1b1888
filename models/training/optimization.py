"""Optimizers, learning-rate schedules and the precision of a step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import optim
from torch.nn.attention import sdpa_kernel

from models.device.hardware import ATTENTION_KERNELS
from models.network import Network
from models.settings import Parameters


def build_optimizer(network: Network, chosen: Parameters) -> optim.Optimizer:
    weights, rate, decay = network.parameter_groups(), chosen.learning_rate, chosen.weight_decay
    if chosen.optimizer == "sgd":
        return optim.SGD(weights, rate, chosen.momentum, weight_decay=decay, fused=True)
    adam = optim.AdamW if chosen.optimizer == "adamw" else optim.Adam
    return adam(weights, rate, weight_decay=decay, fused=True)


def weights_of(optimizer: optim.Optimizer) -> list[torch.Tensor]:
    """The weights that it updates, which lack any that a network left out of `parameter_groups`."""
    return [weights for group in optimizer.param_groups for weights in group["params"]]


@contextmanager
def in_precision(network: Network) -> Iterator[None]:
    """A context in which matrix products use the chosen `precision`. Weights stay in float32."""
    is_lowered = network.spec.parameters.precision == "bfloat16"
    autocast = torch.autocast(network.device.type, torch.bfloat16, enabled=is_lowered)
    with autocast, sdpa_kernel(ATTENTION_KERNELS) if is_lowered else nullcontext():
        yield


def learning_rate(chosen: Parameters, epochs_done: float, step_length: float = 0) -> float:
    """The learning rate after `epochs_done` likelihood epochs, which may be a fraction.

    `step_length` is one step's share of an epoch. The warm-up counts the coming step as done, so
    that the first step does not have a rate of 0.
    """
    rate = chosen.learning_rate
    if chosen.warmup_epochs:
        rate *= min(1, (epochs_done + step_length) / chosen.warmup_epochs)
    if chosen.lr_scheduler == "step":
        falls = int(round(epochs_done / chosen.step_epochs, 9))  # In floats, 0.3 / 0.1 is under 3.
        return rate * chosen.step_factor**falls
    if chosen.lr_scheduler == "cosine" and chosen.max_epochs:
        return rate * (1 + math.cos(math.pi * epochs_done / chosen.max_epochs)) / 2
    return rate


def self_critical_rate(chosen: Parameters, epochs_done: float) -> float:
    """The rate after `epochs_done` self-critical epochs. It falls linearly to a fifth."""
    fall = 0.8 * epochs_done / chosen.self_critical_epochs
    return chosen.self_critical_learning_rate * (1 - fall)

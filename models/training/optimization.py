"""Optimizers and learning-rate schedules."""

import math

from torch import nn, optim

from models.settings import Parameters


def build_optimizer(network: nn.Module, chosen: Parameters) -> optim.Optimizer:
    weights, rate, decay = network.parameters(), chosen.learning_rate, chosen.weight_decay
    if chosen.optimizer == "sgd":
        return optim.SGD(weights, rate, chosen.momentum, weight_decay=decay, fused=True)
    adam = optim.AdamW if chosen.optimizer == "adamw" else optim.Adam
    return adam(weights, rate, weight_decay=decay, fused=True)


def learning_rate(chosen: Parameters, epochs_done: float) -> float:
    """The rate at a point in training. Being a plain function, it has no state to save."""
    if chosen.lr_scheduler == "step":
        return chosen.learning_rate * chosen.step_factor ** int(epochs_done // chosen.step_epochs)
    if chosen.lr_scheduler == "cosine":
        return chosen.learning_rate * (1 + math.cos(math.pi * epochs_done / chosen.max_epochs)) / 2
    return chosen.learning_rate

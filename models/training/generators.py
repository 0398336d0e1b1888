"""The states of the global random generators, as JSON can hold them.

Dropout draws from torch's, and a custom network may draw from numpy's or Python's. Other code uses
them while an epoch is paused, so the epoch keeps their states.
"""

import random
from typing import Any

import numpy as np
import torch

GeneratorStates = dict[str, Any]


def generator_states(device: torch.device) -> GeneratorStates:
    """The states of numpy's, Python's and torch's, with the GPU's if `device` is one."""
    kind, keys, *rest = np.random.get_state(legacy=True)
    states = {name: _state_of(generator) for name, generator in _torch_generators(device).items()}
    return states | {"numpy": [kind, np.asarray(keys).tolist(), *rest], "python": random.getstate()}


def set_generator_states(states: GeneratorStates, device: torch.device) -> None:
    """Put the generators back. A GPU's is left alone if `states` were taken without one."""
    for name, generator in _torch_generators(device).items():
        # Setting a GPU's generator, even to its own state, makes cuDNN draw a new dropout seed.
        if name in states and states[name] != _state_of(generator):
            state = bytearray.fromhex(states[name])
            generator.set_state(torch.frombuffer(state, dtype=torch.uint8))
    np.random.set_state(tuple(states["numpy"]))
    version, keys, gaussian = states["python"]
    random.setstate((version, tuple(keys), gaussian))


def _torch_generators(device: torch.device) -> dict[str, torch.Generator]:
    on_gpu = {"cuda": torch.cuda.default_generators[device.index]} if device.type == "cuda" else {}
    return {"cpu": torch.default_generator, **on_gpu}


def _state_of(generator: torch.Generator) -> str:
    return generator.get_state().numpy().tobytes().hex()

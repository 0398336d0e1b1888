"""A network as two graphs, for one caption of one image.

start.onnx takes the image's features and the start token, and step.onnx a state and any later
token. Both give the next token's logits and the new state. The first step has a graph of its own
since a state may gain tensors in it, as a transformer's caches.

With one caption, a beam search simply keeps a state for each beam. So a network needs no dynamic
batch size, which `len` of a tensor would rule out, and its `reorder_state` is not exported.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from data.errors import InputError
from data.store.vocabulary import BOS_ID
from models.export.onnx.graphs import Tensors, explaining_failure, write_graph
from models.export.onnx.runtime.model import NEXT, START, STATE, STEP
from models.layers.recurrent import Recurrent
from models.network import Images, Network, Packing, State, Words

REMEDY = (
    "Keep all that changes in the state, as tensors, and let no shape or `if` depend on a "
    "tensor's values. Or serve the model with captune.load_model."
)
# torch takes an axis of length 0 or 1 for a fixed one, so the example's caches must be longer.
_EXAMPLE_STEPS = 3
# Attention reads this count for its shapes, so it must be a constant and not a graph's input.
_SLOTS = "slots_per_image"


@torch.no_grad()
def write_decoder(network: Network, example: Tensors, folder: Path) -> None:
    """Write the two graphs. `example` has an image's `features`, and any `patches`."""
    name = network.spec.parameters.architecture
    example = example | {"token": torch.tensor([BOS_ID])}
    with explaining_failure(name, REMEDY), _with_torchs_cells(network.eval()):
        states = list(islice(_states(network, example), _EXAMPLE_STEPS))
        if any(state.keys() != states[0].keys() for state in states):
            raise InputError(
                f"{name} cannot be exported to ONNX, since its state has other names from word to "
                "word. Give it the same ones from the first word on."
            )
        last = states[-1]
        growing = {
            STATE + key: [axis for axis, size in enumerate(last[key].shape) if size != first[axis]]
            for key, first in ((key, tensor.shape) for key, tensor in states[0].items())
        }
        inputs = {STATE + key: last[key].contiguous() for key in last if key != _SLOTS}
        inputs = {"token": _any_word(network)} | inputs
        step = partial(_step, network, _changing(network, last), _SLOTS in last)
        write_graph(folder / START, network, partial(_start, network), example)
        write_graph(folder / STEP, network, step, inputs, growing)


def look(network: Network, inputs: Tensors) -> State:
    """The network's state before the start token, from the inputs of start.onnx."""
    owners = torch.zeros(1, dtype=torch.int64)
    images = Images(inputs["features"], inputs.get("patches"), inputs.get("present"), owners, 1)
    return network.look(network.as_features(images))


def _start(network: Network, inputs: Tensors) -> Tensors:
    logits, state = network.logits(Words.one_each(inputs["token"]), look(network, inputs))
    return {"logits": logits.float()} | {NEXT + key: state[key] for key in state if key != _SLOTS}


def _step(network: Network, changing: list[str], has_slots: bool, inputs: Tensors) -> Tensors:
    """Only the `changing` tensors are outputs, so an image's keys are not copied for each word."""
    state = _copied({key.removeprefix(STATE): inputs[key] for key in inputs if key != "token"})
    if has_slots:
        state[_SLOTS] = torch.tensor(1)
    logits, state = network.logits(Words.one_each(inputs["token"]), state)
    return {"logits": logits.float()} | {NEXT + key: state[key] for key in changing}


def _states(network: Network, example: Tensors) -> Iterator[State]:
    """The state after the start token, and after each of any number of words."""
    token, state = example["token"], look(network, example)
    while True:
        _, state = network.logits(Words.one_each(token), state)
        if others := [key for key, value in state.items() if not isinstance(value, Tensor)]:
            raise InputError(
                f"{network.spec.parameters.architecture} cannot be exported to ONNX, since "
                f"`{others[0]}` in its state is not a tensor. Make it one."
            )
        yield _copied(state)
        token = _any_word(network)


def _changing(network: Network, state: State) -> list[str]:
    """The names of the tensors that a step replaces, or writes to."""
    before = _copied(state)
    _, after = network.logits(Words.one_each(_any_word(network)), dict(before))
    return [key for key in state if after[key] is not before[key] or before[key]._version]


def _any_word(network: Network) -> Tensor:
    return torch.tensor([network.spec.vocabulary_size - 1])


def _copied(state: State) -> State:
    """A copy, for a network that writes to its state."""
    return {key: tensor.clone() for key, tensor in state.items()}


class _RecurrentOfCells(Recurrent):
    """The same stack in torch's own cells. Ours work in place, and branch on their values."""

    @property
    def uses_torch_module(self) -> bool:
        return True

    def _through_torch_module(
        self, inputs: Tensor, packing: Packing, state: State
    ) -> tuple[Tensor, State]:
        state, outputs = dict(state), []
        for vector in inputs.split(packing.step_sizes):
            for layer in range(self.stack.num_layers):
                vector = self._advance(layer, vector, state)
            outputs.append(vector)
        return torch.cat(outputs), state

    def _advance(self, layer: int, vector: Tensor, state: State) -> Tensor:
        """One step of one layer, which leaves its new state in `state`."""
        hidden, memory = f"hidden{layer}", f"cell{layer}"
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        weights = [self._weight(name, layer) for name in names]
        if self.cell == "lstm":
            before = state[hidden], state[memory]
            state[hidden], state[memory] = torch.lstm_cell(vector, before, *weights)
        else:
            cell = torch.gru_cell if self.cell == "gru" else torch.rnn_tanh_cell
            state[hidden] = cell(vector, state[hidden], *weights)
        return state[hidden]


@contextmanager
def _with_torchs_cells(network: Network) -> Iterator[None]:
    stacks = [module for module in network.modules() if type(module) is Recurrent]
    try:
        for stack in stacks:
            stack.__class__ = _RecurrentOfCells
        yield
    finally:
        for stack in stacks:
            stack.__class__ = Recurrent

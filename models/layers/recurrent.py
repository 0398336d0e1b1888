"""A stack of LSTM, GRU or vanilla RNN layers over packed captions."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from torch.nn.utils.rnn import PackedSequence

from models.layers.fast_cells import PackedGRU, PackedLSTM
from models.layers.products import as_factor
from models.network import Packing, State

Cell = Literal["lstm", "gru", "rnn"]

_TORCH_CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


class Recurrent(nn.Module):
    """Computes what `nn.LSTM`, `nn.GRU` or `nn.RNN` does. Such a module holds its weights.

    A *context* is a vector that is joined to every input of a caption, such as its image. On a CPU
    its product with the first layer's weights is taken once per caption, and the steps run in
    `fast_cells`. On a GPU the whole stack goes to cuDNN, which is faster than any loop of ours.

    The state has a tensor of [captions, hidden_size] for each layer: `hidden0`, `hidden1` and so
    on, and for an LSTM also `cell0`, `cell1` and so on. Under autocast only the products are in
    bfloat16: gates and states keep the type of the weights.
    """

    def __init__(
        self, cell: Cell, input_size: int, hidden_size: int, layers: int, context_size: int = 0
    ) -> None:
        super().__init__()
        self.cell = cell
        self.input_size = input_size
        self.stack: nn.RNNBase = _TORCH_CELLS[cell](input_size + context_size, hidden_size, layers)
        self._state_kinds = ("hidden", "cell") if cell == "lstm" else ("hidden",)

    @property
    def uses_torch_module(self) -> bool:
        return self._weight("weight_ih", 0).is_cuda

    def start(
        self, captions: int, *, hidden: Tensor | None = None, context: Tensor | None = None
    ) -> State:
        """The state before any input: zeros, or `hidden` as every layer's hidden state."""
        weight = self._weight("weight_ih", 0)
        zeros = weight.new_zeros(captions, self.stack.hidden_size)
        state = {
            f"{kind}{layer}": hidden if kind == "hidden" and hidden is not None else zeros
            for kind in self._state_kinds
            for layer in range(self.stack.num_layers)
        }
        if context is None:
            return state
        if self.uses_torch_module:
            return state | {"input_context": context}
        context_gates = linear(context, weight[:, self.input_size :])
        return state | {"context_gates": context_gates.to(weight.dtype)}

    def feed(self, inputs: Tensor, state: State) -> State:
        """The state after one more input for each caption."""
        packing = Packing(torch.arange(len(inputs), device=inputs.device), [len(inputs)])
        return self.forward(inputs, packing, state)[1]

    def forward(
        self, inputs: Tensor, packing: Packing, state: State, lookup: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """The top layer's output at every position, and the state after each caption's last.

        `inputs` are [positions, input_size], and the outputs are [positions, hidden_size].
        With `lookup`, position `p` reads `inputs[lookup[p]]`, so that an input which occurs many
        times is multiplied once.
        """
        if self.uses_torch_module:
            inputs = inputs if lookup is None else inputs.index_select(0, lookup)
            if "input_context" in state:
                inputs = torch.cat([inputs, packing.spread(state["input_context"])], dim=1)
            return self._through_torch_module(inputs, packing, state)
        state = dict(state)
        for layer in range(self.stack.num_layers):
            gates = self._input_gates(layer, inputs)
            if layer == 0 and lookup is not None:
                gates = gates.index_select(0, lookup)
            if layer == 0 and "context_gates" in state:
                gates = gates.add_(packing.spread(state["context_gates"]))
            inputs = self._unroll(layer, gates, packing, state)
        return inputs, state

    def open_forget_gates(self) -> None:
        """Set the LSTM's forget bias to 1, so that it remembers from the first update on."""
        if self.cell == "lstm":
            for layer in range(self.stack.num_layers):
                self._weight("bias_ih", layer).detach().chunk(4)[1].fill_(1)

    def _weight(self, name: str, layer: int) -> Tensor:
        weight: Tensor = getattr(self.stack, f"{name}_l{layer}")
        return weight

    def _input_gates(self, layer: int, inputs: Tensor) -> Tensor:
        """The input's share of a layer's gates, with the biases that can be added up front."""
        weight, bias = self._weight("weight_ih", layer), self._weight("bias_ih", layer)
        if weight.shape[1] > inputs.shape[1]:
            weight = weight[:, : self.input_size]
        if self.cell == "lstm":
            bias = bias + self._weight("bias_hh", layer)
        elif self.cell == "gru":
            of_gates = self._weight("bias_hh", layer)[: 2 * self.stack.hidden_size]
            bias = bias + pad(of_gates, (0, self.stack.hidden_size))
        return linear(inputs, weight, bias).to(weight.dtype)

    def _unroll(self, layer: int, gates: Tensor, packing: Packing, state: State) -> Tensor:
        """Run one layer's recurrence, and leave its final states in `state`."""
        weight, bias = as_factor(self._weight("weight_hh", layer)), self._weight("bias_hh", layer)
        hidden, sizes = state[f"hidden{layer}"].to(gates.dtype), packing.step_sizes
        outputs: Tensor
        if self.cell == "lstm":
            outputs, cells = PackedLSTM.apply(gates, weight, hidden, state[f"cell{layer}"], sizes)
            state[f"cell{layer}"] = packing.last(cells)
        elif self.cell == "gru":
            outputs = PackedGRU.apply(gates, weight, bias.chunk(3)[2], hidden, sizes)
        else:
            steps = []
            for from_input in gates.split(sizes):
                hidden = (from_input + linear(hidden[: len(from_input)], weight, bias)).tanh_()
                steps.append(hidden)
            outputs = torch.cat(steps)
        state[f"hidden{layer}"] = packing.last(outputs)
        return outputs

    def _through_torch_module(
        self, inputs: Tensor, packing: Packing, state: State
    ) -> tuple[Tensor, State]:
        """`forward` by torch's own module, or cuDNN on a GPU. `inputs` have any context."""
        numbers = range(self.stack.num_layers)
        names = [[f"{kind}{layer}" for layer in numbers] for kind in self._state_kinds]
        dtype = self._weight("weight_ih", 0).dtype
        before = tuple(torch.stack([state[n] for n in group]).to(dtype) for group in names)
        packed = PackedSequence(inputs.to(dtype), torch.tensor(packing.step_sizes))
        # Autocast may give cuDNN's recurrence float16, in which unscaled gradients underflow.
        with torch.autocast(inputs.device.type, enabled=False):
            outputs, after = self.stack(packed, before if self.cell == "lstm" else before[0])
        state = dict(state)
        for group, layers in zip(names, after if self.cell == "lstm" else [after], strict=True):
            state.update(zip(group, layers, strict=True))
        return outputs.data, state

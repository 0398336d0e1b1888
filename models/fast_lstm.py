"""One LSTM layer over packed captions, with its backward pass written out.

Autograd would add to the recurrent weight's gradient at every step, and keep a graph of small
operations. Here the loop does only what has to be sequential, and the rest is done at once.
"""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor


class PackedLSTM(torch.autograd.Function):
    """Takes the input's share of the gates; returns hidden and cell states at every position."""

    @staticmethod
    def forward(
        ctx: Any,
        input_gates: Tensor,
        weight: Tensor,
        hidden: Tensor,
        cell: Tensor,
        sizes: list[int],
    ) -> tuple[Tensor, Tensor]:
        width = hidden.shape[1]
        gates = torch.empty_like(input_gates)
        hiddens, cells = (gates.new_empty(len(gates), width) for _ in range(2))
        earlier_hiddens, earlier_cells = [], []
        for step, size in zip(_slices(sizes), sizes, strict=True):
            earlier_hiddens.append(hidden[:size])
            earlier_cells.append(cell[:size])
            now = torch.addmm(input_gates[step], hidden[:size], weight.T, out=gates[step])
            now[:, : 2 * width].sigmoid_()
            enter, forget, candidate, output = now.chunk(4, dim=1)
            cell = torch.mul(forget, cell[:size], out=cells[step])
            cell.addcmul_(enter, candidate.tanh_())
            hidden = torch.tanh(cell, out=hiddens[step]).mul_(output.sigmoid_())
        if any(ctx.needs_input_grad):
            ctx.sizes = sizes
            ctx.save_for_backward(
                gates, weight, cells, torch.cat(earlier_hiddens), torch.cat(earlier_cells)
            )
        return hiddens, cells

    @staticmethod
    def backward(ctx: Any, grad_hiddens: Tensor, grad_cells: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, cells, earlier_hiddens, earlier_cells = ctx.saved_tensors
        enter, forget, candidate, output = gates.chunk(4, dim=1)
        squashed = cells.tanh()
        hidden_by_cell = torch.ops.aten.tanh_backward(output, squashed)
        # Each gate's local slope. The loop scales these, in place, into the gates' gradients.
        grad_gates = torch.stack(
            [
                torch.ops.aten.sigmoid_backward(candidate, enter),
                torch.ops.aten.sigmoid_backward(earlier_cells, forget),
                torch.ops.aten.tanh_backward(enter, candidate),
                torch.ops.aten.sigmoid_backward(squashed, output),
            ],
            dim=1,
        )
        grad_hidden, grad_cell = (cells.new_zeros(ctx.sizes[0], cells.shape[1]) for _ in range(2))
        for step, size in zip(reversed(_slices(ctx.sizes)), reversed(ctx.sizes), strict=True):
            from_hidden = grad_hidden[:size].add_(grad_hiddens[step])
            from_cell = grad_cell[:size].add_(grad_cells[step])
            from_cell.addcmul_(from_hidden, hidden_by_cell[step])
            grad_gates[step, :3].mul_(from_cell.unsqueeze(1))
            grad_gates[step, 3].mul_(from_hidden)
            from_cell.mul_(forget[step])
            if step.start > 0 or ctx.needs_input_grad[2]:
                torch.mm(grad_gates[step].flatten(1), weight, out=from_hidden)
        grad_gates = grad_gates.flatten(1)
        grad_first = grad_hidden if ctx.needs_input_grad[2] else None
        return grad_gates, grad_gates.T @ earlier_hiddens, grad_first, grad_cell, None


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]

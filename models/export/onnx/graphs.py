"""Turning a function of named tensors into an ONNX file that holds nothing of this machine."""

import io
import logging
import textwrap
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import torch
from onnxscript import ir
from torch import Tensor, nn

from data.errors import InputError, is_out_of_memory

Tensors = dict[str, Tensor]

_LONGEST_CAUSE = 240


class _Function(nn.Module):
    """A function, with the network whose weights it uses."""

    def __init__(self, network: nn.Module, function: Callable[[Tensors], Tensors]) -> None:
        super().__init__()
        self.network, self._function = network, function

    def forward(self, inputs: Tensors) -> Tensors:
        return self._function(inputs)


@torch.no_grad()
def write_graph(
    file: Path,
    network: nn.Module,
    function: Callable[[Tensors], Tensors],
    inputs: Tensors,
    dynamic_axes: Mapping[str, list[int]] = {},
) -> None:
    """Export `function`, for inputs of these shapes but for their `dynamic_axes`."""
    dynamic = torch.export.Dim.DYNAMIC
    shapes = {name: dict.fromkeys(dynamic_axes.get(name, []), dynamic) for name in inputs}
    names = list(function(inputs))
    with _quietly():
        module = _Function(network, function).eval()
        program = torch.export.export(module, (inputs,), dynamic_shapes=(shapes,))
        graph = torch.onnx.export(program, input_names=[*inputs], output_names=names, verbose=False)
    assert graph
    _clear_metadata(graph.model)
    graph.save(file)


@contextmanager
def explaining_failure(what: str, remedy: str) -> Iterator[None]:
    """Turn an exporter's error, which is pages long, into its first cause and the line at fault."""
    try:
        yield
    except Exception as error:  # The user's code and the exporters can raise anything.
        if isinstance(error, InputError | OSError) or is_out_of_memory(error):
            raise
        first: BaseException = error
        while first.__cause__:
            first = first.__cause__
        cause = textwrap.shorten(str(first).strip().partition("\n")[0], _LONGEST_CAUSE)
        raise InputError(
            f"{what} cannot be exported to ONNX ({type(first).__name__}: {cause})"
            f"{_line_of(first)}. {remedy}"
        ) from error


def _line_of(error: BaseException) -> str:
    """The line of the network's own code that raised the error, if one did."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = tuple(str(Path(file).parent) for file in (torch.__file__, __file__))
    exported = [n for n, frame in enumerate(frames) if frame.filename == __file__]
    called = [n for n in exported if frames[n].name == "forward"]
    own = [f for f in frames[called[0] :] if not f.filename.startswith(libraries)] if called else []
    return f", at `{own[-1].line}` in {Path(own[-1].filename).name}" if own else ""


def _clear_metadata(model: ir.Model) -> None:
    """Remove the exporter's notes, whose stack traces have the paths of all the code."""
    for graph in model.graphs():
        values = [*graph.inputs, *graph.initializers.values()]
        values += [value for node in graph for value in node.outputs]
        parts: list[ir.Graph | ir.Node | ir.Value] = [graph, *graph, *values]
        for part in parts:
            part.metadata_props.clear()


@contextmanager
def _quietly() -> Iterator[None]:
    """Mute the exporters, which warn of their own workings and print half-made graphs."""
    muted = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(muted)

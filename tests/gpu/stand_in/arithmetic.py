"""True numbers for the stand-in, whose kernels compute nothing.

Each operation on the GPU goes through torch's CUDA code, for its checks, its shapes and its waits.
It also runs on the CPU, and those results are written into the GPU's memory.
"""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
CPU = torch.device("cpu")
# These only allocate memory or copy it, which the stand-in really does.
NEED_NO_KERNEL = {
    *(aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.set_, aten.resize_),
    *(aten._local_scalar_dense, aten._cudnn_rnn_flatten_weight, aten.record_stream),
    *(aten.is_pinned, aten._pin_memory),
}
CELLS = {0: torch.rnn_relu, 1: torch.rnn_tanh, 2: torch.lstm, 3: torch.gru}


class Arithmetic(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        uses_gpu = any(map(is_on_gpu, tree_leaves((args, kwargs))))
        if not uses_gpu or operation.is_view or operation.overloadpacket in NEED_NO_KERNEL:
            return operation(*args, **kwargs)
        cpu_args, cpu_kwargs = tree_map(copy_for_cpu, (args, kwargs))
        true = ON_THE_CPU.get(operation, operation)(*cpu_args, **cpu_kwargs)
        if has_shape_from_values(operation, args):
            # The real code would wait for a count from a kernel, and here read garbage.
            torch.cuda.synchronize()
            results = tree_map(lambda tensor: torch.empty_like(tensor, device="cuda"), true)
            results = args[0] if operation is aten.index_put_.default else results
        else:
            results = operation(*args, **kwargs)
        targets = tree_leaves((results, written_arguments(operation, args, kwargs)))
        values = tree_leaves((true, written_arguments(operation, cpu_args, cpu_kwargs)))
        for target, value in zip(targets, values, strict=True):
            if isinstance(target, torch.Tensor) and value is not None:
                host_view(target).copy_(value)
        return results if any(isinstance(r, torch.Tensor) for r in targets) else true


def is_on_gpu(value):
    device = value.device if isinstance(value, torch.Tensor) else value
    return isinstance(device, torch.device) and device.type == "cuda"


def host_view(tensor):
    memory = tensor.untyped_storage()
    same = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CPU, memory.nbytes())
    view = torch.empty(0, dtype=tensor.dtype)
    return view.set_(same, tensor.storage_offset(), tensor.shape, tensor.stride())


def copy_for_cpu(value):
    if isinstance(value, torch.Tensor):
        return host_view(value).clone()
    return CPU if is_on_gpu(value) else value


def written_arguments(operation, args, kwargs):
    declared = operation._schema.arguments
    given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    return [given.get(argument.name) for argument in declared if argument.is_write]


def has_shape_from_values(operation, args):
    if operation in (aten.index.Tensor, aten.index_put_.default):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.dynamic_output_shape in operation.tags


def recur(inputs, weights, hidden, cell, mode, layers, step_sizes):
    state = hidden if cell is None else (hidden, cell)
    return CELLS[mode](
        inputs, torch.tensor(step_sizes), state, weights, True, layers, 0, True, False
    )


def cudnn_rnn(inputs, weights, _stride, _flat, hidden, cell, mode, _size, _proj, layers, *rest):
    *_, step_sizes, _dropout = rest
    results = recur(inputs, weights, hidden, cell, mode, layers, step_sizes)
    return [*results, None, None, None][:5]


def cudnn_rnn_backward(inputs, weights, _stride, _flat, hidden, cell, _output, *rest):
    *grad_results, mode, _size, _proj, layers = rest[:7]
    *_, step_sizes, _dropout, _reserve, _wanted = rest

    def gradients():
        leaves = [t.requires_grad_() for t in (inputs, hidden, cell, *weights) if t is not None]
        results = recur(inputs, weights, hidden, cell, mode, layers, step_sizes)
        pairs = zip(results, grad_results, strict=False)
        total = sum((result * grad).sum() for result, grad in pairs if grad is not None)
        found = list(torch.autograd.grad(total, leaves))
        return found if cell is not None else [*found[:2], None, *found[2:]]

    with ThreadPoolExecutor(1) as pool:  # Autograd is switched off in this thread.
        return pool.submit(gradients).result()


def efficient_attention(queries, keys, values, bias, *_, **__):
    scores = queries @ keys.mT / keys.shape[-1] ** 0.5
    return [(scores if bias is None else scores + bias).softmax(-1) @ values, None, None, None]


def efficient_attention_backward(grad, queries, keys, values, bias, *_, **__):
    def gradients():
        leaves = [tensor.requires_grad_() for tensor in (queries, keys, values)]
        return [*torch.autograd.grad(efficient_attention(*leaves, bias)[0], leaves, grad), None]

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(gradients).result()


ON_THE_CPU = {
    aten._scaled_dot_product_efficient_attention.default: efficient_attention,
    aten._scaled_dot_product_efficient_attention_backward.default: efficient_attention_backward,
    aten._cudnn_rnn.default: cudnn_rnn,
    aten._cudnn_rnn_backward.default: cudnn_rnn_backward,
}

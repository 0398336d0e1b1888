"""Telling a GPU's faults from a configuration's, and saying what mends them."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

import torch

from data.errors import CaptuneError, is_cuda_error, is_out_of_memory
from models.device.gpu import (
    CONTEXT_BYTES,
    DRIVER_REMEDY,
    ON_THE_CPU,
    Gpu,
    GpuError,
    compute_capability,
    newest_cuda,
    try_gpus,
    visible_ids,
)

FULL = (
    "Other processes have taken its memory, which no torch build mends. "
    "End them (`nvidia-smi` lists them), or put fewer trials on the GPU."
)
_CHANGE_THE_WORK = (
    "the likely cause is the network or its sizes. Try others, or `precision: float32`; "
    "CUDA_LAUNCH_BLOCKING=1 finds the kernel."
)
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


class _Build(NamedTuple):
    """One of PyTorch's CUDA builds, and the drivers and GPUs that it runs on."""

    name: str
    cuda: int
    oldest_driver: int
    lowest: tuple[int, int]
    highest: tuple[int, int]
    """With `lowest`, the range of compute capabilities that it has kernels for."""


_BUILDS = (_Build("cu130", 13, 580, (7, 5), (12, 9)), _Build("cu126", 12, 525, (5, 0), (9, 0)))


class KernelError(CaptuneError):
    """A CUDA error that the network may have caused. The process is of no more use."""


def raise_if_gpu_fault(error: Exception, share: float) -> None:
    """Raise `KernelError` or `GpuError` if `error` leaves this process unable to use its GPU.

    A CUDA error is not blamed on the GPU, since a network's code or sizes can cause most of them.
    The next process on that GPU takes the test step, which a broken one fails. It returns for any
    other error. `share` is the part of the GPU's memory that the trial was given.
    """
    if is_cuda_error(error):
        raise KernelError(_first_line(error)) from error
    if _was_crowded_out(error, share):
        raise GpuError(failed_gpu(error).complaint) from error


def explain_cuda_error(error: Exception) -> str:
    """The message for a CUDA error that ends a command. It blames a GPU that fails the test step.

    A GPU that is exclusive or full may fail that only because this process is still on it.
    """
    gpu = this_gpu()
    if gpu.is_exclusive:
        return f"{_first_line(error)}. If `captune check` passes {gpu}, {_CHANGE_THE_WORK}"
    [tested] = try_gpus([gpu.id])
    if not tested.fault:
        return f"{_first_line(error)}. Since {gpu} passes its test step, {_CHANGE_THE_WORK}"
    if tested.fault == FULL:
        return f"{_first_line(error)}. {gpu} is full. Use smaller sizes, or end other processes."
    return f"{tested.complaint} {ON_THE_CPU}"


def this_gpu() -> Gpu:
    gpu = Gpu.listed_as(*visible_ids(1))
    if torch.cuda.is_initialized():  # CUDA and the driver may number unlike GPUs differently.
        return replace(gpu, name=torch.cuda.get_device_name())
    return gpu


def failed_gpu(error: Exception) -> Gpu:
    """This process's GPU, with the cause of `error` and a remedy as its `fault`."""
    gpu = this_gpu()
    return replace(gpu, fault=_cause_and_remedy(error, gpu))


def _cause_and_remedy(error: Exception, gpu: Gpu) -> str:
    if is_out_of_memory(error) or "ALLOC_FAILED" in str(error):
        return FULL
    if gpu.is_exclusive and "busy or unavailable" in str(error):
        return "It is in exclusive-process mode, and another process has it. End that, or wait."
    built_for, newest = torch.version.cuda, newest_cuda()
    started = torch.cuda.is_initialized()
    capability = torch.cuda.get_device_capability() if started else compute_capability(gpu.id)
    if newest is None and not started:
        return "CUDA finds no driver. Install NVIDIA's, or give the container its GPUs."
    if built_for is None:
        cause = f"torch {torch.__version__} was built without CUDA."
    elif newest and newest[0] < int(built_for.partition(".")[0]):
        cause = f"The driver is too old for this torch, which is built for CUDA {built_for}."
    elif capability and ("no kernel image" in str(error) or _is_too_old(capability)):
        cause = "This torch has no kernels for its compute capability, {}.{}.".format(*capability)
    else:
        return f"It failed with {type(error).__name__}: {_first_line(error)}. {DRIVER_REMEDY}"
    return f"{cause} {_build_to_install(newest[0] if newest else math.inf, capability)}"


def _is_too_old(capability: tuple[int, int]) -> bool:
    """Whether a GPU is older than any that this torch has kernels for.

    On such a GPU cuDNN may be the first to fail, with a message that does not say so.
    """
    built_for = [divmod(int(re.sub(r"\D", "", arch)), 10) for arch in torch.cuda.get_arch_list()]
    return capability < min(built_for, default=capability)


def _build_to_install(cuda: float, capability: tuple[int, int] | None) -> str:
    """Advice on which build of torch to install. `cuda` is the latest that the driver runs."""
    fitting = [b for b in _BUILDS if capability is None or b.lowest <= capability <= b.highest]
    if not fitting:
        return "No build of this version of torch is known to run on the GPU."
    build = next((build for build in fitting if build.cuda <= cuda), fitting[-1])
    version = f"{torch.__version__.partition('+')[0]}+{build.name}"
    wheels = f"torch=={version} and its torchvision, from PyTorch's {build.name} index"
    if build.cuda > cuda:
        return f"Update the driver to {build.oldest_driver} or later, and use {wheels}."
    return f"Install {wheels}."


def _was_crowded_out(error: Exception, share: float) -> bool:
    """Whether a trial ran out of GPU memory before it had used up its share of the GPU."""
    if not isinstance(error, torch.OutOfMemoryError) or not torch.cuda.is_initialized():
        return False
    asked = re.search(rf"Tried to allocate ([\d.]+) ({'|'.join(_UNITS)})", str(error))
    wanted = float(asked[1]) * _UNITS[asked[2]] if asked else math.inf
    total: int = torch.cuda.get_device_properties().total_memory
    return CONTEXT_BYTES + torch.cuda.memory_reserved() + wanted <= share * total


def _first_line(error: Exception) -> str:
    """An error's first line, or CUDA's own message where torch has wrapped it in a longer one."""
    cudas = re.search(r"CUDA error: [^\n\\]+", str(error))
    return (cudas[0] if cudas else str(error).strip().partition("\n")[0]).rstrip(".")

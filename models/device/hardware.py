"""The cores and the device that this process may use."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import joblib
import torch
from torch.nn.attention import SDPBackend

# All but cuDNN's, which torch may prefer in bfloat16. That one builds a plan for each new shape,
# and while captions are sampled nearly every step has one.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def use_threads(count: int) -> None:
    """Set torch's number of threads, and the fastest arithmetic that suits this machine."""
    # Adam's averages for rare words decay into denormal numbers, which many CPUs multiply slowly.
    torch.set_flush_denormal(True)
    torch.set_num_threads(count)
    if torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")  # TF32, as cuDNN uses by default.
    elif _is_amd_with_avx512():
        _multiply_with_onednn()


@contextmanager
def threads_restored() -> Iterator[None]:
    """Put torch's number of threads back after the block."""
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def usable_cores() -> int:
    """The cores that both the affinity mask and the container's CPU quota allow."""
    return int(joblib.cpu_count())


def device_name() -> str:
    """The model of the GPU that trains, or else of the CPU."""
    return torch.cuda.get_device_name() if torch.cuda.is_available() else cpu_name()


def cpu_name() -> str:
    return _cpu_info("model name") or platform.processor() or platform.machine()


def _multiply_with_onednn() -> None:
    """Send matrix products to oneDNN. On AMD CPUs with AVX-512 it is twice as fast as MKL."""
    # oneDNN caches a kernel for each shape, and its default of 1,024 takes over a gigabyte.
    for cache_size in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache_size, "256")
    # torch hands products to oneDNN only if bfloat16 is allowed. Without an AMX unit, oneDNN still
    # computes them in float32.
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]


def _is_amd_with_avx512() -> bool:
    """Whether oneDNN is both faster here and sure to stay in float32, for lack of AMX."""
    flags = torch.cpu.get_capabilities()
    is_amd = _cpu_info("vendor_id") == "AuthenticAMD"
    return is_amd and bool(flags.get("avx512_bf16")) and not flags.get("amx_tile")


@cache
def _cpu_info(field: str) -> str:
    """What Linux says of the first CPU, or nothing."""
    with suppress(OSError):
        if found := re.search(rf"^{field}\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return ""

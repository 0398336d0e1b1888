"""Describing GPUs, and testing them from another process. It loads neither torch nor Ray.

Names and versions come from NVML, the driver's management library, which answers even where CUDA
cannot start.
"""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from data.errors import MachineError, last_line

_Answer = TypeVar("_Answer")

_TEST_SECONDS = 180
_EXCLUSIVE_PROCESS = 3  # NVML's number for that compute mode
CONTEXT_BYTES = 2**30
"""About what a process takes of a GPU before it holds any tensor."""
DRIVER_REMEDY = "See what `nvidia-smi` says there: the driver may need a restart."
ON_THE_CPU = "Or set CUDA_VISIBLE_DEVICES= to use the CPU."


class GpuError(MachineError):
    """A GPU is at fault, and the process that met this must not use it again."""


@dataclass(frozen=True)
class Gpu:
    """One GPU, and the outcome of its test in `models.training.gpu_test`."""

    id: str
    """As CUDA_VISIBLE_DEVICES names it."""
    name: str
    driver: str
    free_bytes: int = 0
    deviation: float = 0
    """How far the test step's results were from the CPU's, as a share of their size."""
    fault: str = ""
    """Why it cannot train, and the remedy, in whole sentences."""
    is_exclusive: bool = False
    """Whether only one process at a time can use it."""

    @classmethod
    def listed_as(cls, gpu_id: str, fault: str = "") -> "Gpu":
        """The GPU with this id, as the driver describes it."""
        name = _ask_nvml(lambda nvml: nvml.nvmlDeviceGetName(_handle(nvml, gpu_id)))
        name, is_exclusive = name or "no GPU found", _is_exclusive(gpu_id)
        return cls(gpu_id, name, _driver_name(), fault=fault, is_exclusive=is_exclusive)

    def __str__(self) -> str:
        return f"GPU {self.id} ({self.name}, {self.driver})"

    @property
    def complaint(self) -> str:
        """The message for a GPU with a fault."""
        return f"{self} cannot train. {self.fault}"


def visible_ids(count: int) -> list[str]:
    """The ids of this process's first `count` GPUs."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(number) for number in range(count)]


def try_gpus(ids: Sequence[str]) -> list[Gpu]:
    """Test each GPU in a new process, so that this one holds none of their memory."""
    with ThreadPoolExecutor(max(1, len(ids))) as pool:
        return list(pool.map(_try_gpu, ids))


def newest_cuda() -> tuple[int, int] | None:
    """The latest version of CUDA that the driver runs, or None if there is no driver.

    It asks CUDA's own library, which may be there without NVML.
    """
    version = ctypes.c_int()
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def compute_capability(gpu_id: str) -> tuple[int, int] | None:
    return _ask_nvml(lambda nvml: nvml.nvmlDeviceGetCudaComputeCapability(_handle(nvml, gpu_id)))


def _try_gpu(gpu_id: str) -> Gpu:
    paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    python_path = os.pathsep.join(filter(None, paths))
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpu_id, "PYTHONPATH": python_path}
    command = [sys.executable, "-P", "-m", "models.training.gpu_test"]
    try:
        printed = subprocess.check_output(
            command, env=environment, stderr=subprocess.PIPE, text=True, timeout=_TEST_SECONDS
        )
        return Gpu(**json.loads(printed.splitlines()[-1]))
    except subprocess.TimeoutExpired:
        cause = f"A training step did not end within {_TEST_SECONDS} seconds."
    except subprocess.CalledProcessError as error:
        said = last_line(error.stderr)
        cause = f"A training step ended its process with status {error.returncode} ({said})."
    return Gpu.listed_as(gpu_id, fault=f"{cause} {DRIVER_REMEDY}")


def _is_exclusive(gpu_id: str) -> bool:
    """Whether a GPU is in exclusive-process mode, with no MPS daemon to share it out."""
    mode = _ask_nvml(lambda nvml: nvml.nvmlDeviceGetComputeMode(_handle(nvml, gpu_id)))
    daemon = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
    return mode == _EXCLUSIVE_PROCESS and not os.path.lexists(daemon)


def _driver_name() -> str:
    if version := _ask_nvml(lambda nvml: nvml.nvmlSystemGetDriverVersion()):
        return f"driver {version}"
    cuda = newest_cuda()
    return f"a driver for CUDA {cuda[0]}.{cuda[1]}" if cuda else "driver unknown"


def _handle(nvml: ModuleType, gpu_id: str) -> object:
    if gpu_id.isdecimal():
        return nvml.nvmlDeviceGetHandleByIndex(int(gpu_id))
    return nvml.nvmlDeviceGetHandleByUUID(gpu_id)


def _ask_nvml(question: Callable[[ModuleType], _Answer]) -> _Answer | None:
    """Call `question` with the module `pynvml`. None if that, the driver or the GPU is missing."""
    try:
        import pynvml
    except ImportError:
        return None
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return question(pynvml)
    return None

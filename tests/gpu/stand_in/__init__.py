"""Made-up GPUs, over which torch runs its real CUDA code. They say nothing of speed."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

REAL_PATH = os.environ["PATH"]  # The tests' fixtures replace it.
HERE = Path(__file__).parent
HEADERS = Path(torch.__file__).parent.parent / "nvidia" / "cu13" / "include"
# CUDA's headers include this file of the compiler's, which torch does not install.
HOST_DEFINES = """
#define __host__
#define __device__
#define __device_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__ __align__
#define CUDARTAPI
"""
NO_KERNEL_IMAGE, ECC_ERROR, DEVICE_SIDE_ASSERT = 209, 214, 710


@dataclass(frozen=True)
class Gpu:
    """A line of the file that nvidia.c reads."""

    capability: str = "8.0"
    cuda: int = 13000
    launch_error: int = 0
    compute_mode: int = 0
    free_mb: int = 40_000
    driver: str = "580.65.06"
    name: str = "NVIDIA A100"

    def __str__(self):
        return " ".join(map(str, vars(self).values()))


HEALTHY = Gpu()
V100 = Gpu(capability="7.0", launch_error=NO_KERNEL_IMAGE, name="Tesla V100")
OLD_DRIVER = Gpu(cuda=12040, driver="550.54.15")
EXCLUSIVE = Gpu(compute_mode=3)
FULL = Gpu(free_mb=1)
MISCOUNTING = Gpu(name="NVIDIA A100 that miscounts")  # It is left with no arithmetic.


def install(folder, *gpus, seen_at=None):
    """Returns the environment of a machine with these GPUs. It sees `folder` at `seen_at`."""
    if not (shutil.which("gcc", path=REAL_PATH) and (HEADERS / "driver_types.h").exists()):
        pytest.skip("needs gcc, and torch's build for CUDA 13")
    (folder / "crt").mkdir(parents=True)
    (folder / "crt" / "host_defines.h").write_text(HOST_DEFINES)
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{folder}", f"-I{HEADERS}"]
    command = ["gcc", *flags, "-o", folder / "libcuda.so.1", HERE / "nvidia.c"]
    subprocess.run(command, env={"PATH": REAL_PATH}, check=True)
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    shutil.copy(HERE / "arithmetic.py", folder)
    shutil.copy(HERE / "after_torch.py", folder)
    (folder / "sitecustomize.py").write_text("import after_torch\n")
    (folder / "gpus").write_text("".join(f"{gpu}\n" for gpu in gpus))
    place = seen_at or folder
    return {
        "LD_PRELOAD": f"{place}/libcuda.so.1",
        "LD_LIBRARY_PATH": str(place),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(place), os.environ.get("PYTHONPATH")])),
        "STAND_IN_GPUS": f"{place}/gpus",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(gpus)))),
    }

"""What is said of a GPU where the driver, or the library that asks it, is missing."""

import sys

import pynvml
import pytest

from models.device import faults, gpu
from models.device.gpu import Gpu, compute_capability


def no_driver():
    raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


@pytest.mark.parametrize("module", [pynvml, None], ids=["no driver", "no pynvml"])
def test_a_gpu_is_described_without_nvml(monkeypatch, module):
    monkeypatch.setattr(pynvml, "nvmlInit", no_driver)
    monkeypatch.setitem(sys.modules, "pynvml", module)
    monkeypatch.setattr(gpu, "newest_cuda", lambda: (12, 4))
    assert str(Gpu.listed_as("0")) == "GPU 0 (no GPU found, a driver for CUDA 12.4)"
    assert compute_capability("0") is None


@pytest.mark.parametrize(
    ("mode", "has_daemon", "is_exclusive"), [(0, False, False), (3, False, True), (3, True, False)]
)
def test_a_gpu_is_exclusive_in_that_mode_unless_mps_shares_it(
    monkeypatch, tmp_path, mode, has_daemon, is_exclusive
):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeMode", lambda handle: mode)
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    if has_daemon:
        (tmp_path / "control").touch()
    assert Gpu.listed_as("0").is_exclusive == is_exclusive


@pytest.mark.parametrize("library", ["CUBLAS", "CUDNN"])
def test_a_cuda_error_is_blamed_on_the_gpu_only_if_it_fails_the_test_step(monkeypatch, library):
    error = RuntimeError(f"{library}_STATUS_EXECUTION_FAILED")
    with pytest.raises(faults.KernelError, match=library):
        faults.raise_if_gpu_fault(error, share=1)
    for fault, words in (("", "the network or its sizes"), ("It is broken.", "cannot train")):
        tested = [Gpu("0", "A10", "driver 1", fault=fault)]
        monkeypatch.setattr(faults, "try_gpus", lambda ids, tested=tested: tested)
        assert words in faults.explain_cuda_error(error)

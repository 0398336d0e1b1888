"""GPUs that cannot train, from the start or later. Real Ray, over the stand-in."""

import torch

from models.device.gpu import try_gpus
from tests.gpu.stand_in import (
    ECC_ERROR,
    EXCLUSIVE,
    FULL,
    HEALTHY,
    MISCOUNTING,
    OLD_DRIVER,
    V100,
    install,
)
from tests.helpers import (
    Command,
    make_store,
    read_events,
    read_json,
    run_search,
    start_search,
    write_space,
)
from tests.search.conftest import KNOWN, TEST

OLDER_BUILD = f"Install torch=={torch.__version__.partition('+')[0]}+cu126"
CUSTOM = f"""
import ctypes, os
from pathlib import Path
from models.architectures.recurrent import Merge

def note(name, text):
    with Path(__file__).with_name(name).open("a") as file:
        print(text, file=file)

class Watched(Merge):
    def look(self, features):
        note("users", f"{{os.getpid()}} {{features.device.type}}")
        return super().look(features)

class TooWide(Merge):
    def look(self, features):
        if features.is_cuda and self.spec.options.hidden_size > 8:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling sgemm")
        return super().look(features)

class Unlucky(Watched):
    def look(self, features):
        if not Path(__file__).with_name("spoilt").exists():
            note("spoilt", os.getpid())
            ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "stand_in_error").value = {ECC_ERROR}
        return super().look(features)
"""


def a_search(folder, architecture):
    (folder / "custom.py").write_text(CUSTOM)
    make_store(folder / "store", **KNOWN, test=TEST)
    sizes = "hidden_size: 8, min_token_count: 1, max_epochs: 1"
    text = f"finalists: none\nparameters: {{architecture: '{architecture}', {sizes}}}"
    return write_space(folder, text), "--data", "store", "--out", "run"


def users(folder):
    """Each process that has run the network, and on which device."""
    lines = (folder / "users").read_text().splitlines()
    return {(int(process), device) for process, device in map(str.split, lines)}


def test_each_bad_gpu_is_named_with_its_driver_its_cause_and_a_remedy(tmp_path, monkeypatch):
    for name, value in install(tmp_path / "gpus", V100, OLD_DRIVER, FULL, MISCOUNTING).items():
        monkeypatch.setenv(name, value)
    old_gpu, old_driver, full, wrong = (gpu.complaint for gpu in try_gpus("0123"))
    assert "GPU 0 (Tesla V100, driver 580.65.06)" in old_gpu
    assert f"no kernels for its compute capability, 7.0. {OLDER_BUILD}" in old_gpu
    assert "GPU 1 (NVIDIA A100, driver 550.54.15)" in old_driver
    assert f"too old for this torch, which is built for CUDA 13.0. {OLDER_BUILD}" in old_driver
    assert "Other processes have taken its memory" in full
    assert "differs from the CPU's" in wrong


def test_with_no_healthy_gpu_no_trial_starts_and_the_remedy_uses_no_gpu(tmp_path):
    machine, search = install(tmp_path / "gpus", V100), a_search(tmp_path, "custom:Watched")
    refusal = run_search(*search, cwd=tmp_path, **machine)
    assert refusal.status == 1
    for words in ("Tesla V100", "580.65.06", OLDER_BUILD, "--gpus-per-trial 0"):
        assert words in refusal.err.split("error: ")[-1]
    assert not read_events(tmp_path / "run", "trial_started")
    with Command("-m", "captune", "check", cwd=tmp_path, **machine) as command:
        checked = command.finish()
    assert (checked.status, "No search could run" in checked.err) == (1, True)
    for words in ("is left out", "python 3.", "torch 2.", "Tesla V100", "Memory", "Disk", "Java"):
        assert words in checked.out
    run_search(*search, "--gpus-per-trial", 0, cwd=tmp_path, **machine).succeeded()
    assert {device for _, device in users(tmp_path)} == {"cpu"}


def test_a_search_goes_on_past_a_bad_gpu_and_a_cuda_error(tmp_path):
    machine = install(tmp_path / "gpus", FULL, HEALTHY)
    search = a_search(tmp_path, "custom:Unlucky")
    with start_search(*search, "--gpus-per-trial", 1, cwd=tmp_path, **machine) as command:
        result, driver = command.finish().succeeded(), command.process.pid
    assert "GPU 0 (NVIDIA A100, driver 580.65.06) cannot train" in result.err
    assert "uncorrectable ECC error" in result.err
    assert read_json(tmp_path / "run" / "summary.json")["best"]["state"] == "complete"

    spoilt = int((tmp_path / "spoilt").read_text())
    [epoch] = read_events(tmp_path / "run", "epoch_ended")
    assert epoch["device"] == "NVIDIA A100"
    assert epoch["worker"] != spoilt
    others = {user for user in users(tmp_path) if user[0] not in (epoch["worker"], spoilt)}
    # The driver times the model's latency on its CPU, and the export probes the network on one.
    [scorer] = {process for process, _ in others - {(driver, "cpu")}}
    assert (scorer != driver, (scorer, "cuda") in others) == (True, True)


def test_a_configurations_cuda_error_fails_it_alone_and_an_exclusive_gpu_is_not_shared(tmp_path):
    machine, search = install(tmp_path / "gpus", EXCLUSIVE), a_search(tmp_path, "custom:TooWide")
    both = "--set", "parameters.hidden_size=[8, 16]", "--set", "sampler=grid"
    result = run_search(*search, *both, cwd=tmp_path, **machine).succeeded()
    assert "1 trial at a time" in result.err
    assert "cannot train" not in result.err
    ends = {end["state"]: end for end in read_events(tmp_path / "run", "trial_ended")}
    assert ends.keys() == {"complete", "failed"}
    assert "CUBLAS_STATUS_EXECUTION_FAILED" in ends["failed"]["reason"]

import os

import pytest

from models.hardware import usable_cores
from tests.helpers import Command

VERSION_1 = "3:cpu,cpuacct:/job\n2:memory:/other"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        (VERSION_1, {"cpu/job/cpu.cfs_quota_us": "400", "cpu/job/cpu.cfs_period_us": "100"}, 4),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_cgroup_quotas_limit_the_cores(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_the_affinity_mask_limits_the_cores():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_trainers_matrix_products_keep_float32_precision(tmp_path):
    # In a process of its own, since the settings are global. bfloat16 would be out by 0.002.
    program = """
import torch
from models.hardware import use_threads
use_threads(1)
left, right = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
exact = left.double() @ right.double()
print(float((left @ right - exact).norm() / exact.norm()))
"""
    with Command("-c", program, cwd=tmp_path) as command:
        assert float(command.finish().succeeded().out) < 1e-5

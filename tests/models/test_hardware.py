import os

import pytest

from models.hardware import usable_cores
from tests.helpers import Command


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

"""The cores and the device that this process may use."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def use_threads(count: int) -> None:
    # Adam's averages for rare words decay into denormal numbers, which many CPUs multiply slowly.
    torch.set_flush_denormal(True)
    torch.set_num_threads(count)
    if torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")  # TF32, which cuDNN uses unasked.


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that both the affinity mask and the cgroup quotas under `root` allow."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    quotas = (_quota(folder) for folder in _cgroup_folders(root))
    return max(1, min([cores, *(int(quota) for quota in quotas if quota is not None)]))


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """This process's CPU cgroups and their ancestors, any of which may set a quota."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if controllers == "" or "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            own = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (own, *own.parents))


def _quota(folder: Path) -> float | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # version 2, version 1
        try:
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
        except (OSError, ValueError):  # no such cgroup, or the quota is "max"
            continue
        return quota / period if quota > 0 else None
    return None


@cache
def device_name() -> str:
    """The model of the GPU that trains, or else of the CPU."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return model[1]
    return platform.processor() or platform.machine()

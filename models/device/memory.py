"""The memory that this process may use, and what one pass of a base model may hold of it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# Neither depends on the free memory, since cutting a batch into passes changes the rounding.
PASS_BYTES_ON_A_CPU, PASS_SHARE_OF_A_GPU = 2 * 10**9, 0.125

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, for versions 2 and 1: the limit's file, and the usage that cannot be reclaimed.
_LIMIT_AND_USAGE = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def free_memory() -> int:
    """The bytes that are free on the machine, and within any limit of a container or SLURM job."""
    return int(min([psutil.virtual_memory().available, *_free_in_cgroups()]))


def _free_in_cgroups() -> Iterator[int]:
    """What is left in each of this process's cgroups, and their parents, that has a limit."""
    own = _OWN_CGROUPS.read_text() if _OWN_CGROUPS.exists() else ""
    for controller, path in re.findall(r"^\d+:(|memory):/(.*)", own, re.M):
        limit, usage = _LIMIT_AND_USAGE[controller]
        for group in (Path(path), *Path(path).parents):
            folder = _CGROUPS / controller / group
            with suppress(OSError, ValueError, KeyError):  # With no limit, the file says "max".
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield int((folder / limit).read_text()) - int(stat[usage])

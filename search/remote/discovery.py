"""Where a run goes. It is settled before Ray is imported, and with no cluster contacted in vain."""

import os
from contextlib import suppress
from pathlib import Path

from data.errors import InputError
from search.cluster.target import Joined, Private, named_target, started_on_this_machine
from search.remote.cluster_file import Head, running_head
from search.remote.job_record import JobRecord

_DEFAULT_FILE = Path("cluster.yaml")


Target = Private | Joined | Head


def choose_target(local: bool, cluster: Path | None, address: str | None, run: Path) -> Target:
    if local:
        return Private()
    if address:
        return named_target(address, "--address")
    away = _head_with_a_job_of(run)
    if cluster:
        if head := running_head(cluster) or away:
            return head
        raise InputError(f"{cluster} is not up. Run `ray up {cluster}` first, or pass --local.")
    if away:
        return away
    if address := os.environ.get("RAY_ADDRESS"):
        return named_target(address, "RAY_ADDRESS")
    if address := started_on_this_machine():
        return Joined(address)
    with suppress(InputError):  # No such file, or one that is some other tool's.
        return running_head(_DEFAULT_FILE) or Private()
    return Private()


def _head_with_a_job_of(run: Path) -> Head | None:
    record = JobRecord.read(run)
    # A cloud may have given the address to someone else, so its provider is asked instead.
    return record.head if record and record.may_be_running and not record.head.in_cloud else None

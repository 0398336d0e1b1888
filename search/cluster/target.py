"""Where a run goes. It is settled before Ray is imported, and with no cluster contacted in vain."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from data.errors import CaptuneError, InputError
from search.remote.cluster_file import Head, ray_temp_folder, running_head
from search.remote.job_record import JobRecord

_ANSWER_SECONDS = 5
_DEFAULT_FILE = Path("cluster.yaml")


@dataclass(frozen=True)
class Private:
    """A Ray of the run's own."""

    def __str__(self) -> str:
        return "a local Ray of its own"


@dataclass(frozen=True)
class Joined:
    """A cluster of which this machine is a node. The driver runs here."""

    address: str

    def __str__(self) -> str:
        return f"the Ray cluster at {self.address}"


Target = Private | Joined | Head


def choose_target(local: bool, cluster: Path | None, address: str | None, run: Path) -> Target:
    if local:
        return Private()
    if address:
        return _named(address, "--address")
    away = _head_with_a_job_of(run)
    if cluster:
        if head := running_head(cluster) or away:
            return head
        raise InputError(f"{cluster} is not up. Run `ray up {cluster}` first, or pass --local.")
    if away:
        return away
    if address := os.environ.get("RAY_ADDRESS"):
        return _named(address, "RAY_ADDRESS")
    if address := _started_on_this_machine():
        return Joined(address)
    with suppress(InputError):  # No such file, or one that is some other tool's.
        return running_head(_DEFAULT_FILE) or Private()
    return Private()


def _head_with_a_job_of(run: Path) -> Head | None:
    record = JobRecord.read(run)
    # A cloud's address may be a stranger's by now, so there the provider is asked instead.
    return record.head if record and record.may_be_running and not record.head.in_cloud else None


def _named(address: str, origin: str) -> Private | Joined:
    if address == "local":
        return Private()
    if address == "auto":
        if found := _started_on_this_machine():
            return Joined(found)
        raise CaptuneError(f"{origin} is auto, but no cluster runs on this machine. Pass --local.")
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(f"{origin} is {address!r}, where HOST:PORT is needed. Or pass --local.")
    if not _answers(host, port):
        raise CaptuneError(
            f"Nothing answers at {address}, which {origin} names. "
            "Start the cluster, or pass --local to run on this machine alone."
        )
    if parts.scheme and _ray_listens_here(host, port) and (found := _started_on_this_machine()):
        return Joined(found)
    if parts.scheme or not any(_raylet_addresses()):
        raise InputError(
            f"{origin} is {address}, but this machine is no node of that cluster, so the store "
            "cannot reach it. Give its `ray up` file with --cluster FILE, run this on one of its "
            "nodes, or pass --local."
        )
    return Joined(address)


def _started_on_this_machine() -> str | None:
    """The cluster of `ray start`, which alone writes this file. A private Ray does not."""
    with suppress(OSError, ValueError):
        address = (ray_temp_folder() / "ray_current_cluster").read_text().strip()
        host, _, port = address.rpartition(":")
        # The file outlives its cluster, and a raylet outlives its head by a minute.
        if address in _raylet_addresses() and _answers(host.strip("[]"), int(port)):
            return address
    return None


def _raylet_addresses() -> Iterator[str]:
    for process in psutil.process_iter(["name", "cmdline"]):
        for argument in process.info["cmdline"] or [] if process.info["name"] == "raylet" else []:
            if argument.startswith("--gcs-address="):
                yield argument.partition("=")[2]


def _ray_listens_here(host: str, port: int) -> bool:
    """Whether a dashboard's address is this machine's own Ray, and not a tunnel to another."""
    with suppress(psutil.Error, OSError):
        own = {a.address for addresses in psutil.net_if_addrs().values() for a in addresses}
        return socket.gethostbyname(host) in own and any(
            "ray" in " ".join(psutil.Process(link.pid).cmdline()[:3])
            and psutil.Process(link.pid).name() != "ssh"
            for link in psutil.net_connections("tcp")
            if link.pid and link.status == psutil.CONN_LISTEN and link.laddr[1:] == (port,)
        )
    return False


def _answers(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), _ANSWER_SECONDS):
        return True
    return False

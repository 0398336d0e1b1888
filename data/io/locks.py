"""Locks between processes, on any file system. A lock is released when its holder dies."""

import errno
import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)

_LEASE_SECONDS = 30.0
_SECONDS_BETWEEN_RENEWALS = 1.0
_BUSY = (errno.EAGAIN, errno.EACCES)

_devices_without_flock: set[int] = set()


@contextmanager
def locking(path: Path, *, wait: bool = False) -> Iterator[bool]:
    """Lock an existing file or folder for the block, and yield whether the lock was acquired.

    With `wait`, this blocks until it is.
    """
    # NFS locks a file only if it is open for writing.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    with ExitStack() as stack:
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_ours = True
        except OSError as error:
            if error.errno in _BUSY and not wait:
                is_ours = False
            else:  # Lustre, NFS and others each have their own way to say that there is no flock.
                _warn_once(os.fstat(descriptor).st_dev, path.absolute().parent, error)
                is_ours = stack.enter_context(_leasing(path, wait))
        yield is_ours


@contextmanager
def locking_a_new_file(path: Path, *, wait: bool) -> Iterator[bool]:
    """Like `locking`, but the file and its folder are made for it, and its holder deletes it."""
    while True:
        with ExitStack() as stack:
            path.parent.mkdir(parents=True, exist_ok=True)
            file, is_there = stack.enter_context(path.open("a")), False
            with suppress(FileNotFoundError):
                is_ours = stack.enter_context(locking(path, wait=wait))
                is_there = os.path.samestat(os.fstat(file.fileno()), path.stat())
            if is_there:  # Otherwise its last holder has deleted it meanwhile.
                if is_ours:
                    stack.callback(path.unlink, missing_ok=True)
                yield is_ours
                return


def lease_of(path: Path) -> Path:
    """The file that stands for `path`'s lock where there is no flock."""
    return path.with_name(f"{path.name}.lease")


def _warn_once(device: int, folder: Path, error: OSError) -> None:
    if device not in _devices_without_flock:
        _devices_without_flock.add(device)
        log.warning(
            "The file system of %s has no flock (%s), so lease files keep other processes out. "
            "After a crash on another machine, the next command waits %.0f seconds for its lease.",
            folder,
            error.strerror,
            _LEASE_SECONDS,
        )


@contextmanager
def _leasing(path: Path, wait: bool) -> Iterator[bool]:
    """Lock without flock: hold a lease file beside `path`, and keep renewing it.

    A lease that its holder has stopped renewing is taken over.
    """
    from filelock import SoftFileLease, Timeout  # Slow to import, and seldom needed.

    file = lease_of(path)
    renewals: set[int] = set()

    def holder_is_alive() -> bool:
        with suppress(FileNotFoundError):
            renewals.add(file.stat().st_mtime_ns)
        return len(renewals) > 1

    lease = SoftFileLease(
        file, lease_duration=_LEASE_SECONDS, heartbeat_interval=_SECONDS_BETWEEN_RENEWALS
    )
    with suppress(Timeout):
        if wait:
            lease.acquire(poll_interval=0.2)
        else:
            lease.acquire(2 * _LEASE_SECONDS, poll_interval=0.2, cancel_check=holder_is_alive)
    try:
        yield lease.is_locked
    finally:
        lease.release()

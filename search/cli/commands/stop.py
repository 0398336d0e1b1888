"""`captune stop`: end a run's job or process, so that the same command can continue it later."""

import os
import signal
import socket
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress

from data.errors import CaptuneError
from data.io.addresses import is_s3
from search.console.output import say
from search.record.fetching import fetch_results
from search.record.folder import RunFolder
from search.remote.cluster_file import Head, JobRecord
from search.remote.discovery import head_of
from search.remote.job import RemoteJob
from search.remote.mirror import Mirror
from search.remote.ssh import UnreachableError, connected_to

_SECONDS_TO_STOP = 90


def main(arguments: Namespace) -> None:
    run = arguments.run
    mirror = Mirror(run) if is_s3(run) else None
    folder = mirror.folder if mirror else RunFolder(run)
    if not mirror:
        folder.description()  # Refuses a folder that is not a run.
    record = JobRecord.read(folder.path)
    if record and record.may_be_running:
        was_running = _stop_job(head_of(record, folder.path, arguments.cluster), folder)
    else:
        was_running = _stop_process(folder)
    if was_running:
        say(f"Stopped {run}. The command that started it continues it.")
        return
    if mirror:
        fetch_results(run)  # Refuses an address that is not a run's.
        mirror.claim.require_no_holder("Stop it on the machine that started it.")
    say(f"{run} is not running.")


def _stop_job(head: Head, folder: RunFolder) -> bool:
    """Stop the run's job on a cluster, and fetch its folder. Returns whether it was running."""
    folder.require_no_links()
    try:
        with connected_to(head) as ssh:
            job = RemoteJob(ssh, folder)
            if not job.state().active:
                return False
            job.stop()
            _wait(lambda: not job.state().active)
            if not folder.holder():  # An attached command brings the folder back itself.
                job.fetch_all()
    except UnreachableError as error:
        raise CaptuneError(f"There is no answer from {head} ({error}). Try again.") from error
    return True


def _stop_process(folder: RunFolder) -> bool:
    """Stop the process that holds the run's lock. Returns whether there was one."""
    if (holder := folder.holder()) is None:
        return False
    host, process = holder
    if host != socket.gethostname() or not process:
        raise CaptuneError(f"{folder.path} is being run from {host}. Stop it there.")
    with suppress(ProcessLookupError):
        os.kill(process, signal.SIGTERM)
    _wait(lambda: folder.holder() is None)
    return True


def _wait(stopped: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while not stopped():
        if time.monotonic() > deadline:
            raise CaptuneError("The run was told to stop, but is still going. Try again.")
        time.sleep(0.2)

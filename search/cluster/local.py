"""A private Ray on this machine, which listens on loopback only and asks nothing of the network."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import search
from search.cluster.signals import children_spared_hangups
from search.cluster.switches import FOR_WORKERS, set_switches

# Trials send Ray only small messages; features and checkpoints go through files.
_OBJECT_STORE_BYTES = 100 * 2**20
# Ray puts sockets in its folder, and a socket's whole path may have about 100 characters.
_LONGEST_TEMP_PATH = 20
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process, however often it starts.


@contextmanager
def local_ray(cores: int, gpu_count: int) -> Iterator[Path]:
    """Start Ray, and yield a scratch folder that goes when Ray does.

    Nothing may import Ray before this, since Ray reads some of these switches on import.
    """
    # Within a Ray job, these describe the job's cluster, its uploaded files and its node.
    for name in ("RAY_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_OVERRIDE_RESOURCES"):
        os.environ.pop(name, None)
    set_switches(
        # Despite its name, this keeps Ray to loopback on Linux too.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # A token of its own keeps the machine's other users out, and ~/.ray untouched.
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=_TOKEN,
        PYTHONPATH=_path_for_workers(),
        **FOR_WORKERS,
    )
    import ray

    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as temp:
        try:
            # Workers import from the folder that Ray starts in, so that is an empty one. The API
            # server, even with no dashboard, asks cloud metadata addresses where it is running.
            no_api_server = mock.patch("ray._private.node.Node.start_api_server")
            with chdir(temp), no_api_server, children_spared_hangups():
                ray.init(
                    address="local",
                    num_cpus=cores,
                    num_gpus=gpu_count,
                    resources={"TPU": 0},  # Ray would ask Google's metadata address about one.
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                    _temp_dir=temp,
                )
            yield Path(temp)
        finally:
            ray.shutdown(wait_for_processes=True)


def _path_for_workers() -> str:
    """PYTHONPATH as it reads from another folder, with this copy of captune on it."""
    entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    root = str(Path(search.__file__).parent.parent)
    if root not in site.getsitepackages():
        entries.insert(0, root)
    return os.pathsep.join(str(Path(entry).resolve()) for entry in entries)

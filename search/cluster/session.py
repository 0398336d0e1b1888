"""Starting a private Ray, or joining a cluster."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from unittest import mock

import torch

import search
from data.errors import CaptuneError
from models.device.hardware import usable_cores
from search.cluster.bundle import write_bundle
from search.cluster.inspection import Inspection, inspect_node
from search.cluster.ray_env import FOR_WORKERS, set_ray_env
from search.cluster.resources import Demand
from search.cluster.target import Joined, Private
from search.space import Space

if TYPE_CHECKING:  # Ray may be imported only once its environment is set.
    from search.cluster.capacity import Capacity


log = logging.getLogger(__name__)

# Trials send Ray only small messages; features and checkpoints go through files.
_OBJECT_STORE_BYTES = 100 * 2**20
# Ray puts sockets in its folder, and a socket's whole path may have about 100 characters.
_LONGEST_TEMP_PATH = 20
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process, however often it starts.


@contextmanager
def session(
    target: Private | Joined, demand: Demand, space: Space | None = None
) -> Iterator[tuple[Path, "Capacity"]]:
    """Start or join Ray. Yields a scratch folder, and the nodes' capacity for trials."""
    tries_gpus = demand.gpus != 0
    if isinstance(target, Joined):
        here, ray_is_up = None, joined_ray(target.address, space)
    else:
        here = _hide_bad_gpus(inspect_node(usable_cores(), torch.cuda.device_count(), tries_gpus))
        ray_is_up = local_ray(here.node.cores, here.node.gpu_count)
    with ray_is_up as scratch:
        import ray

        from search.cluster.capacity import Capacity
        from search.cluster.nodes import NodePool, PendingNodes

        if here:
            pool = NodePool(tries_gpus, {ray.get_runtime_context().get_node_id(): here})
            yield scratch, Capacity(demand, pool, PendingNodes(), "This machine")
        else:
            yield scratch, Capacity(demand, NodePool(tries_gpus), PendingNodes.of_this_cluster())


@contextmanager
def joined_ray(address: str, space: Space | None) -> Iterator[Path]:
    """Join a cluster, send it the code that workers need, and yield a scratch folder."""
    # Under `ray job submit`, our code replaces the job's --working-dir, and the rest is merged.
    set_ray_env(RAY_OVERRIDE_JOB_RUNTIME_ENV="1")
    import ray

    with tempfile.TemporaryDirectory(prefix="captune-", ignore_cleanup_errors=True) as scratch:
        environment = {
            "working_dir": str(write_bundle(space, Path(scratch, "code"))),
            "excludes": [],  # A job that leaves out its `data` folder does not mean our package.
            "env_vars": dict(FOR_WORKERS),
        }
        try:
            ray.init(
                address=address,
                runtime_env=environment,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
            )
        except Exception as error:  # A wrong token or version raises a different kind each.
            raise CaptuneError(
                f"The Ray cluster at {address} cannot be joined: {' '.join(str(error).split())} "
                "Mend that, or pass --local to run on this machine alone."
            ) from error
        try:
            yield Path(scratch)
        finally:
            ray.shutdown()


@contextmanager
def local_ray(cores: int, gpu_count: int) -> Iterator[Path]:
    """Start a private Ray, and yield a scratch folder that is deleted when Ray stops.

    It listens on loopback only, and asks nothing of the network. Nothing may import Ray before
    this, since Ray reads some of these variables on import.
    """
    # Within a Ray job, these describe the job's cluster, its uploaded files and its node.
    for name in ("RAY_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_OVERRIDE_RESOURCES"):
        os.environ.pop(name, None)
    set_ray_env(
        # Despite its name, this keeps Ray to loopback on Linux too.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # A fresh token keeps the machine's other users out, and ~/.ray untouched.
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
            with chdir(temp), no_api_server, _own_process_groups():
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


def _own_process_groups() -> AbstractContextManager[object]:
    """Start Ray's processes outside our process group, so that we can end them in order.

    A terminal or `timeout` signals the whole group, and a driver that has lost them hangs for a
    minute. Off Linux they must stay in it, since that is how Ray ends them if we die.
    """
    from ray._private import services

    popen = partial(services.ConsolePopen, process_group=0 if sys.platform == "linux" else None)
    return mock.patch.object(services, "ConsolePopen", popen)


def _path_for_workers() -> str:
    """PYTHONPATH as it reads from another folder, with this copy of captune on it."""
    entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    root = str(Path(search.__file__).parent.parent)
    if root not in site.getsitepackages():
        entries.insert(0, root)
    return os.pathsep.join(str(Path(entry).resolve()) for entry in entries)


def _hide_bad_gpus(here: Inspection) -> Inspection:
    """Hide this machine's faulty GPUs from a private Ray, if it has any that work."""
    healthy = [gpu for gpu in here.tested_gpus if not gpu.fault]
    if not (here.fault and healthy):
        return here
    for gpu in here.tested_gpus:
        if gpu.fault:
            log.warning("%s The other GPUs go on without it.", gpu.complaint)
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.id for gpu in healthy)
    return Inspection.of(here.node.cores, len(healthy), healthy)

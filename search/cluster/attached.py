"""Joining a cluster of which this machine is a node."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data.errors import CaptuneError
from search.cluster.bundle import write_bundle
from search.cluster.switches import FOR_WORKERS, set_switches
from search.space import Space


@contextmanager
def joined_ray(address: str, space: Space | None) -> Iterator[Path]:
    """Connect, with the code that workers need, and yield a scratch folder."""
    # Under `ray job submit`, our code replaces the job's --working-dir, and the rest is merged.
    set_switches(RAY_OVERRIDE_JOB_RUNTIME_ENV="1")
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

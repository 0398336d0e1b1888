"""Joining a cluster of which this machine is a node."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data.errors import CaptuneError
from search.cluster.bundle import write_bundle
from search.space import Space


@contextmanager
def joined_ray(address: str, space: Space) -> Iterator[Path]:
    """Connect, with the code that workers need, and yield a scratch folder."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    with tempfile.TemporaryDirectory(prefix="captune-", ignore_cleanup_errors=True) as scratch:
        environment = {
            "working_dir": str(write_bundle(space, Path(scratch, "code"))),
            # Hide the GPUs from a trial that was given none.
            "env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"},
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

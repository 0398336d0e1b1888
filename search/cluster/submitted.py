"""Keeping a run out of the folder of `ray job submit --working-dir`, which Ray will delete."""

import logging
from pathlib import Path

from data.io.publishing import is_in_a_ray_upload

log = logging.getLogger(__name__)


def lasting(default: Path) -> Path:
    """Where a run with no --out goes, so that it outlasts its job."""
    if not is_in_a_ray_upload(default):
        return default
    folder = Path.home() / "captune" / default
    log.info("The run goes to %s, since Ray deletes a job's --working-dir in time.", folder)
    return folder

"""Telling a URL or an scp address from a path, which is all that captune reads and writes."""

import os
import re

from data.errors import InputError

# A `Path` turns the // of a URL into /, so one slash is enough.
_URL = re.compile(r"[\w.+:-]+:/|(s3a?|gs|gcs|hdfs|file|https?):", re.IGNORECASE)
# Such as me@host:runs, but not a name with a time of day, as in adam@2030-01-31T12:00, or
# with a hash, as in a run's configs.
_SCP = re.compile(r"[\w.-]+@(?!sha256:|path:)(\[[\w:]+\]|[\w.-]+):(?!\d\d(\D|$))")


def require_local(path: str) -> None:
    """Refuse an address, which the system would take for a folder with a colon in its name."""
    if _URL.match(path) or (_SCP.match(path) and not os.path.lexists(path)):
        raise InputError(
            f"{path} is an address, and captune reads and writes only this machine's files. Give "
            "a local or mounted path, and copy to or from the address yourself. For a local path "
            "that looks like an address, give the absolute path."
        )

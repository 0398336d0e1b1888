"""`cluster.json`: where on a cluster a run lives. While it is there, the local folder is a copy."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from data.files import FORMAT_VERSION, read_versioned, write_json
from search.remote.cluster_file import Head, recorded_as_up

FILE = "cluster.json"


class JobRecord(BaseModel):
    """It may come from anyone, and its texts end up in commands, so each has a narrow form."""

    format_version: int = FORMAT_VERSION
    head: Head
    folder: Annotated[str, Field(pattern=r"^captune/runs/[\w-]+$")]
    """On the head, from the SSH user's home."""
    job: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    """The Ray job whose end has yet to be seen here."""
    plan: str = ""
    """That job's trials and finalists."""

    @property
    def may_be_running(self) -> bool:
        # Ray's record is in /tmp, so a reboot clears it while the job may still be running.
        taken_down = recorded_as_up(self.head.cluster, self.head.host) is False
        return self.job is not None and not taken_down

    @classmethod
    def read(cls, run: Path) -> "JobRecord | None":
        if not (run / FILE).is_file():
            return None
        return read_versioned(run / FILE, cls, "Delete it to start a new job.")

    def write(self, run: Path) -> None:
        write_json(run / FILE, self.model_dump())

"""A tracking service, as a search sees it: a process of its own that does all the sending.

So the search neither imports the service's library nor waits for its server, and a run that the
user's own program has open in that library is out of reach.
"""

import logging
import math
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from search.record.journal import Event
from search.tracking.ticket import ALL_SENT, TITLES, Ticket
from search.tracking.tracker import Outcome

log = logging.getLogger(__name__)

_SILENT_SECONDS = 3
_PROGRAM = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from search.tracking.sender import main
main(*sys.argv[1:])
"""
# Reports to the libraries' makers stay off, unless the user has asked for them.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
# MLflow would repeat a request to create a run, which may have succeeded. The sender looks first.
_FORCED = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
# Variables that begin so would tie our runs to the one that the user's own program has open.
_OF_THE_USERS_RUN = (
    *("MLFLOW_RUN_ID", "MLFLOW_ACTIVE_MODEL_ID", "_MLFLOW_ACTIVE_MODEL_ID"),
    *("WANDB_RUN_ID", "WANDB_RESUME", "WANDB_FORK_FROM", "WANDB_SWEEP_", "WANDB_LAUNCH"),
    "WANDB_SERVICE",
)


class ServiceTracker:
    """Starts a sender for the service of this name, tells it of news, and shows what it says."""

    def __init__(self, name: str, ticket: Ticket) -> None:
        self._title, self._is_all_sent = TITLES[name], False
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_OF_THE_USERS_RUN)}
        self._sender = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, name, ticket.model_dump_json()],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_DEFAULTS | inherited | _FORCED,
            start_new_session=True,  # So it outlives Ctrl-C, and can record that.
        )
        assert self._sender.stdin
        self._input = self._sender.stdin
        os.set_blocking(self._input.fileno(), False)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def observe(self, *events: Event) -> None:
        if events:
            self._tell("")

    def finish(self, outcome: Outcome) -> None:
        self._tell(outcome)
        self._input.close()

    def wait(self, until: float) -> None:
        """Wait while the sender gets on, but not past this `time.monotonic()`."""
        self._listen_until(min(until, time.monotonic() + _SILENT_SECONDS))
        if self._listener.is_alive() and time.monotonic() < until:
            log.info("Waiting for %s to catch up.", self._title)
            self._listen_until(until)
        if not self._is_all_sent:
            log.warning(
                "%s may not have all of the run yet. What it does not get in the background, "
                "the same command sends.",
                self._title,
            )

    def _listen_until(self, moment: float) -> None:
        self._listener.join(None if moment == math.inf else max(0, moment - time.monotonic()))

    def _tell(self, line: str) -> None:
        with suppress(BrokenPipeError):
            self._input.write(f"{line}\n".encode())

    def _listen(self) -> None:
        assert self._sender.stdout
        with self._sender.stdout as output:
            for line in (each.decode(errors="replace").strip() for each in output):
                if line == ALL_SENT:
                    self._is_all_sent = True
                    self._sender.wait()
                else:
                    log.info("%s", line)

"""Running a search on a remote cluster: start its job or attach to it, and follow it to its end."""

import logging
import math
import shlex
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from data.errors import CaptuneError
from data.store.stores import Stores
from search.cluster.resources import RunOptions
from search.console.output import note
from search.console.progress import Progress
from search.constraints.checker import Constraints
from search.record.folder import RunFolder
from search.record.journal import Event, JournalReader, Key
from search.record.state import RunState
from search.remote.cluster_file import Head
from search.remote.job import JobState, RemoteJob, plan_of
from search.remote.mirror import Mirror
from search.remote.ssh import UnreachableError, connected_to
from search.report.pages import write_report
from search.signals import SIGNALS, Interrupted
from search.space import Space
from search.tracking.tracker import Outcome
from search.tracking.trackers import Trackers

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.5
_SECONDS_TO_RECONNECT = 60
# Taken off a time budget: to start the job, copy the run back and write its report here.
_OVERHEAD_SECONDS = 15
_CONTINUES = "The same command continues the run."
_OUTCOMES: dict[str, Outcome] = {"SUCCEEDED": "complete", "STOPPED": "unfinished"}
_SIGNALLED = tuple(128 + number for number in SIGNALS)


def run_on_cluster(
    head: Head,
    space: Space,
    stores: Stores,
    folder: RunFolder,
    options: RunOptions,
    mirror: Mirror | None,
) -> int:
    """Run the search as a job on `head`, fetch its folder, and return the job's exit status.

    An interruption only detaches: the job goes on. With a `mirror`, the job itself keeps the run
    in S3, so that neither this machine nor the head is needed to continue it.
    """
    s3 = mirror.hand_over() if mirror else None
    run = mirror.address if mirror else str(folder.path)
    goes_on = (
        f"The search goes on at {head.host}. The same command attaches again, and "
        f"`{shlex.join(['captune', 'stop', run])}` stops it."
    )
    following = False
    with ExitStack() as stack:
        try:
            with connected_to(head) as ssh:
                job = RemoteJob(ssh, folder)
                _start_or_find(job, space, stores, folder, options, s3)
                following = True
                follower = _Follower(job, space, stores, folder, options)
                trackers = stack.enter_context(follower.trackers)
                state = follower.follow()
        except UnreachableError as error:
            if following:
                raise CaptuneError(f"The link to the head was lost ({error}). {goes_on}") from error
            raise CaptuneError(
                f"There is no answer from {head}, which should be up ({error}). "
                "Check the network, bring it up again, or pass --local to run on this machine."
            ) from error
        except Interrupted as interruption:
            if following:
                raise Interrupted(interruption.signal, f"Detached. {goes_on}") from None
            raise
        was_signalled = state.exit_status in _SIGNALLED
        trackers.outcome = "unfinished" if was_signalled else _OUTCOMES.get(state.status, "failed")
        return _exit_status(state, folder)


def _start_or_find(
    job: RemoteJob,
    space: Space,
    stores: Stores,
    folder: RunFolder,
    options: RunOptions,
    s3: dict[str, Any] | None,
) -> None:
    """Submit a job, unless the run has one that is still going or has done what is asked."""
    state, same_plan = job.state(), job.record.plan == plan_of(space)
    if state.active or (state.status == "SUCCEEDED" and same_plan):
        log.info("Attached to the job %s.", job.record.job)
        if not same_plan:
            log.warning(
                "The job keeps its earlier `trials` and `finalists`. "
                "To change them, run this again when it ends."
            )
        return
    if options.seconds and time.monotonic() > options.started + options.seconds:
        raise CaptuneError("The time budget ran out before the job was sent. Raise --time-budget.")
    job.send(space)
    paths, about = {label: job.send_store(s) for label, s in stores.items()}, folder.description()
    bases = {label: job.send_base_model(s) for label, s in stores.items() if space.has_pretrained}
    left = options.seconds and options.started + options.seconds - time.monotonic()
    ticket = {
        "seconds": left and max(1, left - _OVERHEAD_SECONDS),
        "cpus": options.cpus,
        "gpus": options.gpus,
        "stores": paths,
        "base_models": bases,
        "data": about.data.model_dump(),
        "seed": about.seed,
        "s3": s3,
        "trials": space.to_plain()["trials"],
    }
    job.submit(ticket, plan_of(space))
    log.info("Submitted the job %s. Ctrl-C detaches, and leaves it running.", job.record.job)


class _Follower:
    """Copies the journal as it grows, and shows it as a local run's would be shown.

    The trackers are fed from here, so the head needs neither their libraries nor their credentials.
    """

    def __init__(
        self, job: RemoteJob, space: Space, stores: Stores, folder: RunFolder, options: RunOptions
    ) -> None:
        self._job, self._stores, self._journal = job, stores, JournalReader(folder.journal)
        self._run_state = RunState(space.objective)
        self._running: set[Key] = set()
        end = options.started + (options.seconds or math.inf)
        self._progress = Progress(
            Constraints(space), self._run_state, self._running, options.started, end
        )
        self._lines_shown = 0
        self._apply(earlier := self._journal.news(), show=False)
        self.trackers = Trackers(
            folder, space, stores, earlier, options.track, options.seconds_left, is_remote=True
        )

    def follow(self) -> JobState:
        """Poll the job until it ends, and fetch its folder. A lost connection is retried."""
        answered, connected = time.monotonic(), True
        with self._progress.shown():
            while True:
                try:
                    if not connected:
                        self._job.ssh.connect()
                        log.info("The link is back.")
                    connected, state = True, self._poll()
                    if not state.active:
                        self._job.fetch_all(self._stores.values())
                        return state
                    answered = time.monotonic()
                except UnreachableError:
                    if time.monotonic() - answered > _SECONDS_TO_RECONNECT:
                        raise
                    if connected:
                        log.warning("The link to the head is lost. Trying again; the job goes on.")
                    connected = False
                time.sleep(_POLL_SECONDS)

    def _poll(self) -> JobState:
        """Show the job's new events and output, and return its state."""
        state = self._job.state()
        self._job.fetch_journal()
        self._apply(events := self._journal.news(), show=True)
        self.trackers.observe(*events)
        for line in self._job.output()[self._lines_shown :]:
            note(line)
            self._lines_shown += 1
        return state

    def _apply(self, events: Sequence[Event], *, show: bool) -> None:
        for event in events:
            self._run_state.apply(event)
            if event.repeat:  # Finalists begin only once no trial of the search is running.
                self._running -= {key for key in self._running if not key.repeat}
            if self._run_state[event.key].state == "unfinished":
                self._running.add(event.key)
            else:
                self._running.discard(event.key)
            if show:
                self._progress.observe(event)
        self._progress.redraw()


def _exit_status(state: JobState, folder: RunFolder) -> int:
    """Finish a successful job's folder here, or else raise or return how the job ended."""
    if state.status == "SUCCEEDED":
        write_report(folder)  # The head's report has the name and the paths of the head's folder.
        return 0
    if state.status == "STOPPED":
        raise Interrupted(signal.SIGTERM, f"The job was stopped. {_CONTINUES}")
    if state.exit_status in (1, 2, *_SIGNALLED):
        return state.exit_status  # The job has printed the reason.
    cause = state.message.partition("\n")[0] or "Ray was restarted on the head"
    raise CaptuneError(f"The job died ({cause}). {_CONTINUES}")

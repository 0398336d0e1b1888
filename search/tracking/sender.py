"""The process that follows a run's journal, and keeps one tracking service up to date with it.

It sends each run as it now stands, so there is no queue to overflow or to lose: whatever fails is
made anew from the journal and sent again.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn, cast

from data.errors import last_line
from data.store.reader import Store
from search.record.folder import LOCK, RunFolder
from search.record.journal import Key
from search.record.privacy import redacted
from search.tracking.runs import Service, TrackedRun, TrackedSearch
from search.tracking.ticket import ALL_SENT, TITLES, Ticket
from search.tracking.tracker import Outcome

# Between two rounds of sending. The pause doubles while rounds fail.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
# After the command's end, this many rounds in a row may send nothing.
_LAST_TRIES = 3
# A service that takes nothing for so long is not waited for: by a command that has trained, by one
# that only catches up, and by the sender itself once the command has ended.
_STALL_AFTER_A_SEARCH, _STALL_IN_CATCHING_UP, _STALL_TO_GIVE_UP = 10, 30, 60
_POLL_SECONDS = 0.2
_LONGEST_CAUSE = 300


class Sender:
    """Knows which of a search's runs the service lacks, and sends those.

    Attributes:
        error: Why the last round left something unsent.
        waiting_since: During a round, when it began or the service last took a run.
    """

    def __init__(self, search: TrackedSearch, service: Service, ticket: Ticket) -> None:
        self._search, self._service, self._ticket = search, service, ticket
        self._unsent: dict[Key | None, None] = {}  # An ordered set, in which None is the search.
        self._begun: set[Key] = set()
        self._is_announced = False
        self._outcome: Outcome = "running"
        self.error: Exception | None = None
        self.waiting_since: float | None = None

    @property
    def has_news(self) -> bool:
        """Whether the journal has grown since the command began."""
        return len(self._search.run_state.events) > self._ticket.earlier_events

    @property
    def place(self) -> str:
        return self._service.place

    def catch_up(self) -> bool:
        """One round: try to send each run that has changed. Returns whether any was taken."""
        self._read_journal()
        self.error, count = None, len(self._unsent)
        self.waiting_since = time.monotonic()
        for key in sorted(self._unsent, key=self._turn_of):
            try:
                self._service.send(self._run(key))
            except Exception as error:  # One run that is refused must not hold up the others.
                self.error = error
            else:
                del self._unsent[key]
                self.waiting_since = time.monotonic()
        self.waiting_since = None
        return len(self._unsent) < count

    def finish(self, outcome: Outcome) -> bool:
        """Send the rest, now that the command has ended. Returns whether the service has it all."""
        self._read_journal()
        self._outcome = outcome
        stopped = (r.key for r in self._search.run_state.trainings if r.state == "unfinished")
        self._unsent |= dict.fromkeys([*stopped, None])
        in_vain = 0
        while self._unsent and in_vain < _LAST_TRIES:
            time.sleep(_POLL_SECONDS * in_vain)
            in_vain = 0 if self.catch_up() else in_vain + 1
        self.waiting_since = time.monotonic()
        self._service.close()
        return not self._unsent

    def _read_journal(self) -> None:
        self._unsent |= dict.fromkeys(event.key for event in self._search.news())
        # What an earlier command left unfinished is not running, unless it is on a cluster.
        first = 0 if self._ticket.is_remote else self._ticket.earlier_events
        self._begun = {event.key for event in self._search.run_state.events[first:]}
        # A complete search stays so, unless the command trains on.
        if not self._is_announced and not self._search.summary:
            self._unsent[None], self._is_announced = None, True

    def _turn_of(self, key: Key | None) -> int:
        """A search begins before its trainings, and ends after them."""
        return 0 if key else -1 if self._outcome == "running" else 1

    def _run(self, key: Key | None) -> TrackedRun:
        if key is None:
            return self._search.whole(self._outcome)
        may_be_running = self._outcome == "running" and key in self._begun
        return self._search.training(key, may_be_running=may_be_running)


class _Command:
    """The command that started this process, which it may outlive."""

    def __init__(self, name: str, ticket: Ticket) -> None:
        self._title, self._lock = TITLES[name], ticket.run / LOCK
        self._holder, self._is_failing, self._place = self._lock_holder(), False, ""
        # The outcome of a command that is killed, and so cannot give its own.
        self.outcome: Outcome = "running" if ticket.is_remote else "unfinished"
        self.has_news, self.has_ended = threading.Event(), threading.Event()
        self._output = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The libraries print too.

    def say(self, line: str) -> None:
        with suppress(OSError, ValueError):  # It no longer listens.
            self._output.write(f"{line}\n".encode(errors="replace"))

    def report(self, sender: Sender) -> None:
        """Say where the search is shown, when the service begins to fail, and when it is back."""
        if sender.place != self._place:
            self._place = sender.place
            self.say(f"{self._title} has the search at {sender.place}")
        if (error := sender.error) and not self._is_failing:
            self.say(f"Sending to {self._title} has failed, and is tried again: {cause_of(error)}")
        elif self._is_failing and not error:
            self.say(f"{self._title} has caught up.")
        self._is_failing = bool(error)

    def listen(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.outcome = cast(Outcome, line.strip() or self.outcome)
            self.has_news.set()
        self.has_ended.set()
        self.has_news.set()

    def watch(self, stalled_seconds: Callable[[], float], patience: Callable[[], float]) -> None:
        """Once the command has ended, stop it and then this process from waiting in vain.

        This process also makes way for a later command, which has a sender of its own.
        """
        self.has_ended.wait()
        while stalled_seconds() < _STALL_TO_GIVE_UP and self._lock_holder() == self._holder:
            if stalled_seconds() > patience():
                self._output.close()
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    def _lock_holder(self) -> bytes | None:
        with suppress(OSError):
            return self._lock.read_bytes()
        return None


def main(name: str, ticket_text: str) -> NoReturn:
    """Send the ticket's run to the service of this name, until its command has ended."""
    ticket = Ticket.model_validate_json(ticket_text)
    command = _Command(name, ticket)
    threading.Thread(target=command.listen, args=[sys.stdin], daemon=True).start()
    try:
        search = TrackedSearch(RunFolder(ticket.run), Store(ticket.store))
        sender = Sender(search, open_service(name, search, ticket), ticket)
        watched = (
            lambda: time.monotonic() - (sender.waiting_since or time.monotonic()),
            lambda: _STALL_AFTER_A_SEARCH if sender.has_news else _STALL_IN_CATCHING_UP,
        )
        threading.Thread(target=command.watch, args=watched, daemon=True).start()
        _follow(sender, command)
    except Exception as error:
        command.say(f"Nothing more is sent to {TITLES[name]}: {cause_of(error)}")
    os._exit(0)  # The libraries' exit handlers could wait for their servers.


def open_service(name: str, search: TrackedSearch, ticket: Ticket) -> Service:
    if name == "mlflow":
        from search.tracking.mlflow import MlflowService

        return MlflowService(search, ticket.steps_per_epoch)
    from search.tracking.wandb import WandbService

    return WandbService(search.id)


def _follow(sender: Sender, command: _Command) -> None:
    pause = _SHORTEST_PAUSE
    while not command.has_ended.is_set():
        command.has_news.clear()
        is_getting_on = sender.catch_up() or not sender.error
        command.report(sender)
        pause = _SHORTEST_PAUSE if is_getting_on else min(2 * pause, _LONGEST_PAUSE)
        if not (command.has_ended.wait(pause) or sender.error):
            command.has_news.wait()
    is_all_sent = sender.finish(command.outcome)
    command.report(sender)
    if is_all_sent:
        command.say(ALL_SENT)


def cause_of(error: BaseException) -> str:
    """An error in a few words: the system's, if it began there, and never with an address.

    That may hold a password.
    """
    first = error
    while earlier := first.__cause__ or first.__context__:
        first = earlier
    error = first if isinstance(first, OSError) else error
    return redacted(last_line(error) or type(error).__name__)[:_LONGEST_CAUSE]

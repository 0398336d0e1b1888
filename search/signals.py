"""Ctrl-C, SIGTERM and a closed terminal's SIGHUP, as an exception or as a flag."""

import os
import signal
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NoReturn

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    """A signal has ended the work."""

    def __init__(self, number: int, message: str = "Interrupted.") -> None:
        super().__init__(message)
        self.signal = number


def interrupting() -> AbstractContextManager[None]:
    """Within the block, any of the signals raises `Interrupted`."""

    def interrupt(number: int) -> NoReturn:
        raise Interrupted(number)

    return handling(interrupt)


@contextmanager
def handling(handler: Callable[[int], object]) -> Iterator[None]:
    """Within the block, each of the signals calls `handler`. Under nohup, SIGHUP stays ignored."""

    def handle(number: int, _: object) -> None:
        if number == signal.SIGHUP:
            _leave_the_terminal()
        handler(number)

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    heeded = (number for number in SIGNALS if not (number == signal.SIGHUP and under_nohup))
    earlier = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


def _leave_the_terminal() -> None:
    """Send the output nowhere, since every write to a closed terminal fails."""
    with Path(os.devnull).open("wb") as nowhere:
        for descriptor in (1, 2):
            if stat.S_ISCHR(os.fstat(descriptor).st_mode):
                os.dup2(nowhere.fileno(), descriptor)

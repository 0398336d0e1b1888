"""Ctrl-C and SIGTERM, as an exception or as a flag."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    def __init__(self, number: int, message: str = "Interrupted.") -> None:
        super().__init__(message)
        self.signal = number


def interrupting() -> AbstractContextManager[None]:
    """Within the block, either signal raises `Interrupted`."""

    def interrupt(number: int) -> NoReturn:
        raise Interrupted(number)

    return handling(interrupt)


@contextmanager
def handling(handler: Callable[[int], object]) -> Iterator[None]:
    earlier = [signal.signal(number, lambda received, _: handler(received)) for number in _SIGNALS]
    try:
        yield
    finally:
        for number, previous in zip(_SIGNALS, earlier, strict=True):
            signal.signal(number, previous)

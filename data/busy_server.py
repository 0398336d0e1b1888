"""Waiting for a server that says "not now", for as long as it asks."""

import logging
import math
import urllib.error
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from time import sleep
from typing import Any, TypeVar

from data.errors import CaptuneError, counted

log = logging.getLogger(__name__)

_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_MOST_TRIES = 6
_LONGEST_WAIT_SECONDS = 600

Result = TypeVar("Result")


class BusyServerError(CaptuneError):
    """Its text is a cause, for the caller to put in a message with a remedy."""


def retrying_while_busy(download: Callable[[], Result]) -> Result:
    tries = 0
    while True:
        tries += 1
        try:
            return download()
        except Exception as error:
            if (answer := _busy_answer_behind(error)) is None:
                raise
            status, retry_after = answer
            seconds = _seconds_asked_for(retry_after) or 2 ** (tries - 1)
            busy = f"HTTP {status}: the server is busy"
            if seconds > _LONGEST_WAIT_SECONDS:
                wait = counted(math.ceil(seconds / 60), "minute")
                raise BusyServerError(f"{busy}, and asks for a wait of {wait}") from error
            if tries == _MOST_TRIES:
                raise BusyServerError(f"{busy} after {tries} tries") from error
        log.info("%s. Trying again in %s.", busy, counted(seconds, "second"))
        sleep(seconds)


def _busy_answer_behind(error: BaseException | None) -> tuple[int, str] | None:
    """Its status and its Retry-After. Libraries wrap their HTTP client's error in their own."""
    while error is not None:
        # urllib's error is itself the response, and the Hugging Face hub's holds one.
        is_urllibs = isinstance(error, urllib.error.HTTPError)
        response: Any = error if is_urllibs else getattr(error, "response", None)
        if (status := getattr(response, "code" if is_urllibs else "status_code", 0)) in _BUSY:
            return status, response.headers.get("Retry-After", "")
        error = error.__cause__ or error.__context__
    return None


def _seconds_asked_for(retry_after: str) -> int:
    """The header is a number of seconds or a date. 0 stands for one that is absent or garbled."""
    if retry_after.strip().isdecimal():
        return int(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except ValueError:
        return 0
    wait = date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)
    return max(0, math.ceil(wait.total_seconds()))

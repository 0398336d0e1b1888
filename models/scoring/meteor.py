"""METEOR 1.5, through its Java program. When that cannot run, the metric is left out."""

import contextlib
import logging
import math
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import Any

from models.scoring.java import JavaError, first_complaint, jar, java_command
from models.scoring.scores import References, Scores, Sentence

log = logging.getLogger(__name__)

_START_UP_SECONDS = 180.0
_SECONDS_PER_IMAGE = 0.1  # far above any real rate; it only sizes the time limit


class Meteor:
    """One Java process for several calls of `score`, since it takes seconds to start.

    Use it in a `with` block. It gives up when `time.monotonic()` passes `deadline`.
    """

    def __init__(self, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Meteor":
        self._complaints = tempfile.TemporaryFile()
        arguments = ("-Xmx2G", "-jar", jar("meteor/meteor-1.5.jar"), "-", "-", "-stdio")
        try:
            self._process = subprocess.Popen(
                java_command(*arguments, "-l", "en", "-norm"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._complaints,
            )
        except (JavaError, OSError) as error:
            log.warning("METEOR is left out: it needs Java, but %s.", error)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        self._complaints.close()

    def score(self, captions: Sequence[Sentence], references: References) -> Scores:
        """The `meteor` scores, or no scores and one line in the log that says why."""
        if self._process is None:
            return Scores({}, {})
        allowed = _START_UP_SECONDS + _SECONDS_PER_IMAGE * len(captions)
        limit = min(time.monotonic() + allowed, self._deadline)
        # Killing the process ends any read or write that waits on it.
        watchdog = threading.Timer(limit - time.monotonic(), self._process.kill)
        watchdog.start()
        try:
            statistics = [
                self._ask("SCORE", [_field(words) for words in (*given, caption)], 1)[0]
                for caption, given in zip(captions, references, strict=True)
            ]
            *per_image, corpus = map(float, self._ask("EVAL", statistics, len(captions) + 1))
        except (JavaError, OSError, ValueError) as error:
            self._stop()
            log.warning("METEOR is left out: %s.", self._reason(error, limit))
            return Scores({}, {})
        finally:
            watchdog.cancel()
        return Scores({"meteor": corpus}, {"meteor": per_image})

    def _ask(self, verb: str, fields: Sequence[str], lines: int) -> list[str]:
        java: Any = self._process
        java.stdin.write(f"{' ||| '.join([verb, *fields])}\n".encode(errors="replace"))
        java.stdin.flush()
        answers = [java.stdout.readline().decode().strip() for _ in range(lines)]
        for answer in answers:
            if not answer[:1].isdigit():
                raise JavaError(answer)
        return answers

    def _reason(self, error: Exception, limit: float) -> str:
        if time.monotonic() >= self._deadline:
            return "the time budget ran out"
        if time.monotonic() >= limit:
            return "Java did not answer in time"
        self._complaints.seek(0)
        return f"Java failed ({first_complaint(self._complaints.read() + str(error).encode())})"

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()


def _field(words: Sentence) -> str:
    """A sentence with nothing in it that the protocol reads as a separator."""
    return " ".join(" ".join(words).replace("|", " ").split())

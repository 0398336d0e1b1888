"""METEOR 1.5 and the `ptb` tokenizer, through the Java programs that pycocoevalcap ships.

pycocoevalcap's own wrappers are not used: they can hang, and can shift captions between images.
"""

import contextlib
import logging
import math
import shutil
import subprocess
import tempfile
import threading
import time
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pycocoevalcap
from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from data.errors import CaptuneError, InputError
from data.store.turkish import is_turkish, with_dotless_i
from models.metrics.english import is_english
from models.metrics.ptb_checks import require_words
from models.metrics.scores import References, Scores, Sentence

log = logging.getLogger(__name__)

# METEOR fails under a locale that writes decimal commas.
_FIXED_LOCALE = ("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_METEOR_JAR = "meteor/meteor-1.5.jar"
METEOR_SECONDS = 12.0
"""What it usually takes to start, which is to read its table of paraphrases."""
_START_UP_SECONDS = 180.0
_SECONDS_PER_IMAGE = 0.1  # far above any real rate; it only sizes the time limit
_PTB_TOKENIZER = ("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase")
_PTB_START_UP_SECONDS = 60
_CAPTIONS_PER_SECOND = 500  # far below any real rate; it only sizes the time limit


class JavaError(CaptuneError):
    """Java is missing, or did not do what was asked of it."""


class Meteor:
    """Scores METEOR (Denkowski and Lavie 2014). It is left out when Java cannot run.

    It is also left out for any language but English, since pycocoevalcap ships the stems, synonyms
    and paraphrases of no other. With exact matches alone it would be another metric.

    Use it in a `with` block, which keeps one Java process for several calls of `score`, since that
    takes seconds to start. It gives up when `time.monotonic()` passes `deadline`.
    """

    def __init__(self, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Meteor":
        self._complaints = tempfile.TemporaryFile()
        if self._deadline - time.monotonic() < METEOR_SECONDS:  # It would only slow other work.
            log.warning("METEOR is left out: the time budget ran out.")
            return self
        arguments = ("-Xmx2G", "-jar", _jar(_METEOR_JAR), "-", "-", "-stdio")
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
        if not suits_meteor(references):
            self._stop()
            log.warning("METEOR is left out: it is for English, and the references are not.")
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
        """Send METEOR one line of its protocol, and read `lines` lines of numbers back."""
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


def suits_meteor(references: References) -> bool:
    return is_english(references, _jar(_METEOR_JAR))


def tokenize_ptb(captions: Sequence[str], whole_set: Collection[str] = ()) -> list[Sentence]:
    """Tokenize with Stanford's PTB tokenizer, set up as COCO's evaluation server has it.

    Raises InputError for text that it cannot cut into words. `whole_set` shows the language.
    """
    in_turkish_set = is_turkish(whole_set or captions)
    texts = [unicodedata.normalize("NFC", with_dotless_i(c, in_turkish_set)) for c in captions]
    # Java would lower a Turkish İ to two characters.
    rows = _ptb_tokens([text.replace("İ", "i") for text in texts])
    sentences = [[token for token in row if not _is_punctuation(token)] for row in rows]
    require_words(texts, sentences)
    return sentences


def _is_punctuation(token: str) -> bool:
    """Whether it is among the marks that COCO drops, or is a mark of another script."""
    if token.isascii():
        return token in PUNCTUATIONS
    return all(unicodedata.category(character).startswith("P") for character in token)


def _ptb_tokens(captions: Sequence[str]) -> list[list[str]]:
    """Each caption's tokens from Java, in lower case and with the punctuation."""
    # Numbering the lines lets us check their alignment, and keeps a caption's first word from
    # changing how the previous one's last is split. `split()` removes all of Java's line breaks.
    lines = [f"{number} ; {' '.join(text.split())}\n" for number, text in enumerate(captions)]
    command = java_command("-cp", _jar(f"tokenizer/{STANFORD_CORENLP_3_4_1_JAR}"), *_PTB_TOKENIZER)
    limit = _PTB_START_UP_SECONDS + len(lines) / _CAPTIONS_PER_SECOND
    text = "".join(lines).encode(errors="replace")
    try:
        done = subprocess.run(command, input=text, capture_output=True, timeout=limit, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise JavaError(f"Java's tokenizer did not finish ({error})") from error
    if done.returncode != 0:
        raise JavaError(f"Java failed ({first_complaint(done.stderr + done.stdout)})")
    rows = [line.split(b" ") for line in done.stdout.splitlines()]
    if [row[0] for row in rows] != [b"%d" % number for number in range(len(lines))]:
        raise JavaError("Java's tokenizer did not return one line for each caption")
    return [[token.decode(errors="replace") for token in row[1:] if token] for row in rows]


def require_ptb() -> None:
    """Refuse at once if the tokenizer cannot run here."""
    try:
        tokenize_ptb(["a test"])
    except JavaError as error:
        raise InputError(
            f"--tokenizer ptb needs Java, but {error}. Install Java, or use --tokenizer words."
        ) from error


def java_command(*arguments: str) -> list[str]:
    java = shutil.which("java")
    if java is None:
        raise JavaError("there is no `java` on the PATH")
    return [java, *_FIXED_LOCALE, *arguments]


def first_complaint(output: bytes) -> str:
    """The line of Java's output that says what went wrong."""
    lines = [line.strip() for line in output.decode(errors="replace").splitlines()]
    telling = [line for line in lines if line and not line.startswith("Picked up ")]
    return telling[0][:200] if telling else "it gave no reason"


def _jar(relative_path: str) -> str:
    return str(Path(next(iter(pycocoevalcap.__path__))) / relative_path)


def _field(words: Sentence) -> str:
    """A sentence with nothing in it that the protocol reads as a separator."""
    return " ".join(" ".join(words).replace("|", " ").split())

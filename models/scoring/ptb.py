"""The `ptb` tokenizer: Stanford's, set up as COCO's evaluation server has it. Needs Java."""

import subprocess
from collections.abc import Sequence

from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS, STANFORD_CORENLP_3_4_1_JAR

from data.errors import InputError
from models.scoring.java import JavaError, first_complaint, jar, java_command
from models.scoring.scores import Sentence

_START_UP_SECONDS = 60
_CAPTIONS_PER_SECOND = 500  # far below any real rate; it only sizes the time limit


def require_ptb() -> None:
    """Refuse at once if the tokenizer cannot run here."""
    try:
        tokenize_ptb(["a test"])
    except JavaError as error:
        raise InputError(
            f"--tokenizer ptb needs Java, but {error}. Install Java, or use --tokenizer words."
        ) from error


def tokenize_ptb(captions: Sequence[str]) -> list[Sentence]:
    # Numbering the lines lets us check their alignment, and keeps a caption's first word from
    # changing how the previous one's last is split. `split()` removes all of Java's line breaks.
    lines = [f"{number} ; {' '.join(text.split())}\n" for number, text in enumerate(captions)]
    command = java_command(
        "-cp",
        jar(f"tokenizer/{STANFORD_CORENLP_3_4_1_JAR}"),
        "edu.stanford.nlp.process.PTBTokenizer",
        "-preserveLines",
        "-lowerCase",
    )
    limit = _START_UP_SECONDS + len(lines) / _CAPTIONS_PER_SECOND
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
    decoded = ([token.decode(errors="replace") for token in row[1:]] for row in rows)
    return [[token for token in row if token and token not in PUNCTUATIONS] for row in decoded]

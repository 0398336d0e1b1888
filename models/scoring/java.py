"""Finding Java and the jars that pycocoevalcap ships.

pycocoevalcap's own wrappers are not used: they can hang, and can shift captions between images.
"""

import shutil
from pathlib import Path

import pycocoevalcap

from data.errors import CaptuneError

# METEOR fails under a locale that writes decimal commas.
_FIXED_LOCALE = ("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")


class JavaError(CaptuneError):
    """Java is missing, or did not do what was asked of it."""


def java_command(*arguments: str) -> list[str]:
    java = shutil.which("java")
    if java is None:
        raise JavaError("there is no `java` on the PATH")
    return [java, *_FIXED_LOCALE, *arguments]


def jar(relative_path: str) -> str:
    return str(Path(next(iter(pycocoevalcap.__path__))) / relative_path)


def first_complaint(output: bytes) -> str:
    """The line of Java's output that says what went wrong."""
    lines = [line.strip() for line in output.decode(errors="replace").splitlines()]
    telling = [line for line in lines if line and not line.startswith("Picked up ")]
    return telling[0][:200] if telling else "it gave no reason"

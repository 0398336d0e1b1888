"""A space written in Python, as the plain values that a file would hold.

A class or a function becomes its `module:name`, under which each worker imports it.
"""

import importlib.util
import inspect
import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from data.errors import InputError

_MAIN_GUARD = re.compile(rb"^if\b.*\b__name__\b.*__main__", re.MULTILINE)


def plain(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic():
            return plain(value.tolist())
        case str() if value.startswith("__main__:"):
            return _in_the_script(value.partition(":")[2])
        case None | str() | int() | float():
            return value
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return {plain(key): plain(entry) for key, entry in value.items()}
        case list() | tuple() | range():
            return list(map(plain, value))
        case _ if inspect.isclass(value) or inspect.isfunction(value):
            return _importable_name(value)
    raise InputError(
        f"A space cannot hold {value!r:.80}. Give numbers, text, paths, lists and dicts, or a "
        "class or a function of your own."
    )


def as_override(key: object, value: Any) -> str:
    """What `--set` takes. JSON is YAML too."""
    return f"{key}={json.dumps(plain(value), ensure_ascii=False)}"


def _importable_name(thing: Any) -> str:
    module, name = thing.__module__, thing.__qualname__
    if not name.isidentifier():
        raise InputError(
            f"{name} has no name under which the trials' processes could import it. "
            "Define it with `class` or `def`, at the top level of a module."
        )
    return _in_the_script(name) if module == "__main__" else f"{module}:{name}"


def _in_the_script(name: str) -> str:
    """Other processes import the running script as a module, which must not start it again."""
    main = sys.modules["__main__"]
    script = Path(getattr(main, "__file__", None) or "")
    module = main.__spec__.name if getattr(main, "__spec__", None) else script.stem  # type: ignore[union-attr]
    if not _imports(module, script) or not hasattr(main, name):
        raise InputError(
            f"{name} is defined in a notebook, or elsewhere that the trials' processes cannot "
            "import it from. Put it and its imports in a file (in a notebook, begin its cell with "
            f'`%%writefile mine.py`), and name it as "mine:{name}".'
        )
    if not _MAIN_GUARD.search(script.read_bytes()):
        raise InputError(
            f"The trials' processes import {script.name} for {name}, which would run the whole "
            'script again. Put what it does under `if __name__ == "__main__":`.'
        )
    return f"{module}:{name}"


def _imports(module: str, file: Path) -> bool:
    with suppress(ImportError, ValueError, OSError):
        spec = importlib.util.find_spec(module)
        return bool(spec and spec.origin and file.samefile(spec.origin))
    return False

"""A model or a run may come from anyone, so no module inside one is imported unless trusted."""

import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from data.errors import InputError
from data.outputs import holder_of

_OWN_PACKAGES = ("data", "models", "search")


def import_named(name: str, *, trust_code: bool = False) -> object:
    """What `your.module:name` stands for."""
    module, _, attribute = name.partition(":")
    if not trust_code and module not in sys.modules:
        refuse_foreign_code(module)
    try:
        return attrgetter(attribute)(importlib.import_module(module))
    except Exception as error:  # The user's module can raise anything while it loads.
        raise InputError(
            f"'{name}' cannot be loaded ({type(error).__name__}: {error}). {_remedy(module)}"
        ) from error


def _remedy(module: str) -> str:
    if (package := module.partition(".")[0]) in _OWN_PACKAGES:
        return f"captune has a package called '{package}' too, so rename yours."
    if module.endswith(".py") or "/" in module:
        return f"Name the module as Python imports it, such as {Path(module).stem}, not its file."
    if module in sys.modules:
        return "Check the name after the colon."
    return (
        "Put the module in the current folder or on PYTHONPATH, outside any run or model, and "
        "check that it imports. `run` and `train` also look beside the space."
    )


def refuse_foreign_code(module: str, handed_over: Sequence[Path] = ()) -> None:
    """Nothing is imported to find out. `handed_over` are folders that may lack the usual marks."""
    top, *inner = module.split(".")
    if "__main__" in inner:
        raise InputError(f"{module} is a program, and no module to import. Check the name.")
    # If it cannot be found, it may be meant to come from those folders.
    beside = (folder / name for folder in handed_over for name in (top, f"{top}.py"))
    places = list(_places(module)) or [path for path in beside if top and os.path.lexists(path)]
    for place in (place for place in places if not _is_installed(place)):
        around = (folder for folder in handed_over if place.resolve().is_relative_to(folder))
        if holder := holder_of(place) or next(around, None):
            raise InputError(
                f"The module {module} lies inside {holder}, and importing it would run whatever "
                "it holds. If you trust it, copy it into a folder of your own. To caption, you "
                "can also pass --trust-code (trust_code=True in Python)."
            )


def _is_installed(place: Path) -> bool:
    libraries = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    return any(place.resolve().is_relative_to(folder.resolve()) for folder in libraries)


def _places(module: str) -> Iterator[Path]:
    """Each folder or file that importing the module would go through."""
    top, *inner = module.split(".")
    spec = None
    with suppress(ImportError, ValueError):  # The import itself then explains the name.
        spec = importlib.util.find_spec(top)
    if spec and spec.has_location and spec.origin:
        yield Path(spec.origin)
    for folder in (spec and spec.submodule_search_locations) or []:
        yield from (Path(folder, *inner[:depth]) for depth in range(len(inner) + 1))
        yield from [Path(folder, *inner[:-1], f"{inner[-1]}.py")] if inner else []

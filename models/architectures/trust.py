"""A model or a run may come from anyone, so no module inside one is imported unless trusted."""

import importlib.util
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from data.errors import InputError
from data.outputs import holder_of


def refuse_foreign_code(module: str, also_inside: Path | None = None) -> None:
    """Nothing is imported to find out. `also_inside` is a folder that lacks the usual marks."""
    if "__main__" in module.split(".")[1:]:
        raise InputError(f"{module} is a program, and no module of architectures. Check the name.")
    for place in _places(module):
        is_given = also_inside and place.resolve().is_relative_to(also_inside)
        if holder := holder_of(place) or (also_inside if is_given else None):
            raise untrusted(module, holder)


def untrusted(module: str, holder: Path) -> InputError:
    return InputError(
        f"The module {module} lies inside {holder}, and importing it would run whatever it holds. "
        "If you trust it, give `captune caption` --trust-code (trust_code=True in Python), "
        "or copy it into a folder of your own."
    )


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

"""The code that travels with a run: captune, and the user's own architectures."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import search
from search.space import Space

_OWN = ("captune.py", "data", "models", "search")
# A package may keep data sets or checkpoints beside its code.
_CODE_SUFFIXES = (".py", ".jinja", ".css", ".js")


def write_bundle(space: Space, folder: Path) -> Path:
    root = Path(search.__file__).parent.parent
    folder.mkdir(parents=True)
    for source in {*(root / name for name in _OWN), *_users_modules(space)}:
        files = source.rglob("*") if source.is_dir() else [source]
        for file in (file for file in files if file.suffix in _CODE_SUFFIXES and file.is_file()):
            (copy := folder / file.relative_to(source.parent)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(file, copy)
    return folder


def _users_modules(space: Space) -> Iterator[Path]:
    """Each own architecture's module or package, and those that it imported from beside it."""
    architectures = map(str, space.parameters.landmarks("architecture"))
    named = {name.partition(":")[0].partition(".")[0] for name in architectures if ":" in name}
    if not named:
        return
    search_path = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    homes = {folder.resolve() for folder in (*space.import_folders, *search_path)}
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "sitecustomize") or name in _OWN:
            continue
        spec = vars(module).get("__spec__") if module else None
        places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
        for place in map(Path, places):
            if place.is_absolute() and (name in named or place.parent.resolve() in homes):
                yield place

"""Finding the files of a user's own architectures, once they have been imported."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from data.files import digest_of

CAPTUNES_MODULES = ("captune.py", "data", "models", "search")
# A package may keep data sets or checkpoints beside its code.
_CODE_SUFFIXES = (".py", ".jinja", ".css", ".js")


def users_files(architectures: Iterable[str], import_folders: list[Path]) -> dict[Path, Path]:
    named = {top_module(name) for name in architectures if ":" in name}
    return code_files(_users_modules(named, import_folders)) if named else {}


def code_hashes(architectures: Iterable[str], import_folders: list[Path]) -> dict[str, str]:
    files = sorted(users_files(architectures, import_folders).items())
    return {str(name): digest_of(file) for name, file in files if file.suffix == ".py"}


def edited_files(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A file that has gone counts too, as long as its module or package is still in use."""
    in_use = set(map(module_of, now))
    return [file for file in before if module_of(file) in in_use and now.get(file) != before[file]]


def module_of(file: str) -> str:
    return file.partition("/")[0].removesuffix(".py")


def top_module(architecture: str) -> str:
    return architecture.partition(":")[0].partition(".")[0]


def code_files(modules: Iterable[Path]) -> dict[Path, Path]:
    """The files of modules and packages, by their paths from the folder that is imported from."""
    return {
        file.relative_to(module.parent): file
        for module in modules
        for file in (module.rglob("*") if module.is_dir() else [module])
        if file.suffix in _CODE_SUFFIXES and file.is_file()
    }


def _users_modules(named: set[str], import_folders: list[Path]) -> Iterator[Path]:
    """The named modules or packages, and those that they imported from beside them."""
    search_path = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    homes = {folder.resolve() for folder in (*import_folders, *search_path)}
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "sitecustomize", "captune", *CAPTUNES_MODULES):
            continue
        spec = vars(module).get("__spec__") if module else None
        places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
        for place in map(Path, places):
            if place.is_absolute() and (name in named or place.parent.resolve() in homes):
                yield place

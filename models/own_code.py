"""Finding the files of a user's own architectures and metric, once they have been imported."""

import importlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from data.files import digest_of

CAPTUNES_MODULES = ("captune", "data", "models", "search")
# A package may keep data sets or checkpoints beside its code.
_CODE_SUFFIXES = (".py", ".jinja", ".css", ".js")


def users_files(names: Iterable[str], import_folders: list[Path]) -> dict[Path, Path]:
    named = {top_module(name) for name in names if ":" in name}
    return code_files(_users_modules(named, import_folders)) if named else {}


def code_hashes(names: Iterable[str], import_folders: list[Path]) -> dict[str, str]:
    files = sorted(users_files(names, import_folders).items())
    return {str(name): digest_of(file) for name, file in files if file.suffix == ".py"}


@contextmanager
def imported_anew(name: str, trained_with: Mapping[str, str]) -> Iterator[None]:
    """A notebook may hold a module as it was before an edit, while trainings read the disk."""
    files, path = code_hashes([name], [Path.cwd()]), list(sys.path)
    own = {module_of(file) for file, digest in files.items() if trained_with.get(file) == digest}
    homes = list(map(str, homes_of([name])))
    held = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in own}
    try:
        if (module := name.partition(":")[0]) in held:
            sys.path += homes
            with suppress(Exception):  # Whoever asks for the class then reports it.
                importlib.import_module(module)
            sys.path[:] = path
        yield
    finally:
        sys.modules.update(held)


def homes_of(names: Iterable[str]) -> Iterator[Path]:
    """The folders from which the named modules were imported, unless they are installed."""
    standard = Path(sysconfig.get_path("stdlib"))
    for module in (sys.modules.get(top_module(name)) for name in names if ":" in name):
        for folder in (place.parent for place in _places(module)):
            if folder != standard and not folder.name.endswith("-packages"):
                yield folder


def edited_files(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A file that has gone counts too, as long as its module or package is still in use."""
    in_use = set(map(module_of, now))
    return [file for file in before if module_of(file) in in_use and now.get(file) != before[file]]


def module_of(file: str) -> str:
    return file.partition("/")[0].removesuffix(".py")


def top_module(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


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
        if "." in name or name in ("__main__", "sitecustomize", *CAPTUNES_MODULES):
            continue
        for place in _places(module):
            if name in named or place.parent.resolve() in homes:
                yield place


def _places(module: ModuleType | None) -> Iterator[Path]:
    """A module's file, or a package's folders."""
    spec = vars(module).get("__spec__") if module else None
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    return filter(Path.is_absolute, map(Path, places))

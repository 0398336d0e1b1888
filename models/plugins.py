"""Custom architectures and metrics: importing them safely, and finding and hashing their files.

A model or a run may come from anyone, so no module inside one is imported unless it is trusted.
"""

import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from data.errors import InputError
from data.io.files import digest_of, holder_of

_INNER_PACKAGES = ("data", "models", "search")
CAPTUNES_MODULES = ("captune", *_INNER_PACKAGES)
# A package may keep data sets or checkpoints beside its code.
_CODE_SUFFIXES = (".py", ".jinja", ".css", ".js")


def is_custom(name: str) -> bool:
    """Whether an architecture's or a metric's name has the form `module:attribute`."""
    return ":" in name


def import_named(name: str, *, trust_code: bool = False) -> object:
    """Import the class or function that `your.module:name` stands for."""
    module, _, attribute = name.partition(":")
    if not trust_code and module not in sys.modules:
        refuse_foreign_code(module)
    try:
        return attrgetter(attribute)(importlib.import_module(module))
    except Exception as error:  # The user's module can raise anything while it loads.
        raise InputError(
            f"'{name}' cannot be loaded ({type(error).__name__}: {error}). {_remedy(module)}"
        ) from error


def refuse_foreign_code(module: str, handed_over: Sequence[Path] = ()) -> None:
    """Refuse a module that lies inside a run or a model. Nothing is imported to find out.

    `handed_over` are folders that count as such even if they lack the files that mark one.
    """
    top, *inner = module.split(".")
    if "__main__" in inner:
        raise InputError(f"{module} is a program, and no module to import. Check the name.")
    # If it cannot be found, it may be meant to come from those folders.
    beside = (folder / name for folder in handed_over for name in (top, f"{top}.py"))
    places = list(_import_chain(module)) or [p for p in beside if top and os.path.lexists(p)]
    for place in (place for place in places if not _is_installed(place)):
        around = (folder for folder in handed_over if place.resolve().is_relative_to(folder))
        if holder := holder_of(place) or next(around, None):
            raise InputError(
                f"The module {module} lies inside {holder}, and importing it would run whatever "
                "it holds. If you trust it, copy it into a folder of your own. To caption, you "
                "can also pass --trust-code (trust_code=True in Python)."
            )


def custom_code_files(names: Iterable[str], import_folders: list[Path]) -> dict[Path, Path]:
    """`code_files` of the custom names among `names`, which must have been imported."""
    named = {top_module(name) for name in names if is_custom(name)}
    return code_files(_custom_modules(named, import_folders)) if named else {}


def code_files(modules: Iterable[Path]) -> dict[Path, Path]:
    """The files of modules and packages, by their paths from the folder that is imported from."""
    return {
        file.relative_to(module.parent): file
        for module in modules
        for file in (module.rglob("*") if module.is_dir() else [module])
        if file.suffix in _CODE_SUFFIXES and file.is_file()
    }


def code_hashes(names: Iterable[str], import_folders: list[Path]) -> dict[str, str]:
    """The SHA-256 of each Python file among the `custom_code_files`."""
    files = sorted(custom_code_files(names, import_folders).items())
    return {str(name): digest_of(file) for name, file in files if file.suffix == ".py"}


def edited_files(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The files whose hashes differ between two results of `code_hashes`.

    A file that has gone counts too, as long as its module or package is still in use. Hidden ones,
    such as Jupyter's backups, do not count, since no import reaches them.
    """
    in_use = set(map(module_of, now))
    files = (file for file in before if module_of(file) in in_use and "/." not in file)
    return [file for file in files if now.get(file) != before[file]]


@contextmanager
def imported_anew(
    name: str, trained_with: Mapping[str, str], load: Callable[[str], object]
) -> Iterator[None]:
    """Within the block, use a fresh import of a custom architecture's modules, made by `load`.

    A notebook may hold a module as it was before an edit, while trainings read the disk. Only
    modules whose files match `trained_with` are imported anew, and the old ones come back after.
    """
    files, path = code_hashes([name], [Path.cwd()]), list(sys.path)
    same = {module_of(file) for file, digest in files.items() if trained_with.get(file) == digest}
    homes = list(map(str, homes_of([name])))
    held = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in same}
    try:
        if name.partition(":")[0] in held:
            sys.path += homes
            with suppress(Exception):  # Whoever asks for the class then reports it.
                load(name)
            sys.path[:] = path
        yield
    finally:
        sys.modules.update(held)


def homes_of(names: Iterable[str]) -> Iterator[Path]:
    """The folders from which the named modules were imported, unless they are installed."""
    standard = Path(sysconfig.get_path("stdlib"))
    for module in (sys.modules.get(top_module(name)) for name in names if is_custom(name)):
        for folder in (place.parent for place in _module_places(module)):
            if folder != standard and not folder.name.endswith("-packages"):
                yield folder


def module_of(file: str) -> str:
    """The top-level module or package of a file that `code_files` lists."""
    return file.partition("/")[0].removesuffix(".py")


def top_module(name: str) -> str:
    """`your`, for `your.module:name`."""
    return name.partition(":")[0].partition(".")[0]


def _custom_modules(named: set[str], import_folders: list[Path]) -> Iterator[Path]:
    """The named modules or packages, and those that they imported from beside them."""
    search_path = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    homes = {folder.resolve() for folder in (*import_folders, *search_path)}
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "sitecustomize", *CAPTUNES_MODULES):
            continue
        for place in _module_places(module):
            if name in named or place.parent.resolve() in homes:
                yield place


def _module_places(module: ModuleType | None) -> Iterator[Path]:
    """A module's file, or a package's folders."""
    spec = vars(module).get("__spec__") if module else None
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    return filter(Path.is_absolute, map(Path, places))


def _remedy(module: str) -> str:
    """Advice for a name that could not be loaded from `module`."""
    if (package := module.partition(".")[0]) in _INNER_PACKAGES:
        return f"captune has a package called '{package}' too, so rename yours."
    if module.endswith(".py") or "/" in module:
        return f"Name the module as Python imports it, such as {Path(module).stem}, not its file."
    if module in sys.modules:
        return "Check the name after the colon."
    return (
        "Put the module in the current folder or on PYTHONPATH, outside any run or model, and "
        "check that it imports. `run` and `train` also look beside the space."
    )


def _is_installed(place: Path) -> bool:
    libraries = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    return any(place.resolve().is_relative_to(folder.resolve()) for folder in libraries)


def _import_chain(module: str) -> Iterator[Path]:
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

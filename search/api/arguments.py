"""The types of the API's arguments, and how each is checked and converted.

The command line checks its flags against the same types, so this module must load neither torch nor
Ray.
"""

import functools
import importlib.util
import inspect
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

import numpy as np
from pydantic import AfterValidator, Field, PlainValidator, ValidationError, validate_call

from data.errors import InputError
from data.io.addresses import is_s3, require_local, s3_address
from search.clock import seconds_in

Function = TypeVar("Function", bound=Callable[..., Any])
StrPath = str | os.PathLike[str]

_MAIN_GUARD = re.compile(rb"^if\b.*\b__name__\b.*__main__", re.MULTILINE)


def checked(function: Function) -> Function:
    """Wrap `function` so that its arguments are checked and converted as its annotations say.

    A bad value raises `InputError`. A missing or unknown argument raises Python's usual TypeError.
    """

    # pydantic calls this stand-in, so errors from the body of `function` never pass through it.
    @validate_call(config={"defer_build": True})
    @functools.wraps(function)
    def validated(*several: Any, **keywords: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return several, keywords

    parameters = (signature := inspect.signature(function)).parameters.values()
    starred = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "")

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        several = given.pop(starred, ())
        try:
            several, keywords = validated(*several, **given)
        except ValidationError as error:
            at = error.errors()[0]["loc"][0]
            name, value = (starred, several[at]) if isinstance(at, int) else (at, given[at])
            raise InputError(f"{name} {why_invalid(value, error)}.") from None
        return function(*several, **keywords)

    return cast(Function, call)


def why_invalid(value: object, error: ValidationError) -> str:
    """The words that follow a keyword's or a flag's name, when `value` is refused for it."""
    return f"cannot be {value!r:.80}: {error.errors()[0]['msg'].removeprefix('Value error, ')}"


def optional_path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)


def path_of(given: Any) -> str:
    if not isinstance(given, str | os.PathLike):
        raise ValueError("a path is needed")
    path: str = os.path.expanduser(given)  # noqa: PTH111 (a Path would lose the ./ of ./demo)
    require_local(path)
    return path


def place_of(given: Any) -> str:
    """A path, or an address in S3."""
    is_address = isinstance(given, str | os.PathLike) and is_s3(given)
    return s3_address(given) if is_address else path_of(given)


def places_of(given: Any) -> list[str]:
    return list(map(place_of, _one_or_several(given)))


def _one_or_several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def stores_of(given: Any) -> str | dict[str, str]:
    if isinstance(given, Mapping):
        return {str(label): place_of(store) for label, store in given.items()}
    return place_of(given)


def _space(given: Any) -> Any:
    return _plain(given) if isinstance(given, Mapping) else path_of(given)


def overrides_of(given: Any) -> list[str]:
    """The `set` keyword as a list of "key.path=value" texts, which is what `--set` gives."""
    if isinstance(given, Mapping):
        # JSON is valid YAML, in which `--set` reads a value.
        return [f"{k}={json.dumps(_plain(v), ensure_ascii=False)}" for k, v in given.items()]
    texts = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError('give {"key.path": value}, or a list of "key.path=value"')
    return texts


def services_of(given: Any) -> list[str]:
    names = _one_or_several(given)
    if not all(name in get_args(Service) for name in names):
        raise ValueError('give "mlflow", "wandb" or a list of both')
    return list(dict.fromkeys(names))


def seconds_of(given: Any) -> float:
    if isinstance(given, str):
        return seconds_in(given)
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise ValueError('give a time such as "30m", or a number of seconds above 0')
    return seconds


def _gpu_share(share: float) -> float:
    if not (share == 0 or 0.01 <= share <= 1):
        raise ValueError("give 0 or a share from 0.01 to 1; a trial trains on one GPU at most")
    return share


# A type checker sees the first part of each of these, and pydantic applies the second.
File = Annotated[StrPath, PlainValidator(path_of)]
Place = Annotated[StrPath, PlainValidator(place_of)]
Places = Annotated[StrPath | Sequence[StrPath], PlainValidator(places_of)]
DataGiven = Annotated[StrPath | Mapping[str, StrPath], PlainValidator(stores_of)]
SpaceGiven = Annotated[StrPath | Mapping[str, Any], PlainValidator(_space)]
Overrides = Annotated[Mapping[str, Any] | Sequence[str], PlainValidator(overrides_of)]
Duration = Annotated[str | float | timedelta, PlainValidator(seconds_of)]
Service = Literal["mlflow", "wandb"]
Services = Annotated[Service | Sequence[Service], PlainValidator(services_of)]
GpuShare = Annotated[float, AfterValidator(_gpu_share)]
Count = Annotated[int, Field(ge=1, lt=2**32)]
ImageCount = Annotated[int, Field(ge=3, lt=2**32)]
WholeNumber = Annotated[int, Field(ge=0, lt=2**32)]
Seed = WholeNumber
Tokenizer = Literal["words", "ptb"]
KeyedBy = Literal["ids", "names"]
ExportFormat = Literal["onnx", "peft"]


def _plain(value: Any) -> Any:
    """Convert a space that is written in Python to the values that a YAML file would hold.

    A class or a function becomes its `module:name`, under which each worker imports it.
    """
    match value:
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case str() if value.startswith("__main__:"):
            return _name_in_script(value.partition(":")[2])
        case None | str() | int() | float():
            return value
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return {_plain(key): _plain(entry) for key, entry in value.items()}
        case list() | tuple() | range():
            return list(map(_plain, value))
        case _ if inspect.isclass(value) or inspect.isfunction(value):
            return _importable_name(value)
    raise InputError(
        f"A space cannot hold {value!r:.80}. Give numbers, text, paths, lists and dicts, or a "
        'class or a function of your own. Write a range as {"low": 1e-4, "high": 1e-2, '
        '"log": True}, and choices as a list.'
    )


def _importable_name(definition: Any) -> str:
    module, name = definition.__module__, definition.__qualname__
    if not name.isidentifier():
        raise InputError(
            f"{name} has no name under which the trials' processes could import it. "
            "Define it with `class` or `def`, at the top level of a module."
        )
    return _name_in_script(name) if module == "__main__" else f"{module}:{name}"


def _name_in_script(name: str) -> str:
    """The `module:name` of a class or function that the running script defines.

    Workers import the script as a module, so it must be a file, and have a `__main__` guard.
    """
    main = sys.modules["__main__"]
    script = Path(getattr(main, "__file__", None) or "")
    module = main.__spec__.name if getattr(main, "__spec__", None) else script.stem  # type: ignore[union-attr]
    if not _resolves_to(module, script) or not hasattr(main, name):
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


def _resolves_to(module: str, file: Path) -> bool:
    """Whether importing `module` would load `file`."""
    with suppress(ImportError, ValueError, OSError):
        spec = importlib.util.find_spec(module)
        return bool(spec and spec.origin and file.samefile(spec.origin))
    return False

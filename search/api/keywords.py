"""The types of the functions' arguments, each with the check that argparse makes of its flag."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_type_hints

from pydantic import AfterValidator, Field, PlainValidator, TypeAdapter, ValidationError

from data.errors import InputError
from search.api.clock import seconds_in
from search.api.plain_values import as_override, plain

Function = TypeVar("Function", bound=Callable[..., Any])
StrPath = str | os.PathLike[str]


def path_of(given: Any) -> str:
    if not isinstance(given, str | os.PathLike):
        raise ValueError("a path is needed")
    return os.path.expanduser(given)  # noqa: PTH111 (a Path would lose the ./ of ./demo)


def paths_of(given: Any) -> list[str]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(map(path_of, given if is_several else [given]))


def stores_of(given: Any) -> str | dict[str, str]:
    if isinstance(given, Mapping):
        return {str(label): path_of(store) for label, store in given.items()}
    return path_of(given)


def _space(given: Any) -> Any:
    return plain(given) if isinstance(given, Mapping) else path_of(given)


def overrides_of(given: Any) -> list[str]:
    if isinstance(given, Mapping):
        return [as_override(key, value) for key, value in given.items()]
    texts = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError('give {"key.path": value}, or a list of "key.path=value"')
    return texts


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


File = Annotated[StrPath, PlainValidator(path_of)]
Files = Annotated[StrPath | Sequence[StrPath], PlainValidator(paths_of)]
DataGiven = Annotated[StrPath | Mapping[str, StrPath], PlainValidator(stores_of)]
SpaceGiven = Annotated[StrPath | Mapping[str, Any], PlainValidator(_space)]
Overrides = Annotated[Mapping[str, Any] | Sequence[str], PlainValidator(overrides_of)]
Duration = Annotated[str | float | timedelta, PlainValidator(seconds_of)]
GpuShare = Annotated[float, AfterValidator(_gpu_share)]
Count = Annotated[int, Field(ge=1, lt=2**32)]
Tokenizer = Literal["words", "ptb"]
ImageCount = Annotated[int, Field(ge=3, lt=2**32)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


def checked(function: Function) -> Function:
    """`function`, with its arguments checked and made plain, as its annotations say."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        kinds = get_type_hints(function, include_extras=True)
        return function(**{name: _read(name, value, kinds[name]) for name, value in given.items()})

    return cast(Function, call)


def _read(name: str, value: object, kind: Any) -> object:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"{name} cannot be {value!r:.80}: {problem}.") from None


def optional_path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)

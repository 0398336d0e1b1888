"""Single values as people type them, checked against the field that they are for."""

from collections.abc import Collection
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from data.errors import InputError, suggest
from models.architectures import find_architecture
from models.settings import Value
from search.space.document import BadValueError, Key

Section = TypeVar("Section", bound=BaseModel)


def read_value(owner: type[BaseModel], field: str, raw: Any, key: Key) -> Value:
    """`raw` in the type of `owner`'s `field`: '5e-4' becomes a float, and 'Adam' 'adam'."""
    if isinstance(raw, dict | list):
        raise BadValueError(key, "expected a single value here.")
    if raw is None or isinstance(raw, str):
        raw = "none" if raw is None else raw.strip()
        raw = raw if ":" in raw or _is_number(raw) else raw.lower().replace("-", "_")
    try:
        value: Value = _adapter(owner, field).validate_python(raw)
    except ValidationError as error:
        raise BadValueError(key, _explain(owner, field, raw, error)) from error
    if field == "architecture":
        try:
            find_architecture(str(value))
        except InputError as error:
            raise BadValueError(key, str(error)) from error
    return value


def read_mapping(raw: Any, known: Collection[str], key: Key) -> dict[str, Any]:
    """A mapping with none but the `known` keys. One left empty counts as such."""
    if not isinstance(raw := {} if raw is None else raw, dict):
        raise BadValueError(key, f"expected `key: value` pairs, from: {', '.join(known)}.")
    for name in raw:
        if name not in known:
            raise BadValueError((*key, name), f"unknown key. {suggest(name, known)}")
    return raw


def read_section(owner: type[Section], raw: Any, key: Key) -> Section:
    given = read_mapping(raw, owner.model_fields, key)
    return owner(**{name: read_value(owner, name, given[name], (*key, name)) for name in given})


def means_none(raw: Any) -> bool:
    return raw is None or str(raw).lower() in ("none", "false", "off", "no")


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


@cache
def _adapter(owner: type[BaseModel], field: str) -> TypeAdapter[Any]:
    info = owner.model_fields[field]
    constrained: Any = Annotated[info.annotation, *info.metadata, None]
    return TypeAdapter(constrained)


def _explain(owner: type[BaseModel], field: str, raw: Value, error: ValidationError) -> str:
    annotation = owner.model_fields[field].annotation
    if get_origin(annotation) is Literal:
        return f"{raw!r} is not a known value. {suggest(raw, get_args(annotation))}"
    rules = [problem["msg"].removeprefix("Input should be ") for problem in error.errors()]
    rule = " or ".join(rule.partition(",")[0] for rule in rules)
    hint = " Write decimals with a point, and choices as [a, b]." if "," in str(raw) else ""
    return f"{raw!r} is not allowed: it must be {rule}.{hint}"

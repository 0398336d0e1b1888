"""Checking keys and single values as people type them, and saying what they probably meant."""

import difflib
import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from data.errors import suggest
from models.architectures import BUILT_IN, parameters_of
from models.settings import Decoding, Parameters, Value
from search.record.distributions import Bounds
from search.space.document import BadValueError, Key
from search.space.sections import AUTO, Asha, Finalists, ModelLimits, Plan

# Other libraries' names for our keys, where the spelling gives no hint.
_ALIASES = {
    "lr": "learning_rate",
    "epochs": "max_epochs",
    "num_epochs": "max_epochs",
    "num_layers": "layers",
    "num_samples": "trials",
    "n_trials": "trials",
    "metric": "objective",
    "max_new_tokens": "max_length",
    "grace_period": "min_epochs",
}
_TYPO_SIMILARITY = 0.8
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)

FORMS = (
    "Write a range as {low: 1e-4, high: 1e-2, log: true} or {low: 1, high: 9, step: 2}, with both "
    "ends included, and choices as [a, b]."
)

Section = TypeVar("Section", bound=BaseModel)


def read_value(owner: type[BaseModel], field: str, raw: Any, key: Key) -> Value:
    """`raw` in the type of `owner`'s `field`: '5e-4' becomes a float, and 'Adam' 'adam'."""
    if isinstance(raw, dict | list):
        raise BadValueError(key, "expected a single value here.")
    if raw is None or isinstance(raw, str):
        raw = _as_declared("none" if raw is None else raw.strip(), owner, field)
    try:
        value: Value = _adapter(owner, field).validate_python(raw)
    except ValidationError as error:
        raise BadValueError(key, _explain(owner, field, raw, error)) from error
    return value


def read_mapping(raw: Any, known: Collection[str], key: Key) -> dict[str, Any]:
    """Check that `raw` is a mapping with only `known` keys. An empty section counts as one."""
    if not isinstance(raw := {} if raw is None else raw, dict):
        raise BadValueError(key, f"expected `key: value` pairs, from: {', '.join(known)}.")
    for name in raw:
        if name not in known:
            raise BadValueError((*key, name), unknown_key(name, known))
    return raw


def read_section(owner: type[Section], raw: Any, key: Key, defaults: dict[str, Any]) -> Section:
    """A section of single values, with `defaults` for those that it leaves out."""
    given = read_mapping(raw, owner.model_fields, key)
    given = {name: defaults[name] for name in owner.model_fields} | given
    return owner(**{name: read_value(owner, name, given[name], (*key, name)) for name in given})


def bounds_of(owners: Iterable[type[BaseModel]], field: str) -> list[Bounds]:
    """The bounds that each of the `owners` sets on its `field`, if it has one."""
    schemas = (_adapter(o, field).json_schema() for o in owners if field in o.model_fields)
    return [bounds for bounds in dict.fromkeys(map(Bounds.of, schemas)) if bounds]


def means_none(raw: Any) -> bool:
    return raw is None or str(raw).lower() in ("none", "false", "off", "no")


def means_auto(raw: Any) -> bool:
    return isinstance(raw, str) and raw.strip().lower() == AUTO


def unknown_key(typed: str, known: Collection[str]) -> str:
    """The message for a key that is not among those `known` where it stands."""
    elsewhere = {name: key for name, key in _every_key().items() if name not in known}
    meant = _meant(re.sub(r"[\s-]", "_", typed.lower()), known, elsewhere)
    if meant in elsewhere:
        place = elsewhere[meant] if "." in elsewhere[meant] else f"{meant}, at the top level"
        return f"unknown key. Did you mean {place}?"
    return f"unknown key. {suggest(meant or typed, known)}"


def _meant(typed: str, known: Collection[str], elsewhere: Collection[str]) -> str | None:
    """The key that `typed` is an alias of, a misspelling of, or shares a telling word with."""
    every = [*known, *elsewhere]
    if (alias := _ALIASES.get(typed, typed)) in every:
        return alias
    for names in (known, elsewhere):
        if close := difflib.get_close_matches(typed, names, n=1, cutoff=_TYPO_SIMILARITY):
            return close[0]
    # A word that only one key has says more than shared letters: beam_size is no batch_size.
    owners = ([name for name in every if word in _words(name)] for word in _words(typed))
    return next((names[0] for names in owners if len(names) == 1), None)


def _words(name: str) -> list[str]:
    return [word.removesuffix("s") for word in name.split("_") if word]


def _every_key() -> dict[str, str]:
    """The full path of each built-in key, by its name."""
    sections: dict[str, Iterable[str]] = {
        "parameters.": [name for each in BUILT_IN for name in parameters_of(each).model_fields],
        "decoding.": Decoding.model_fields,
        "asha.": Asha.model_fields,
        "finalists.": Finalists.model_fields,
        "limits.": ModelLimits.model_fields,
        "": Plan.model_fields,
    }
    return {name: section + name for section, names in sections.items() for name in names}


def _as_declared(text: str, owner: type[BaseModel], field: str) -> Value:
    """The field's own spelling of a word. Any other text stays as it was typed."""

    def plain(word: object) -> str:
        return str(word).lower().replace("-", "_")

    words = _literals(owner.model_fields[field].annotation)
    return text if text in words else next((w for w in words if plain(w) == plain(text)), text)


def _literals(annotation: Any) -> list[Value]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for part in get_args(annotation) for word in _literals(part)]


@cache
def _adapter(owner: type[BaseModel], field: str) -> TypeAdapter[Any]:
    """A validator for one field alone, with its constraints."""
    info = owner.model_fields[field]
    constrained: Any = Annotated[info.annotation, *info.metadata, None]
    return TypeAdapter(constrained)


def _explain(owner: type[BaseModel], field: str, raw: Value, error: ValidationError) -> str:
    annotation = owner.model_fields[field].annotation
    if get_origin(annotation) is Literal:
        return f"{raw!r} is not a known value. {suggest(raw, list(map(str, get_args(annotation))))}"
    rules = [problem["msg"].removeprefix("Input should be ") for problem in error.errors()]
    rule = " or ".join(rule.partition(",")[0] for rule in rules)
    return f"{raw!r} is not allowed: it must be {rule}.{_hint(owner, str(raw))}"


def _hint(owner: type[BaseModel], typed: str) -> str:
    """How to write what several numbers in one text may have meant. Only parameters have ranges."""
    is_several = "(" in typed or len(_NUMBER.findall(typed)) > 1
    if issubclass(owner, Parameters) and is_several and not re.fullmatch(r"\d+,\d+", typed):
        return f" {FORMS}"
    return " Write decimals with a point, and choices as [a, b]." if "," in typed else ""

"""The parameters that a space has: the trainer's, and those that its architectures declare."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from pydantic.fields import FieldInfo

from data.errors import InputError, first_few, suggest
from models.architectures import BUILT_IN, find_architecture, parameters_of
from models.plugins import is_custom
from models.settings import Follows, Needs, Parameters, Value
from search.record.exports import FIXED_COLUMNS
from search.record.migrate import in_column_order
from search.record.state import PRETRAINED
from search.space.document import BadValueError, Key
from search.space.foreign import in_our_form
from search.space.values import read_mapping, read_value, unknown_key

_Mark = TypeVar("_Mark")
_NOT_VALUES = ("by", "when", "low", "high", "log", "step")


@dataclass(frozen=True)
class Fields:
    """The declarations of a space's parameters, against which typed values are checked."""

    by_architecture: dict[str, type[Parameters]]
    focus: frozenset[Value] = frozenset()
    """The architectures for which the entry being read holds, if it does not hold for all."""
    left_out: frozenset[str] = frozenset()
    """The trainer's parameters that are newer than the run being continued."""
    labels: tuple[str, ...] = ()
    """The values of `features`. With none, there is no such parameter."""

    @classmethod
    def named_in(cls, parameters: Any, default_architecture: str) -> "Fields":
        """The fields of the architectures in a space's `parameters` section, as it was typed."""
        given = parameters if isinstance(parameters, dict) else {}
        entry = given.get("architecture", default_architecture)
        named = _architectures_in(entry, default_architecture, ("parameters", "architecture"))
        classes = {name: parameters_of(name) for name in named}
        # An entry that names none is faulty, and is refused when it is read in full.
        return cls(classes or {default_architecture: parameters_of(default_architecture)})

    @cached_property
    def names(self) -> tuple[str, ...]:
        every = (name for kind in self.by_architecture.values() for name in kind.model_fields)
        left_out = self.left_out - {"features"} if self.labels else self.left_out | {"features"}
        return tuple(in_column_order(name for name in every if name not in left_out))

    @cached_property
    def in_use(self) -> dict[str, dict[str, Needs | None]]:
        """For each architecture, the parameters that can have an effect, and what each needs."""
        return {
            architecture: {
                name: _mark(kind.model_fields[name], Needs)
                for name in self.names
                if name in kind.model_fields
                and name not in find_architecture(architecture).unused_parameters
            }
            for architecture, kind in self.by_architecture.items()
        }

    def under(self, architectures: Iterable[Value]) -> "Fields":
        """These fields, for reading an entry that holds only under some architectures."""
        return replace(self, focus=frozenset(architectures))

    def with_stores(self, labels: Iterable[str]) -> "Fields":
        return replace(self, labels=tuple(labels))

    def without(self, names: Iterable[str], parameters: Any) -> "Fields":
        """These fields less `names`, except those that a space's `parameters` section sets."""
        given = parameters if isinstance(parameters, dict) else {}
        return replace(self, left_out=frozenset(names).difference(given))

    def defaults(self) -> dict[str, Any]:
        """Each parameter's default, as an entry of a space."""
        return {name: self._default(name) for name in self.names}

    def takes_numbers(self, name: str) -> bool:
        owners = self._owners(name).values()
        return all(type(owner.model_fields[name].default) in (int, float) for owner in owners)

    def takes_any_text(self, name: str) -> bool:
        """Whether it is an architecture's option for which `uniform(0, 1)` could be a value."""
        kinds = (owner.model_fields[name].annotation for owner in self._owners(name).values())
        return name not in Parameters.model_fields and str in kinds

    def read_names(self, raw: Any, key: Key) -> dict[str, Any]:
        """Check that `raw` is a mapping whose keys are all parameters."""
        for name in raw if isinstance(raw, dict) else ():
            if name not in self.names:
                raise BadValueError((*key, name), self._unknown(name))
        return read_mapping(raw, self.names, key)

    def read(self, name: str, raw: Any, key: Key) -> Value:
        """`raw` as a value that suits every architecture which is to get it."""
        if name == "architecture":
            return _read_architecture(raw, key)
        if name == "features":
            return self._read_label(raw, key)
        owners = self._owners(name)
        values = [read_value(owner, name, raw, key) for owner in owners.values()]
        if len(set(map(repr, values))) > 1:
            raise BadValueError(
                key,
                f"{first_few(owners)} declare this with different types. "
                "Give each its own entry, with `by: architecture`.",
            )
        return values[0]

    def read_for_any(self, name: str, raw: Any, key: Key) -> Value:
        """A value to compare the parameter with, which needs to suit only one architecture."""
        refusals = []
        for architecture in self._owners(name):
            try:
                return self.under([architecture]).read(name, raw, key)
            except BadValueError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _owners(self, name: str) -> dict[str, type[Parameters]]:
        """The architectures that declare the parameter: those in focus, if any of them does."""
        owners = {a: kind for a, kind in self.by_architecture.items() if name in kind.model_fields}
        return {a: kind for a, kind in owners.items() if a in self.focus} or owners

    def _read_label(self, raw: Any, key: Key) -> str:
        as_text = str(raw) if isinstance(raw, int | float) else raw
        typed = str(read_value(Parameters, "features", as_text, key))
        alike = (label for label in self.labels if label.strip().lower() == typed.lower())
        if (label := typed if typed in self.labels else next(alike, None)) is None:
            advice = suggest(typed, self.labels)
            raise BadValueError(key, f"{typed!r} is not a label of `data`. {advice}")
        return label

    def _default(self, name: str) -> Any:
        """An entry that gives each architecture its default, with a `by` if those differ."""
        if name == "features":
            return list(self.labels)
        entries: dict[str, Any] = {}
        for architecture, owner in self._owners(name).items():
            follows = _mark(field := owner.model_fields[name], Follows)
            entries[architecture] = {"same_as": follows.other} if follows else field.default
        first, *others = entries.values()
        if all(repr(other) == repr(first) for other in others):
            return first
        return {"by": "architecture"} | dict.fromkeys(self.by_architecture, first) | entries

    def _unknown(self, name: str) -> str:
        if name == "features":
            return (
                "`features` chooses among labelled stores, and there are none. Write "
                "`data: {LABEL: STORE, ...}`, or give --data LABEL=STORE for each."
            )
        is_of_a_decoder = any(name in parameters_of(each).model_fields for each in BUILT_IN)
        if list(self.by_architecture) == [PRETRAINED] and is_of_a_decoder:
            return (
                f"this is for decoders from scratch, and has no meaning for {PRETRAINED}. "
                "Leave it out, or start from spaces/pretrained.yaml."
            )
        custom = [architecture for architecture in self.by_architecture if is_custom(architecture)]
        remedy = f" Or declare it in a `class Options(captune.Options)` of {first_few(custom)}."
        return unknown_key(name, self.names) + (remedy if custom else "")


def _mark(field: FieldInfo, kind: type[_Mark]) -> _Mark | None:
    return next((mark for mark in field.metadata if isinstance(mark, kind)), None)


def _architectures_in(entry: Any, default: str, key: Key) -> Iterator[str]:
    """The architectures that an entry names, found before it can be read in full.

    Reading it needs their options, to which its `by` or `when` may refer.
    """
    entry = in_our_form(entry, key)
    if isinstance(entry, list):
        for index, item in enumerate(entry):
            yield _read_architecture(item, (*key, index))
    elif not isinstance(entry, dict):
        yield _read_architecture(entry, key)
    elif "same_as" in entry:
        raise BadValueError(key, "it cannot follow another parameter. Name the architectures.")
    else:
        for form, inner in entry.items():
            if form not in _NOT_VALUES:
                yield from _architectures_in(inner, default, (*key, form))
        if "when" in entry:
            yield default


def _read_architecture(raw: Any, key: Key) -> str:
    """An architecture's name. A custom one is imported and checked."""
    name = str(read_value(Parameters, "architecture", raw, key))
    name = plain if (plain := name.lower().replace("-", "_")) in BUILT_IN else name
    try:
        declared = parameters_of(name).model_fields
    except InputError as error:
        raise BadValueError(key, str(error)) from error
    if taken := [column for column in FIXED_COLUMNS if column in declared]:
        raise BadValueError(
            key, f"{name} declares `{taken[0]}`, which is a column of trials.csv. Rename it."
        )
    return name

"""A YAML file as plain values that remember their lines, with `--set` laid over it."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from data.errors import InputError
from data.members import Member
from data.text import read_text

Key = tuple[str | int, ...]
"""The way from the top of the document to a value."""

# Far above any real space. They stop a runaway file, or aliases that multiply each other.
MOST_BYTES = 100_000
MOST_VALUES = 20_000
MOST_DEPTH = 20

_YAML_TAG = "tag:yaml.org,2002:"


class BadValueError(Exception):
    """A fault at one key. `Document.locating_errors` adds the file and the line."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key


class Document:
    def __init__(self, path: Path, overrides: Sequence[str] = ()) -> None:
        self.path = path
        self.overridden: list[Key] = []
        self._lines: dict[Key, int] = {}
        self._values_read = 0
        text = read_text(Member.of_file(path), most_bytes=MOST_BYTES)
        self._hint = _odd_space_hint(text)
        with self.locating_errors():
            self.content = self._parse(text, (), str(path))
        if not isinstance(self.content, dict):
            raise InputError(
                f"{path} is not a space. It needs at least a `parameters:` section.{self._hint}"
            )
        for override in overrides:
            self._set(override)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except BadValueError as error:
            name = ".".join(part for part in error.key if isinstance(part, str))
            parts = [self._origin(error.key), name, str(error)]
            raise InputError(": ".join(filter(None, parts)) + self._hint) from error

    def _origin(self, key: Key) -> str:
        for length in range(len(key), 0, -1):
            if any(key[: len(overridden)] == overridden for overridden in self.overridden):
                return "--set"
            if key[:length] in self._lines:
                return f"{self.path}, line {self._lines[key[:length]]}"
        return str(self.path)

    def _set(self, override: str) -> None:
        name, equals, text = override.partition("=")
        *parents, last = key = tuple(part.strip() for part in name.split("."))
        if not equals or not all(key) or not text.strip():
            raise InputError(
                f"--set {override}: expected KEY=VALUE, as in --set parameters.hidden_size=512."
            )
        section, replaced = self.content, key
        for depth, parent in enumerate(parents, start=1):
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
                replaced = min(replaced, key[:depth], key=len)
            section = section[parent]
        self.overridden.append(replaced)
        with self.locating_errors():
            section[last] = self._parse(text, key, f"--set {name}")

    def _parse(self, text: str, key: Key, origin: str) -> Any:
        yaml = YAML(typ="safe", pure=True)
        try:
            root = yaml.compose(text)
            return None if root is None else self._plain(root, key, yaml)
        except MarkedYAMLError as error:
            mark = error.context_mark or error.problem_mark
            where = origin if key or mark is None else f"{origin}, line {mark.line + 1}"
            cause = ", ".join(filter(None, [error.context, error.problem]))
            raise InputError(
                f"{where}: this is not valid YAML ({cause}). "
                f"Check the brackets and quotes, and indent with spaces.{self._hint}"
            ) from error
        except (YAMLError, RecursionError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{origin} cannot be read as YAML ({cause}).") from error

    def _plain(self, node: Node, key: Key, yaml: YAML) -> Any:
        self._values_read += 1
        if self._values_read > MOST_VALUES or len(key) > MOST_DEPTH:
            raise BadValueError(
                key[:2],
                f"a space may hold {MOST_VALUES:,} values, nested {MOST_DEPTH} deep, aliases "
                "included. Check for an alias that repeats itself.",
            )
        self._lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, MappingNode):
            return self._mapping(node, key, yaml)
        if isinstance(node, SequenceNode):
            return [self._plain(item, (*key, n), yaml) for n, item in enumerate(node.value)]
        if str(node.tag).removeprefix(_YAML_TAG) in ("int", "float", "null"):
            return yaml.constructor.construct_object(node)
        return node.value  # Dates and booleans stay text: no key takes either as such.

    def _mapping(self, node: MappingNode, key: Key, yaml: YAML) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            if not isinstance(name_node, ScalarNode):
                raise BadValueError(key, "a key must be a single word or number.")
            name, line = name_node.value, name_node.start_mark.line + 1
            first_line, self._lines[*key, name] = self._lines.get((*key, name)), line
            if name in own:
                raise BadValueError(
                    (*key, name), f"this key is already set on line {first_line}. Keep one."
                )
            value = self._plain(value_node, (*key, name), yaml)
            if name == "<<" and isinstance(value, dict):
                merged |= value
            else:
                own[name] = value
        return merged | own


def _odd_space_hint(text: str) -> str:
    """Text pasted from a page has spaces that YAML takes for letters, and the eye cannot."""
    for number, line in enumerate(text.split("\n"), start=1):
        for character in line.partition("#")[0]:
            if character != " " and unicodedata.category(character) == "Zs":
                name = f"U+{ord(character):04X} ({unicodedata.name(character).lower()})"
                return f" Line {number} has {name}, which YAML takes for a letter: retype it."
    return ""


def to_yaml(content: dict[str, Any]) -> str:
    """Two levels of sections with one line for each key, as people write spaces."""
    yaml = YAML()
    yaml.width = 10_000
    yaml.representer.ignore_aliases = lambda _: True
    for section in (content := yaml.load(_dump(yaml, content))).values():
        for value in section.values() if isinstance(section, dict) else ():
            if isinstance(value, dict | list):
                value.fa.set_flow_style()  # type: ignore[union-attr]
    return _dump(yaml, content)


def _dump(yaml: YAML, content: dict[str, Any]) -> str:
    yaml.dump(content, stream := StringIO())
    return stream.getvalue()

"""All the parameters of a space together: making configurations, listing and counting them."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from pydantic import ValidationError

from data.errors import first_problem
from models.settings import LENGTHS, Parameters, Value, as_epochs
from search.record.distributions import (
    By,
    Choice,
    Distribution,
    Leaf,
    Range,
    SameAs,
    When,
    parameter_of,
)
from search.record.state import PRETRAINED
from search.space.document import BadValueError
from search.space.entries import read_distribution
from search.space.fields import Fields
from search.space.identity import CONTEXT_RULES, IN_IDENTITY_RULES, Context, identity

Chooser = Callable[[str, Leaf], Value]
"""Picks a leaf's value, given its label: the parameter's name, with `/branch` inside a `by`."""
Narrower = Callable[[str, Leaf], Leaf]
"""Gives the part of a leaf that is to be walked, given its label."""

_MOST_CONFIGS_TO_COUNT = 50_000
_DRAWS_TO_MATCH = 200
# All that has an effect on a pretrained model under `max_epochs: 0`.
_WITHOUT_TRAINING = frozenset({"architecture", "features", "max_epochs", "precision", "prompt"})


@dataclass(frozen=True)
class Config:
    """One configuration, and the choices that lead to it."""

    parameters: dict[str, Value]
    """Every parameter that has an effect."""
    choices: dict[str, Value]
    """What was drawn, by label."""
    context: Context | None = None

    @cached_property
    def identity(self) -> str:
        """Equal for configurations that are the same training."""
        return identity(self.parameters, self.context)


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """Each parameter's distribution, and the configurations that they make together."""

    fields: Fields
    distributions: Mapping[str, Distribution]
    defaults: Mapping[str, Distribution]
    """What each parameter is where its `when` does not hold."""
    context: Context | None = None
    """In which configurations are compared. None while the data is not known."""

    @classmethod
    def read(cls, raw: Any, fields: Fields, defaults: Mapping[str, Any]) -> "ParameterSpace":
        """Read and check the `parameters` section. `defaults` has an entry for every name."""

        def read_all(entries: Mapping[str, Any]) -> dict[str, Distribution]:
            return {
                name: read_distribution(fields, name, entry, ("parameters", name))
                for name, entry in entries.items()
            }

        usual = read_all({name: defaults[name] for name in fields.names})
        space = cls(fields, usual | read_all(fields.read_names(raw, ("parameters",))), usual)
        space._check_for_cycles()
        for name in space.names:
            space._check_references(name)
        return space

    @property
    def names(self) -> list[str]:
        return list(self.fields.names)

    def to_plain(self) -> dict[str, Any]:
        return {name: each.to_plain() for name, each in self.distributions.items()}

    def config_of(self, parameters: dict[str, Value], choices: dict[str, Value]) -> Config:
        """Known values, such as a recorded trial's, as a `Config` that compares with the others."""
        return Config(parameters, choices, self.context)

    def config(self, choose: Chooser) -> Config:
        """The configuration that `choose` leads to. It is asked only about choices that matter."""
        known: dict[str, Value] = {}
        choices: dict[str, Value] = {}

        def value_of(name: str) -> Value:
            if name not in known:
                value = settle(name, self.distributions[name], name)
                known[name] = as_epochs(float(value)) if name in LENGTHS else value
            return known[name]

        def settle(name: str, distribution: Distribution, label: str) -> Value:
            match distribution:
                case SameAs(other):
                    return value_of(other)
                case By(other, branches):
                    return settle(name, branches[value_of(other)], f"{label}/{value_of(other)}")
                case When(conditions, then):
                    holds = all(value_of(other) in allowed for other, allowed in conditions)
                    return settle(name, then if holds else self.defaults[name], label)
                case Choice([only]):
                    return only
            choices[label] = choose(label, distribution)
            return choices[label]

        in_use = self.fields.in_use[architecture := str(value_of("architecture"))]
        if architecture == PRETRAINED and value_of("max_epochs") == 0:
            in_use = {name: needs for name, needs in in_use.items() if name in _WITHOUT_TRAINING}
        parameters = {
            name: value_of(name)
            for name, needs in in_use.items()
            if needs is None or needs.is_met_by(value_of(needs.other))
        }
        return self.config_of(parameters, choices)

    def with_choices(self, choices: Mapping[str, Value]) -> Config | None:
        """The configuration that has just these choices, if the space has one."""

        config = self.config(lambda label, leaf: _or_first(choices.get(label), leaf))
        return config if config.choices == choices else None

    def refusal(self, config: Config) -> str | None:
        """Why its architecture's validators do not allow these values together, if so."""
        try:
            self.fields.by_architecture[str(config.parameters["architecture"])](**config.parameters)
        except ValidationError as error:
            return first_problem(error).replace("Value error, ", "")
        return None

    def leaves_behind(self, values: Mapping[str, Value]) -> dict[str, Leaf]:
        """The choice or range behind each of a configuration's choices, by label.

        `values` are its choices, or the parameters of a configuration from any space.
        """
        found = {}

        def choose(label: str, leaf: Leaf) -> Value:
            found[label] = leaf
            return _or_first(value_for(label, values), leaf)

        self.config(choose)
        return found

    def find(self, parameters: Mapping[str, Value]) -> Config | None:
        """The configuration that is the same training as one from any space, if there is one."""
        in_rules = self._in_identity_rules()

        def narrow(label: str, leaf: Leaf) -> Leaf:
            asked, others = self._asked_of(label, parameters), leaf.choices_or_bounds
            fitting = [value for value in asked if value in leaf]
            # Another value may make the same training, or lead to it while having no effect itself.
            may_differ = parameter_of(label) in in_rules or not asked
            return Choice(fitting[:1] or (others if may_differ else others[:1]))

        if parameters["architecture"] not in self.choices_and_bounds("architecture"):
            return None  # Its identity would have its module imported.
        wanted = self.config_of(dict(parameters), {}).identity
        near = islice(self.grid(narrow), _DRAWS_TO_MATCH)
        return next((config for config in near if config.identity == wanted), None)

    def draw(self, rng: random.Random) -> Config:
        return self.config(lambda _, leaf: leaf.draw(rng))

    def draw_matching(self, wanted: Mapping[str, Value], rng: random.Random) -> Config | None:
        """A configuration with the `wanted` values and the rest at random, if there is one."""

        def choose(label: str, leaf: Leaf) -> Value:
            asked = self._asked_of(label, wanted)
            return next((value for value in asked if value in leaf), leaf.draw(rng))

        best, most_in_effect = None, -1
        for _ in range(_DRAWS_TO_MATCH):
            config = self.config(choose)
            in_effect = [name for name in wanted if name in config.parameters]
            matches = all(config.parameters[name] == wanted[name] for name in in_effect)
            if matches and len(in_effect) > most_in_effect:
                best, most_in_effect = config, len(in_effect)
            if most_in_effect == len(wanted):
                break
        return best

    def grid(self, narrow: Narrower = lambda _, leaf: leaf) -> Iterator[Config]:
        """Each combination of the choices that `narrow` leaves. A continuous range gives `low`."""
        # The index of each choice, in the order in which they are made. The last turns fastest.
        odometer: list[int] = []
        sizes: list[float] = []

        def choose(label: str, leaf: Leaf) -> Value:
            if len(sizes) == len(odometer):
                odometer.append(0)
            index, leaf = odometer[len(sizes)], narrow(label, leaf)
            sizes.append(1 if leaf.size == math.inf else leaf.size)
            return leaf.nth(index)

        while True:
            sizes.clear()
            yield self.config(choose)
            while odometer and odometer[-1] + 1 == sizes[len(odometer) - 1]:
                odometer.pop()
            if not odometer:
                return
            odometer[-1] += 1

    def distinct_configs(
        self, key: Callable[[Config], str] = lambda config: config.identity
    ) -> Iterator[Config]:
        """The grid, with each training once: only the first configuration with each `key`."""
        seen = set()
        for config in self.grid():
            if (found := key(config)) not in seen:
                seen.add(found)
                yield config

    def count(self) -> float:
        """The number of distinct trainings: infinite with a continuous range, or too many."""
        dependent = self._in_identity_rules() | self._deciding()
        # An independent parameter just multiplies the count, so its values need not be walked.
        free = {
            name: distribution.size
            for name, distribution in self.distributions.items()
            if isinstance(distribution, Leaf)
            and name not in dependent
            and self.always_has_effect(name)
        }
        continuous = {n for n in self.names if any(x.size == math.inf for x in self.leaves(n))}
        walk = self.grid(lambda label, leaf: Choice([leaf.nth(0)]) if label in free else leaf)
        configs = list(islice(walk, _MOST_CONFIGS_TO_COUNT + 1))
        chosen = {parameter_of(label) for config in configs for label in config.choices}
        if len(configs) > _MOST_CONFIGS_TO_COUNT or continuous & chosen:
            return math.inf
        return len({config.identity for config in configs}) * math.prod(free.values())

    def corners(self, *, smallest: bool = False) -> Iterator[Config]:
        """A few configurations that include the largest model on each store, or the smallest."""
        deciding = self._deciding() | {"features"}

        def narrow(label: str, leaf: Leaf) -> Leaf:
            name, values = parameter_of(label), leaf.choices_or_bounds
            if isinstance(leaf, Range):  # A `when` may single out a value inside it.
                values = [*values, *(value for value in self._singled_out(name) if value in leaf)]
            numbers = [value for value in values if type(value) in (int, float)]
            is_variant = len(numbers) < len(values) and name not in Parameters.model_fields
            if name in deciding or is_variant:
                return Choice(values)  # Any of an architecture's variants may be the largest.
            # A higher min_token_count makes a smaller vocabulary.
            extreme = max if (name == "min_token_count") == smallest else min
            return Choice([extreme(numbers, default=values[0])])

        return islice(self.grid(narrow), _MOST_CONFIGS_TO_COUNT)

    def leaves(self, name: str) -> list[Leaf]:
        """Every choice and range from which the parameter can get its value."""
        found: list[Leaf] = []
        for part in self._parts(name):
            if isinstance(part, SameAs):
                found += self.leaves(part.other)
            elif isinstance(part, Leaf):
                found.append(part)
        return found

    def choices_and_bounds(self, name: str) -> list[Value]:
        """The parameter's listed values, and the ends of its ranges."""
        values = (value for leaf in self.leaves(name) for value in leaf.choices_or_bounds)
        return list(dict.fromkeys(values))

    def varying(self) -> list[str]:
        """The parameters in which trials can differ, except those that just follow one of them."""
        several = (name for name in self.names if len(self.choices_and_bounds(name)) > 1)
        found = [name for name in several if any(self._effect(name))]
        copies = [SameAs(name) for name in found]
        return [name for name in found if self.distributions[name] not in copies]

    def always_has_effect(self, name: str) -> bool:
        return all(self._effect(name))

    def _in_identity_rules(self) -> frozenset[str]:
        """The parameters of which two values may make the same training."""
        listed = (n for n in CONTEXT_RULES if n in self.names and self.choices_and_bounds(n)[1:])
        pairs = ((name, CONTEXT_RULES[name]) for name in listed) if self.context else ()
        return IN_IDENTITY_RULES.union(*pairs)

    def _asked_of(self, label: str, wanted: Mapping[str, Value]) -> list[Value]:
        """What `wanted` has for a choice's parameter, and for those that follow it."""
        name = parameter_of(label)
        return [v for n, v in wanted.items() if n == name or self._follows(n, name)]

    def _effect(self, name: str) -> Iterator[bool]:
        """Whether the parameter matters, under each value of those that decide it."""
        for architecture in self.choices_and_bounds("architecture"):
            in_use = self.fields.in_use[str(architecture)]
            if architecture == PRETRAINED and name not in _WITHOUT_TRAINING:
                lengths = self.choices_and_bounds("max_epochs")
                if 0 in lengths:
                    yield False
                if lengths == [0]:
                    continue
            if needs := in_use.get(name):
                yield from map(needs.is_met_by, self.choices_and_bounds(needs.other))
            else:
                yield name in in_use

    def _deciding(self) -> set[str]:
        """The parameters on which another one's value, or its effect, depends."""
        every = (needs for in_use in self.fields.in_use.values() for needs in in_use.values())
        referred_to = map(self._referred_to, self.names)
        return {"architecture", *(needs.other for needs in every if needs)}.union(*referred_to)

    def _singled_out(self, name: str) -> Iterator[Value]:
        """The parameter's values that any `when` names."""
        for part in (part for other in self.names for part in self._parts(other)):
            if isinstance(part, When) and (allowed := dict(part.conditions).get(name)):
                yield from allowed.values

    def _follows(self, name: str, leader: str) -> bool:
        others = (part.other for part in self._parts(name) if isinstance(part, SameAs))
        return any(other == leader or self._follows(other, leader) for other in others)

    def _parts(self, name: str) -> Iterator[Distribution]:
        """The parameter's distribution and all that is nested in it, with a `when`'s default."""
        waiting = [self.distributions[name]]
        while waiting:
            yield (part := waiting.pop())
            if isinstance(part, By):
                waiting += reversed(list(part.branches.values()))
            elif isinstance(part, When):
                waiting += [self.defaults[name], part.then]

    def _referred_to(self, name: str) -> Iterator[str]:
        for part in self._parts(name):
            if isinstance(part, SameAs | By):
                yield part.other
            elif isinstance(part, When):
                yield from dict(part.conditions)

    def _check_for_cycles(self) -> None:
        try:
            TopologicalSorter({name: set(self._referred_to(name)) for name in self.names}).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise BadValueError(
                ("parameters", cycle[0]),
                f"these follow each other in a cycle: {' -> '.join(cycle)}. "
                "Give one of them values of its own, in place of same_as, by or when.",
            ) from error

    def _check_references(self, name: str) -> None:
        """Refuse a `same_as` whose values do not suit the parameter, and a `by` with a gap."""
        key = ("parameters", name)
        for part in self._parts(name):
            if isinstance(part, SameAs):
                for value in self.choices_and_bounds(part.other):
                    if type(self.fields.read_for_any(name, value, key)) is not type(value):
                        problem = f"{part.other} has another type, so this cannot follow it."
                        raise BadValueError(key, problem)
            elif isinstance(part, By):
                if any(isinstance(leaf, Range) for leaf in self.leaves(part.other)):
                    raise BadValueError(key, f"`by` needs {part.other} to be a list, not a range.")
                for value in self.choices_and_bounds(part.other):
                    if value not in part.branches:
                        raise BadValueError(key, f"add an entry for {part.other} = {value}.")


def without_training(values: Mapping[str, Value]) -> dict[str, Value]:
    """A pretrained model's configuration, with its prompt but with no training."""
    return {name: values[name] for name in values if name in _WITHOUT_TRAINING} | {"max_epochs": 0}


def value_for(label: str, values: Mapping[str, Value]) -> Value | None:
    """A choice's value, from a configuration's choices or else from its parameters."""
    return values.get(label, values.get(parameter_of(label)))


def _or_first(value: Value | None, leaf: Leaf) -> Value:
    return value if value is not None and value in leaf else leaf.choices_or_bounds[0]

"""Advice on widening a space whose leader lies at an end of a list or a range.

`advise` finds those ends, and moves each one outwards as far as the parameter allows. The wider
space keeps all of the old values, so that `--reuse` can take over the run's trials.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from data.errors import InputError
from models.architectures import BUILT_IN, configure, parameters_of
from models.history import best_epoch, likelihood_epochs
from models.settings import Decoding, Value
from search.console.output import short
from search.record.distributions import (
    Bounds,
    By,
    Choice,
    Conditions,
    Distribution,
    Leaf,
    Range,
    SameAs,
    When,
    cases,
    from_plain,
)
from search.record.lengths import planned_epochs
from search.record.ranking import Candidate
from search.record.state import TrialRecord
from search.report.ranges import chosen_in, describe
from search.report.run_view import RunView
from search.report.tables import differing
from search.space.values import bounds_of

# A value within this share of a range's end counts as being at it.
_EDGE_SHARE = 0.1
# Of two values, the leader cannot help being at an end.
_FEWEST_VALUES = 3
# Each try goes half as far as the last, until the parameter's bounds allow it.
_SHARES = [1 / 2**halvings for halvings in range(8)]
_LARGEST_FACTOR = 10
# How far around a whole number that the architecture refuses we look for one that it accepts.
_NEIGHBOURS = 1000

_End = Literal["low", "high"]
_Section = dict[str, Distribution]


@dataclass(frozen=True)
class Advice:
    """Why a wider space may hold a better model, and what to change for it."""

    sentences: list[str] = field(default_factory=list)
    changes: dict[str, Any] = field(default_factory=dict)
    """The wider entries, by the keys that `--set` takes."""


@dataclass(frozen=True)
class _Edge:
    """An end of a list or a range at which the leader lies."""

    section: str
    name: str
    leaf: Leaf
    end: _End
    sentence: str


@dataclass(frozen=True)
class _Allowed:
    """The numbers that a parameter may be given."""

    bounds: Sequence[Bounds]
    is_valid: Callable[[float], bool] = lambda _: True
    """Whether the architecture accepts one beside the leader's other values."""

    def in_bounds(self, number: float) -> bool:
        return all(each.allow(number) for each in self.bounds)

    def __contains__(self, number: float) -> bool:
        return self.in_bounds(number) and self.is_valid(number)


def advise(run: RunView) -> Advice:
    if (leader := run.leader) is None or not _has_had_its_chance(run, leader):
        return Advice()
    parameters = run.about.distributions
    decoding = {name: from_plain(entry) for name, entry in run.about.space["decoding"].items()}
    before = {"parameters": parameters, "decoding": decoding}
    wider, sentences = dict(before), []
    for edge in (*_parameter_edges(run, leader, parameters), *_decoding_edges(run, decoding)):
        if widened := _widened(wider[edge.section], edge, _allowed(run, leader, edge)):
            wider[edge.section] = widened
            sentences.append(edge.sentence)
    changes = {
        f"{section}.{name}": distribution.to_plain()
        for section, distributions in wider.items()
        for name, distribution in distributions.items()
        if distribution != before[section][name]
    }
    return Advice(sentences, changes)


def _has_had_its_chance(run: RunView, leader: Candidate) -> bool:
    """Whether the leader's values say anything of the space.

    Those that do best in a training that was cut short are not the best in a whole one, and those
    that lost to an earlier run's model are no guide either.
    """
    best = run.summary and run.summary.best
    if best and (best.reused_from or best.state != "complete"):
        return False
    return not planned_epochs(run.run_state, leader.trial, leader.records[0].start.parameters)


def _parameter_edges(run: RunView, leader: Candidate, parameters: _Section) -> Iterator[_Edge]:
    values, lengths = leader.records[0].start.settled, _lengths_cut_short(run, leader)
    rivals = filter(run.is_rival, run.run_state.trainings)
    varying = differing([record.start.parameters for record in rivals])
    for name, distribution in parameters.items():
        holding = (case for case in cases(distribution) if _are_met(case[1], values))
        leaf, conditions = next(holding, (None, ()))
        if not isinstance(leaf, Leaf) or isinstance(values.get(name), str | bool | None):
            continue
        position = _position(leaf, float(values[name]))
        if lengths.get(name) and (position is None or position >= 1 - _EDGE_SHARE):
            yield _Edge("parameters", name, leaf, "high", lengths[name])
        elif name in varying and name not in lengths:
            yield from _edge_at(run, "parameters", name, leaf, conditions, values[name])


def _are_met(conditions: Conditions, values: Mapping[str, Value]) -> bool:
    """Values are compared as text, since run.json has the keys of a `by` as text."""
    return all(str(values.get(name)) in map(str, allowed.values) for name, allowed in conditions)


def _lengths_cut_short(run: RunView, leader: Candidate) -> dict[str, str]:
    """A sentence for each count of epochs that ended while the leader was improving, or else "".

    More epochs help only then, wherever the count lies in its range.
    """
    values, records = leader.records[0].start.parameters, leader.records
    is_rewarded = bool(values.get("self_critical_epochs"))
    likelihood = (best_epoch(likelihood_epochs(record.epochs)) for record in records)
    improving = {
        "max_epochs": all(best.epoch == values.get("max_epochs") for best in likelihood),
        "self_critical_epochs": is_rewarded and all(map(_is_best_at_its_end, records)),
    }
    kinds = {"max_epochs": "likelihood " * is_rewarded, "self_critical_epochs": "self-critical "}
    words = "The {}'s best {}epoch was its last, so a higher {} may help."
    return {
        name: words.format(run.leader_is, kind, name) if improving[name] else ""
        for name, kind in kinds.items()
    }


def _is_best_at_its_end(record: TrialRecord) -> bool:
    return record.is_trained and record.best == record.epochs[-1]


def _decoding_edges(run: RunView, decoding: _Section) -> Iterator[_Edge]:
    if not run.decodings:
        return
    best, *others = run.decodings
    for name, value in chosen_in(best.decoding).items():
        # The plainest option wins a tie, which says nothing about what lies beyond it.
        tied = (e for e in others if e.score == best.score and getattr(e.decoding, name) != value)
        if not any(tied) and isinstance(choice := decoding.get(name), Choice):
            yield from _edge_at(run, "decoding", name, choice, (), value)


def _edge_at(
    run: RunView, section: str, name: str, leaf: Leaf, conditions: Conditions, value: Value
) -> Iterator[_Edge]:
    """The end of `leaf` at which `value` lies, if it lies at one."""
    position = _position(leaf, float(value))
    margin = _EDGE_SHARE if isinstance(leaf, Range) else 0
    if position is None or leaf.size < _FEWEST_VALUES or margin < position < 1 - margin:
        return
    sentence = (
        f"The {run.leader_is}'s {name}, {short(value)}, is at the "
        f"{'upper' if position > 0.5 else 'lower'} edge of its range: "
        f"{describe(leaf, conditions)}. A better value may lie beyond it."
    )
    yield _Edge(section, name, leaf, "high" if position > 0.5 else "low", sentence)


def _position(leaf: Leaf, value: float) -> float | None:
    """From 0 to 1 on the leaf's scale, which for a list is its order. None if it is fixed."""
    if isinstance(leaf, Range):
        return replace(leaf, high=leaf.last).position(value)
    # A word among numbers, as in `patience: [2, 5, none]`, stands for no end.
    order = sorted(math.inf if isinstance(v, str) else v for v in leaf.values)
    return order.index(value) / (len(order) - 1) if len(order) > 1 and value in order else None


def _allowed(run: RunView, leader: Candidate, edge: _Edge) -> _Allowed:
    """What the edge's parameter may be, and those that take its value."""
    if edge.section == "decoding":
        return _Allowed(bounds_of([Decoding], edge.name))
    built_in, values = list(map(parameters_of, BUILT_IN)), leader.records[0].start.parameters
    bounds = [
        each
        for name in _with_followers(run.about.distributions, edge.name)
        for each in run.about.bounds.get(name) or bounds_of(built_in, name)
    ]
    # A report may not import a custom architecture, so only its recorded bounds are known.
    if values.get("architecture") not in BUILT_IN or edge.name not in values:
        return _Allowed(bounds)
    return _Allowed(bounds, lambda number: _is_valid(values | {edge.name: number}))


def _is_valid(values: Mapping[str, Value]) -> bool:
    try:
        configure(values)
    except InputError:
        return False
    return True


def _with_followers(section: _Section, name: str) -> list[str]:
    """The parameter, and those that take its value through `same_as`."""
    names = [name]
    for followed in names:
        following = (n for n, d in section.items() for c, _ in cases(d) if c == SameAs(followed))
        names += [follower for follower in following if follower not in names]
    return names


def _widened(section: _Section, edge: _Edge, allowed: _Allowed) -> _Section | None:
    """The section with the edge moved outwards, or None if nothing is allowed beyond it."""
    leaf = edge.leaf
    wider: Leaf | None = None
    if isinstance(leaf, Range):
        wider = _wider_range(leaf, edge.end, allowed)
    else:
        numbers = [value for value in leaf.values if not isinstance(value, str)]
        if (added := _next_in_list(numbers, edge.end, allowed)) is not None:
            is_high = edge.end == "high"
            wider = Choice((*leaf.values, added) if is_high else (added, *leaf.values))
            names = _with_followers(section, edge.name)
            neighbour = max(numbers) if is_high else min(numbers)
            section = _mapped(section, partial(_treat_alike, names, neighbour, added))
    return _mapped(section, lambda part: wider if part is leaf else part) if wider else None


def _mapped(section: _Section, change: Callable[[Distribution], Distribution]) -> _Section:
    """The section with `change` applied to every distribution in it, nested ones too."""

    def visit(part: Distribution) -> Distribution:
        if isinstance(part, By):
            part = By(part.other, {value: visit(each) for value, each in part.branches.items()})
        elif isinstance(part, When):
            part = When(part.conditions, visit(part.then))
        return change(part)

    return {name: visit(distribution) for name, distribution in section.items()}


def _treat_alike(
    names: list[str], neighbour: float, added: float, part: Distribution
) -> Distribution:
    """Have a `by` or a `when` on one of `names` treat an added value like its neighbour."""
    if isinstance(part, By) and part.other in names and str(added) not in part.branches:
        branch = copy.deepcopy(part.branches[str(neighbour)])
        return By(part.other, {**part.branches, str(added): branch})
    if isinstance(part, When):
        conditions = dict(part.conditions)
        for name, choice in part.conditions:
            if name in names and neighbour in choice and added not in choice:
                conditions[name] = Choice((*choice.values, added))
        return When(tuple(conditions.items()), part.then)
    return part


def _next_in_list(numbers: Sequence[float], end: _End, allowed: _Allowed) -> float | None:
    """The number that would go on with the list: 512 after 128, 256, 384, and 8 after 1, 2, 4."""
    edge, *inner = sorted(numbers, reverse=end == "high")[:3]
    if not inner:
        return _beyond(edge, 2 * edge, allowed, log=False)
    is_even = len(inner) == 2 and math.isclose(edge - inner[0], inner[0] - inner[1])
    if is_even or min(edge, inner[0]) <= 0:
        return _beyond(edge, 2 * edge - inner[0], allowed, log=False)
    ratio = min(max(edge / inner[0], 1 / _LARGEST_FACTOR), _LARGEST_FACTOR)
    return _beyond(edge, edge * ratio, allowed, log=True)


def _wider_range(span: Range, end: _End, allowed: _Allowed) -> Range | None:
    """The range with one end moved by a factor, or by up to half its length."""
    low, high = span.low, span.high
    edge, sign = (high, 1) if end == "high" else (low, -1)
    if span.log:
        factor = 2 if isinstance(low, int) else _LARGEST_FACTOR if high >= 100 * low else 3
        further = _beyond(edge, edge * factor**sign, allowed, log=True)
    elif span.step is None:
        further = _beyond(edge, edge + sign * (high - low) / 2, allowed, log=False)
    else:
        return _wider_by_steps(span, span.step, end, allowed)
    return None if further is None else _with_end(span, end, further)


def _wider_by_steps(span: Range, step: float, end: _End, allowed: _Allowed) -> Range | None:
    """Widen by whole steps, or else by a part of one, which then becomes the step."""
    edge, sign = (span.last, 1) if end == "high" else (span.low, -1)
    for power in range(int(math.log2(max(1, (span.size - 1) / 2))), -3, -1):
        further, finer = edge + sign * step * 2**power, step * 2 ** min(0, power)
        if isinstance(step, int) and finer % 1:
            break
        further = int(further) if isinstance(step, int) else _rounded(further, 12, step)
        if further in allowed:
            return replace(_with_end(span, end, further), step=type(step)(finer))
    return None


def _with_end(span: Range, end: _End, number: float) -> Range:
    return replace(span, high=number) if end == "high" else replace(span, low=number)


def _beyond(edge: float, goal: float, allowed: _Allowed, *, log: bool) -> float | None:
    """An allowed number beyond `edge`, as near to `goal` as it may be."""
    bounds = allowed.bounds
    aims = [edge * (goal / edge) ** s if log else edge + (goal - edge) * s for s in _SHARES]
    if isinstance(edge, int):
        unit = math.lcm(*(int(each.multiple_of or 1) or 1 for each in bounds))
        tries = [unit * round(number / unit) for number in aims]
    else:
        ends = (end for each in bounds for end in (each.minimum, each.maximum) if end is not None)
        on_the_way = (end for end in ends if min(edge, goal) <= end <= max(edge, goal))
        tries = [_rounded(number, 3, edge) for number in (aims[0], *on_the_way, *aims[1:])]
    named = (n for each in bounds for n in each.only or () if not isinstance(n, str))
    tries += sorted(map(type(edge), named), key=lambda number: abs(number - edge))

    def is_beyond(number: float) -> bool:
        return (number - edge) * (goal - edge) > 0

    found = next((n for n in tries if is_beyond(n) and allowed.in_bounds(n)), None)
    if not isinstance(found, int):
        return found if found is not None and found in allowed else None
    # The architecture may want a whole number nearby, such as a width that its heads divide.
    # Of two that are equally near, the one with more factors of 2 is taken.
    aim = min(aims, key=lambda number: abs(number - found))
    near = sorted(
        range(found - _NEIGHBOURS, found + _NEIGHBOURS),
        key=lambda number: (number != found, abs(number - aim), -math.gcd(number, 2**30)),
    )
    return next((number for number in near if is_beyond(number) and number in allowed), None)


def _rounded(number: float, digits: int, scale: float) -> float:
    """Round to significant digits, and a mere rounding error to 0, as in 0.3 - 3 * 0.1."""
    return 0.0 if abs(number) < 1e-12 * abs(scale) else float(f"{number:.{digits}g}")

"""Search spaces as other tools write them: W&B, Hydra, Ray Tune, Optuna, NNI, Katib and Ax.

A parameter's entry is read where it has an exact equal here:

| Theirs | Ours |
|---|---|
| `{distribution: log_uniform_values, min: 1e-4, max: 0.1}` | `{low: 1e-4, high: 0.1, log: true}` |
| `tag(log, interval(1e-4, 0.1))`, `tune.loguniform(1e-4, 0.1)` | the same |
| `range(1, 4)`, `{_type: randint, _value: [1, 4]}` | `{low: 1, high: 3, step: 1}` |
| `choice(gru, lstm)`, `{grid_search: [gru, lstm]}` | `[gru, lstm]` |

A whole file is not read, since its metric and its parameters are named for another program. It is
refused with its parameters in our form.
"""

import ast
from contextlib import suppress
from typing import Any

from data.errors import InputError
from search.record.distributions import RANGE_KEYS
from search.space.document import BadValueError, Document, Key, to_yaml
from search.space.values import FORMS

_OUR_KEYS = {
    **dict.fromkeys(("min", "lower"), "low"),
    **dict.fromkeys(("max", "upper"), "high"),
    **dict.fromkeys(("choices", "categories", "list", "grid_search", "value"), "values"),
    **dict.fromkeys(("distribution", "type", "_type", "space"), "kind"),
    **dict.fromkeys(("_value", "bounds"), "arguments"),
    "log_scale": "log",
}
_CHOICES = ("choice", "categorical", "grid_search", "constant", "fixed")
# W&B's `log_uniform` is missing, since its ends are exponents. So are the kinds that round.
_LOG_RANGES = ("loguniform", "log_uniform_values")
_RANGES = ("uniform", "int_uniform", "interval", "float", "int", "range", "randint", *_LOG_RANGES)
# The same calls mean something else in SciPy and Hyperopt.
_CALLERS = ("", "tune", "ray.tune", "trial")

# For each tool, keys that give its files away, and the path to their parameters.
_FILES = {
    "a W&B sweep": ({"program", "run_cap", "early_terminate", "method"}, ["parameters"]),
    "a Hydra config": ({"hydra"}, ["hydra", "sweeper", "params"]),
    "a Katib experiment": ({"apiVersion"}, ["spec", "parameters"]),
    "an NNI experiment": ({"searchSpace", "searchSpaceFile", "trialCommand"}, ["searchSpace"]),
    "a Ray Tune config": ({"param_space", "tune_config"}, ["param_space"]),
    "a Determined experiment": ({"searcher"}, ["hyperparameters"]),
    "a Ludwig config": ({"hyperopt"}, ["hyperopt", "parameters"]),
    "a search space for Optuna or its like": ({"search_space"}, ["search_space"]),
}


def in_our_form(entry: Any, key: Key) -> Any:
    """A parameter's entry in our form, if it is in another tool's. Any other stays as it is."""
    if isinstance(entry, str):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # It is plain text.
            return _from_call(ast.parse(entry.strip(), mode="eval").body)
    if isinstance(entry, dict) and entry.keys() & _OUR_KEYS and not entry.keys() & {"by", "when"}:
        try:
            return _from_mapping(entry)
        except ValueError as error:
            raise BadValueError(key, f"this form is another tool's. {FORMS}") from error
    return entry


def refuse_foreign_file(document: Document) -> None:
    """Refuse another tool's file by that tool's name, and show its parameters in our form."""
    content = document.content
    tools = ((tool, path) for tool, (keys, path) in _FILES.items() if keys & content.keys())
    if not (found := next(tools, None)):
        if not (content and all(isinstance(e, dict) and "_type" in e for e in content.values())):
            return
        found = "an NNI search space", []
    tool, path = found
    entries: Any = content
    for step in path:
        entries = entries.get(step) if isinstance(entries, dict) else None
    example = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}, "cell": ["gru", "lstm"]}
    space = to_yaml({"parameters": _parameters(entries) or example})
    raise InputError(
        f"{document.path} looks like {tool}, and not a space of captune's. Write it as below, with "
        "captune's names for the parameters. The metric goes under `objective`, the method under "
        f"`sampler` (tpe, random or grid), and the number of runs under `trials`.\n{space.rstrip()}"
    )


def _parameters(entries: Any) -> dict[str, Any]:
    """Another tool's parameters, in our form where they have one. `model.layers` is `layers`."""
    if isinstance(entries, list):  # Katib's
        records = (entry for entry in entries if isinstance(entry, dict))
        entries = {str(record.get("name")): record.get("feasibleSpace") for record in records}
    parameters = {}
    for path, entry in entries.items() if isinstance(entries, dict) else ():
        parameters[name := path.rpartition(".")[2]] = entry
        with suppress(BadValueError):
            parameters[name] = in_our_form(entry, ())
    return parameters


def _from_mapping(entry: dict[str, Any]) -> Any:
    """Raises ValueError if there is no exact equal."""
    given = {_OUR_KEYS.get(name, name): value for name, value in entry.items()}
    if len(given) < len(entry) or ("_value" in entry and "kind" not in given):
        raise ValueError("a key comes twice, or nothing says what the values are")
    kind = str(given.pop("kind", "choice" if "values" in given else "uniform")).strip().lower()
    arguments = given.pop("values" if "values" in given else "arguments", [])
    if kind in _CHOICES and not given:
        return arguments
    if not isinstance(arguments, list):
        raise ValueError("a range has two ends")
    return _range(kind, arguments, given, is_half_open=kind == "randint")


def _from_call(call: ast.expr) -> Any:
    """Raises ValueError if there is no exact equal."""
    if not isinstance(call, ast.Call):
        raise ValueError("not a call")
    caller, _, name = ast.unparse(call.func).rpartition(".")
    if caller not in _CALLERS:
        raise ValueError("another library's")
    # Optuna's first argument is the parameter's name.
    arguments = [_argument(node) for node in call.args[name.startswith("suggest_") :]]
    options = {str(keyword.arg): _argument(keyword.value) for keyword in call.keywords}
    match name.removeprefix("suggest_"), arguments:
        case "tag", ["log", dict(span)]:
            return span | {"log": True}
        case "int" | "float", [dict(span)]:
            return span
        case kind, [list(values)] if kind in _CHOICES and not options:
            return values
        case kind, values if kind in _CHOICES and not options:
            return values
        case kind, _:
            return _range(kind, arguments, options, is_half_open=kind in ("range", "randint"))


def _argument(node: ast.expr) -> Any:
    """An argument's value. A bare word is text, as in Hydra."""
    if isinstance(node, ast.Call):
        return _from_call(node)
    if isinstance(node, ast.List | ast.Tuple):
        return [_argument(item) for item in node.elts]
    if isinstance(node, ast.Constant) and isinstance(node.value, str | int | float):
        return node.value
    return ast.unparse(node)


def _range(
    kind: str, arguments: list[Any], options: dict[str, Any], *, is_half_open: bool
) -> dict[str, Any]:
    """A range from its ends, and a step. A half-open one stops short of its upper end."""
    span = dict(zip(("low", "high", "step"), arguments, strict=False)) | options
    is_known = kind in _RANGES and len(arguments) <= (3 if kind == "range" else 2)
    if not (is_known and {"low", "high"} <= span.keys() <= set(RANGE_KEYS)):
        raise ValueError("not a range")
    if is_half_open:
        low, high, step = span["low"], span["high"], span.setdefault("step", 1)
        if not all(type(number) is int for number in (low, high, step)) or step < 1:
            raise ValueError("only whole steps upwards say exactly where it ends")
        span["high"] = high - 1 - (high - 1 - low) % step
    return span | ({"log": True} if kind in _LOG_RANGES else {})

"""Keeping what a user's code does to the process from reaching the code around it.

An architecture or a metric may switch off gradients, change torch's defaults, seed a generator or
change folder, as it is imported or in any call. Each such block runs in `contained`, which undoes
that. The module gets its own settings back when it is next called, since it may rely on them.
"""

import os
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from models.plugins import import_named


class _Setting(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def _backend_setting(path: str) -> _Setting:
    """An attribute under `torch.backends`."""
    owner_path, _, name = path.rpartition(".")
    owner = attrgetter(owner_path)(torch.backends)
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name))


def _summary_setting(
    get: Callable[[], Any], put: Callable[[Any], object], default: Any
) -> _Setting:
    """One that torch keeps beside the `_PRECISIONS`, and cannot read where those contradict it."""

    def told() -> Any:
        with suppress(RuntimeError):
            return get()
        return default

    return _Setting(told, put)


def _current_folder() -> str | None:
    with suppress(FileNotFoundError):  # It was deleted, and cannot be gone back to.
        return os.getcwd()  # noqa: PTH109
    return None


def _autocast_depth() -> int:
    """How many autocast blocks are open. Until all are closed, torch reuses its cast weights."""
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _set_autocast_depth(depth: int) -> None:
    while (now := _autocast_depth()) != depth:
        (torch.autocast_increment_nesting if now < depth else torch.autocast_decrement_nesting)()
    torch.clear_autocast_cache()


def _fatal_warnings() -> list[object]:
    return [rule for rule in warnings.filters if rule[0] == "error"]


def _limit_fatal_warnings(allowed: list[object]) -> None:
    kept = [rule for rule in warnings.filters if rule[0] != "error" or rule in allowed]
    warnings.filters[:] = kept  # type: ignore[index]


_PRECISIONS = [
    f"{operation}.fp32_precision"
    for operation in ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")
]
_SWITCHES = ["cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "mkldnn.enabled"]
_SETTINGS = {
    "folder": _Setting(_current_folder, lambda path: os.chdir(path or os.curdir)),
    "gradients": _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "device": _Setting(
        lambda: str(torch.get_default_device()),
        lambda name: torch.set_default_device(None if name == "cpu" else name),
    ),
    "threads": _Setting(torch.get_num_threads, torch.set_num_threads),
    "deterministic": _Setting(
        torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode
    ),
    "anomalies": _Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "autocast depth": _Setting(_autocast_depth, _set_autocast_depth),
    "numpy errors": _Setting(np.geterr, lambda handling: np.seterr(**handling)),
    "fatal warnings": _Setting(_fatal_warnings, _limit_fatal_warnings),
    # Setting these two changes the `_PRECISIONS` as well, so they come first.
    "matmul": _summary_setting(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"
    ),
    "cudnn tf32": _summary_setting(*_backend_setting("cudnn.allow_tf32"), default=True),
    **{path: _backend_setting(path) for path in (*_PRECISIONS, *_SWITCHES)},
    **{
        f"{name} on {device}": _Setting(partial(read, device), partial(write, device))
        for device in ("cpu", "cuda")
        for name, read, write in (
            ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled),
            ("autocast dtype", torch.get_autocast_dtype, torch.set_autocast_dtype),
        )
    },
}

FULL_PRECISION = {"matmul": "highest", "cudnn tf32": False, **dict.fromkeys(_PRECISIONS, "ieee")}
"""The settings under which float32 is never computed in TF32 or bfloat16."""
_TORCHS_DEFAULTS = {
    "gradients": True,
    "dtype": torch.float32,
    "device": "cpu",
    "autocast on cpu": False,
    "autocast on cuda": False,
}

_changed_by: WeakKeyDictionary[ModuleType, dict[str, Any]] = WeakKeyDictionary()


@contextmanager
def contained(settings: Mapping[str, Any] = {}, seed: int | None = None) -> Iterator[None]:
    """Run the block under `settings`, and then put all settings back as they were.

    With `seed`, the global generators of torch, numpy and Python are seeded, and put back too.
    """
    before = _current()
    try:
        # Leaving this block also ends any inference mode that was entered within it.
        with torch.inference_mode(False), _seeded(seed):
            _apply({**before, **settings})
            yield
    finally:
        _apply(before)


def import_contained(name: str, *, trust_code: bool = False) -> object:
    """Import what `your.module:name` stands for, keeping the settings that it makes to itself."""
    if name.partition(":")[0] in sys.modules:
        return import_named(name, trust_code=trust_code)
    known = set(sys.modules)
    changes: dict[str, Any] = {}
    with contained(seed=0), _noting_changes(changes):
        found = import_named(name, trust_code=trust_code)
    for module in sys.modules.keys() - known if changes else ():  # Any of them may have made them.
        _settings_of(module).update(changes)
    return found


@contextmanager
def calling_metric(name: str, seed: int) -> Iterator[None]:
    """Run a custom metric under the settings that its module has made so far."""
    own = _settings_of(name)
    with contained(_TORCHS_DEFAULTS | own, seed), _noting_changes(own):
        yield


def running_network(architecture: str, seed: int | None = None) -> AbstractContextManager[None]:
    """Run a network under torch's defaults, which training and decoding need.

    Of the settings that its module has made, it gets only the folder.
    """
    return contained(_TORCHS_DEFAULTS | folder_of(architecture), seed)


def folder_of(name: str) -> dict[str, Any]:
    """The setting for the current folder, if the module of `your.module:name` has changed it."""
    return {key: value for key, value in _settings_of(name).items() if key == "folder"}


def _settings_of(name: str) -> dict[str, Any]:
    module = sys.modules.get(name.partition(":")[0])
    return _changed_by.setdefault(module, {}) if isinstance(module, ModuleType) else {}


@contextmanager
def _noting_changes(changes: dict[str, Any]) -> Iterator[None]:
    before = _current()
    yield
    changes.update({key: now for key, now in _current().items() if now != before[key]})


def _current() -> dict[str, Any]:
    return {name: setting.get() for name, setting in _SETTINGS.items()}


def _apply(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if _SETTINGS[name].get() != value:
            _SETTINGS[name].set(value)


@contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    if seed is None:
        yield
        return
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy)
            random.setstate(python)

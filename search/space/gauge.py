"""Measuring a configuration's size and latency, once for all that build the same network."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

import psutil
import torch

from models.architectures import build_network, configure
from models.hardware import cpu_name
from models.latency import latency_ms
from models.network import ModelSpec
from models.settings import Decoding, Parameters, Value
from search.record.journal import Footprint

Specs = Callable[[Parameters], ModelSpec]
"""What a configuration's network is built from, on a search's data."""

_OF_THE_NETWORK = {"architecture", "features", "min_token_count"}
_ONLY_IN_TRAINING = (Parameters.model_fields.keys() - _OF_THE_NETWORK) | {
    "init",
    "label_smoothing",
    "image_dropout",
    "embedding_dropout",
    "output_dropout",
    "residual_dropout",
}
_SHARE_OF_FREE_MEMORY = 0.5


class Gauge:
    """Holds one figure for each network, since two timings of it would differ."""

    def __init__(self, specs: Specs, decodings: Iterable[Decoding], *, is_in_place: bool) -> None:
        self.specs = specs
        self.decoding = slowest(decodings)
        self.is_in_place = is_in_place
        """Whether this machine drives the run, and does not just send it to a cluster."""
        self.timings = 0
        self._footprints: dict[Hashable, Footprint] = {}
        self._faults: dict[Hashable, str] = {}
        self._recorded: set[Hashable] = set()

    def network(self, values: Mapping[str, Value]) -> Hashable:
        """Equal for configurations that differ only in how they are trained."""
        return _network_of(self.specs(configure(values)))

    def footprint(self, values: Mapping[str, Value], *, timed: bool = False) -> Footprint:
        """Its size, and its latency if that is known or asked for. See `fault` for any gap."""
        network = _network_of(spec := self.specs(configure(values)))
        known = self._footprints.get(network, Footprint())
        if network in self._faults:
            return known
        try:
            count = _parameter_count(spec) if (count := known.parameter_count) is None else count
            known = known.model_copy(update={"parameter_count": count})
            if timed and known.latency_ms is None:
                self.timings += 1
                _require_memory(count)
                took = latency_ms(spec, self.decoding)
                known = Footprint(parameter_count=count, latency_ms=took, timed_on=cpu_name())
        except Exception as error:  # A user's own architecture can raise anything.
            self._faults[network] = f"{type(error).__name__}: {error}"
        self._footprints[network] = known
        return known

    def fault(self, values: Mapping[str, Value]) -> str | None:
        return self._faults.get(self.network(values))

    def recall(self, values: Mapping[str, Value], footprint: Footprint) -> None:
        """Take a figure that a run has recorded. The first one stands."""
        if footprint.latency_ms is None:
            return
        if (network := self.network(values)) not in self._recorded:
            self._recorded.add(network)
            self._footprints[network] = footprint


def slowest(decodings: Iterable[Decoding]) -> Decoding:
    """The option that is timed, so that a limit holds under whichever wins."""
    return max(decodings, key=lambda how: (how.beam_width * how.max_length, how.sort_key))


def shapes_network(name: str) -> bool:
    return name not in _ONLY_IN_TRAINING


def _network_of(spec: ModelSpec) -> Hashable:
    options = tuple(pair for pair in spec.parameters if shapes_network(pair[0]))
    return options, replace(spec, parameters=Parameters())


def _parameter_count(spec: ModelSpec) -> int:
    try:
        with torch.device("meta"):  # Shapes only: nothing is allocated.
            return build_network(spec).parameter_count
    except Exception:  # A user's `__init__` may read a tensor's values, which these lack.
        with torch.random.fork_rng(devices=[]):
            return build_network(spec).parameter_count


def _require_memory(parameter_count: int) -> None:
    """The system would sooner kill the run than refuse it the memory."""
    if 4 * parameter_count > _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available:
        raise MemoryError(f"{parameter_count:,} parameters are too many to time on this machine")

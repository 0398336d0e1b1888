"""Measuring a configuration's network: its parameters, its memory in training and its latency."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import torch

from data.store.encoder import Encoder
from data.store.stores import Stores
from data.store.vocabulary import Vocabulary
from models.architectures import build_network, configure, spec_for
from models.device.hardware import cpu_name, use_threads
from models.device.memory import PASS_BYTES_ON_A_CPU, free_memory
from models.network import ModelSpec
from models.settings import Decoding, Parameters, Value
from models.training.self_critical import BATCH_FACTOR
from models.training.timing import latency_ms
from search.own_process import in_own_process
from search.record.journal import ModelProfile

_OF_THE_NETWORK = {"architecture", "features", "min_token_count"}
_OF_THE_TRAINER = Parameters.model_fields.keys() - _OF_THE_NETWORK
_DROPOUTS = {"image_dropout", "embedding_dropout", "output_dropout", "residual_dropout"}
_OF_LORA = {"lora_alpha", "lora_dropout"}
_ONLY_IN_TRAINING = _OF_THE_TRAINER | _DROPOUTS | {"init", "label_smoothing"} | _OF_LORA
_SHARE_OF_FREE_MEMORY = 0.5
_WORDS_PER_CAPTION = 16
_BYTES_OF_A_PROCESS = 10**9  # with torch and transformers


class _Sizes(NamedTuple):
    """A network's weights, those of them that are trained, and what else takes memory."""

    parameters: int
    trained: int
    frozen_bytes: int
    activations_per_word: int


class ModelProfiler:
    """Counts parameters and times decoding, once for all configurations that share a network.

    Two timings of one network would differ, so the first is kept.

    Args:
        data: The stores, or else the numbers of features and of tokens to assume.
        decodings: The space's options. The slowest is timed, so a limit holds whichever wins.
        is_on_driver: Whether this machine drives the run, and does not just send it to a cluster.
    """

    def __init__(
        self, data: Stores | tuple[int, int], decodings: Iterable[Decoding], *, is_on_driver: bool
    ) -> None:
        self.decoding = max(decodings, key=lambda d: (d.beam_width * d.max_length, d.sort_key))
        self.is_on_driver, self.timings = is_on_driver, 0
        self._data, self._inputs = data, cache(self._encoder_and_vocabulary_size)
        self._profiles: dict[Hashable, ModelProfile] = {}
        self._faults: dict[Hashable, str] = {}
        self._recorded: set[Hashable] = set()

    def spec(self, values: Mapping[str, Value]) -> ModelSpec:
        chosen = configure(values)
        return spec_for(chosen, *self._inputs(chosen.features, chosen.min_token_count))

    def network(self, values: Mapping[str, Value]) -> Hashable:
        """A key that is equal for configurations which differ only in how they are trained."""
        return _network_of(self.spec(values))

    def profile(self, values: Mapping[str, Value], *, timed: bool = False) -> ModelProfile:
        """Its size, and its latency if that is known or asked for. `fault` explains any gap."""
        network = _network_of(spec := self.spec(values))
        known = self._profiles.get(network, ModelProfile())
        if network in self._faults:
            return known
        try:
            count = parameter_count(spec) if (count := known.parameter_count) is None else count
            known = known.model_copy(update={"parameter_count": count})
            if timed and known.latency_ms is None:
                self.timings += 1
                _require_memory(count)
                took = latency_of(spec, self.decoding)
                known = ModelProfile(parameter_count=count, latency_ms=took, timed_on=cpu_name())
        except Exception as error:  # A custom architecture can raise anything.
            self._faults[network] = f"{type(error).__name__}: {error}"
        self._profiles[network] = known
        return known

    def fault(self, values: Mapping[str, Value]) -> str | None:
        """The error that kept its network from being measured, if any did."""
        return self._faults.get(self.network(values))

    def load(self, values: Mapping[str, Value], recorded: ModelProfile) -> None:
        """Use a latency that a run has recorded. Of several for one network, the first counts."""
        if recorded.latency_ms is None:
            return
        if (network := self.network(values)) not in self._recorded:
            self._recorded.add(network)
            self._profiles[network] = recorded

    def _encoder_and_vocabulary_size(self, label: str, min_count: int) -> tuple[Encoder, int]:
        if isinstance(data := self._data, tuple):
            return Encoder(name=None, feature_size=data[0]), data[1]
        return data[label].manifest.encoder, Vocabulary.size_at(data[label], min_count)


def shapes_network(name: str) -> bool:
    """Whether a parameter changes the network, and not only how it is trained."""
    return name not in _ONLY_IN_TRAINING


def parameter_count(spec: ModelSpec) -> int:
    return _sizes(spec).parameters


def latency_of(spec: ModelSpec, decoding: Decoding) -> float:
    """In milliseconds. A base model is timed in another process, so the driver never holds it."""
    timing = partial(_time, spec.parameters.model_dump(), replace(spec, parameters=Parameters()))
    return in_own_process(partial(timing, decoding)) if spec.base else latency_ms(spec, decoding)


def training_bytes(spec: ModelSpec, most_activations: float = math.inf) -> int:
    """An estimate, without the store, and without what Python and torch themselves take."""
    chosen, sizes = spec.parameters, _sizes(spec)
    # Weights, gradients, the best epoch's weights, and the optimizer's one or two averages.
    copies = 4 if chosen.optimizer == "sgd" else 5
    # A self-critical batch is larger, and keeps its logits.
    captions = chosen.batch_size * (2 * BATCH_FACTOR if chosen.self_critical_epochs else 1)
    activations = 4 * captions * _WORDS_PER_CAPTION * sizes.activations_per_word
    return sizes.frozen_bytes + 4 * copies * sizes.trained + int(min(activations, most_activations))


def worker_bytes(spec: ModelSpec) -> int:
    """The memory that a worker needs on its node for a base model, or 0 if it holds none."""
    return _BYTES_OF_A_PROCESS + training_bytes(spec, PASS_BYTES_ON_A_CPU) if spec.base else 0


def _time(values: dict[str, Value], spec: ModelSpec, decoding: Decoding) -> float:
    """`values` come apart from `spec`, since the class of a configuration does not pickle."""
    use_threads(1)
    return latency_ms(replace(spec, parameters=configure(values)), decoding)


@cache
def _sizes(spec: ModelSpec) -> _Sizes:
    try:
        with torch.device("meta"):  # Shapes only: nothing is allocated.
            network = build_network(spec)
    except Exception:  # A custom `__init__` may read a tensor's values, which meta tensors lack.
        with torch.random.fork_rng(devices=[]):
            network = build_network(spec)
    counts = network.parameter_count, network.trained_count
    return _Sizes(*counts, network.frozen_bytes, network.activations_per_word)


def _network_of(spec: ModelSpec) -> Hashable:
    options = tuple(pair for pair in spec.parameters if shapes_network(pair[0]))
    precision = spec.base and spec.parameters.precision  # A base model also decodes in it.
    return options, precision, replace(spec, parameters=Parameters())


def _require_memory(parameter_count: int) -> None:
    """Refuse to build a huge network, since the system would kill the whole run for it."""
    if 4 * parameter_count > _SHARE_OF_FREE_MEMORY * free_memory():
        raise MemoryError(f"{parameter_count:,} parameters are too many to time on this machine")

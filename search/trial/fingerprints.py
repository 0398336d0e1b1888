"""Checking that a user's metric and architectures compute what they did when a run recorded them.

Hashes of their files miss data files, the environment and late imports, so each score is kept with
the means to test the code that made it:

    metric          its score for made-up captions, and the real captions behind each score
    architecture    each training's answer to the probe, before its first step

Workers ask before they report, and the driver before it continues a run or takes one over. Slow
code is asked less often: see `Throttle`.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch

from data.errors import InputError, MachineError, first_few
from data.store.reader import Store
from data.store.stores import Stores, label_in
from data.store.vocabulary import Vocabulary
from models.architectures import configure
from models.evaluation import Evaluator
from models.global_state import running_network
from models.history import best_epoch
from models.metrics.custom import find_metric, gives_score, is_random, made_up_captions, try_metric
from models.metrics.registry import Metric
from models.metrics.scores import Sentence
from models.network import Network
from models.plugins import code_hashes, edited_files, is_custom, module_of, top_module
from models.probe import gives_answer, take_answer
from models.probe_answer import ProbeAnswer
from models.settings import Value
from models.throttle import FREE_SECONDS, SHARE_OF_TIME, Throttle
from models.training.checkpoint import LostCheckpointError, read_best_weights, require_loss
from models.training.trainer import initial_network
from search.record.folder import RunFolder, read_state
from search.record.journal import TrialStarted, unpack_captions
from search.record.state import RunState, TrialRecord
from search.space.identity import completed

_Item = TypeVar("_Item")

_FEWEST_TESTS = 2  # The driver tests this many records, however long they take.
_NOISE_LENGTH = 10_007  # A prime, so that the rows of a weight get different noise.
_PUT_IT_BACK = (
    "A file, a module or a variable that it uses has changed, or differs in a worker, which has a "
    "folder of its own. Put that right, or choose a new --out."
)

_throttles_on: WeakKeyDictionary[Store, dict[str, Throttle]] = WeakKeyDictionary()
"""For this process's probes of each architecture, which build a network and fill its weights."""


@dataclass(frozen=True)
class Fingerprints:
    """What a worker holds a training's metric and architecture to."""

    metric_score: float | None = None
    first_training: tuple[TrialStarted, ProbeAnswer] | None = None
    """The run's first with this architecture and store, and its network's answer."""
    keeps_preset_weights: bool = True

    @classmethod
    def of(cls, folder: RunFolder, run_state: RunState, record: TrialRecord) -> "Fingerprints":
        kind = _kind_of(record)
        if not (run_state.objective.is_custom or is_custom(kind[0])):
            return cls()
        run, alike = folder.description(), (r for r in run_state.trainings if _kind_of(r) == kind)
        return cls(run.data.metric_score, next(_answers(alike), None), run.keeps_preset_weights)

    def require_same_metric(self, metric: Metric, store: Store) -> None:
        if self.metric_score is None:
            return
        if not gives_score(metric.name, made_up_captions(store), store, self.metric_score):
            raise MachineError(
                f"{metric.name} gives other scores than when the run began. {_PUT_IT_BACK}"
            )

    def require_same_network(self, store: Store) -> None:
        if not self.first_training:
            return
        start, answer = self.first_training
        architecture = str(start.parameters["architecture"])
        if not (throttle := _throttle(architecture, store)).allows_more:
            return
        with throttle.counting():
            is_alike = _answers_alike(start, answer, store, self.keeps_preset_weights)
        if not is_alike:
            raise MachineError(
                f"{architecture} computes something else than for {start.key}. {_PUT_IT_BACK}"
            )


def first_answer(
    parameters: dict[str, Value], seed: int, store: Store, keeps_presets: bool, max_length: int
) -> ProbeAnswer | None:
    """What the journal is to keep of a new training's network, if its architecture is custom."""
    architecture = str(parameters["architecture"])
    if not (is_custom(architecture) and (throttle := _throttle(architecture, store)).allows_more):
        return None
    with throttle.counting():
        return take_answer(_network_to_probe(parameters, seed, store, keeps_presets), max_length)


def changed_code(stores: Stores, folder: RunFolder) -> list[str]:
    """How the user's code acts otherwise than in the run so far, though no file was edited."""
    run, trainings, changes = folder.description(), read_state(folder).trainings, []
    if run.objective.is_custom and scores_otherwise(folder, stores.first, is_edited=False):
        changes.append(f"{run.objective.name} now gives other scores to the same captions")
    for architecture in dict.fromkeys(_kind_of(record)[0] for record in trainings):
        records = [record for record in trainings if _kind_of(record)[0] == architecture]
        if is_custom(architecture) and computes_otherwise(folder, records, stores):
            changes.append(f"{architecture} now computes something else")
    return changes


def require_the_runs_metric(folder: RunFolder, trained_on: Store | None) -> None:
    """Refuse a custom objective that is not the one which chose the run's winner.

    Without the run's store it cannot be tested, so its module must be as it was.
    """
    if not (objective := (run := folder.description()).objective).is_custom:
        return
    find_metric(name := objective.name)
    edits = edited_files(run.code, code_hashes([name], [Path.cwd()]))
    edited = first_few([file for file in edits if module_of(file) == top_module(name)])
    if trained_on and scores_otherwise(folder, trained_on, is_edited=bool(edited)):
        cause = f"{edited} was edited" if edited else "Something that it uses has changed"
        raise InputError(
            f"{name} gives other scores than in {folder.path}, so it is not the metric that chose "
            f"the winner. {cause}: undo that, or search again under the new metric."
        )
    if edited and not trained_on:
        raise InputError(
            f"{edited} was edited since {folder.path} ran, and without that run's store {name} "
            f"cannot be tested. Undo the edit, or put the store back at {run.data.path}."
        )


def scores_otherwise(folder: RunFolder, store: Store, *, is_edited: bool) -> bool:
    """Whether a run's custom metric gives any of the run's captions another score than it did.

    If its code `is_edited`, it may not be random, and the tests may take a share of the run's time.
    """
    run, run_state = folder.description(), read_state(folder)
    name, data = run.objective.name, run.data
    seconds = SHARE_OF_TIME * sum(r.seconds for r in run_state.trainings) if is_edited else 0
    scored = chain(_winners_captions(folder, name), _journals_captions(run_state))
    if data.metric_score is not None:
        scored = chain([(made_up_captions(store), data.metric_score)], scored)
    elif data.metric_check != try_metric(name, store) and (is_edited or not is_random(name, store)):
        return True
    return not all(
        gives_score(name, captions, store, score, exactly=is_edited)
        for captions, score in _as_time_allows(scored, seconds)
    )


def computes_otherwise(
    folder: RunFolder, records: Sequence[TrialRecord], stores: Mapping[str, Store]
) -> bool:
    """Whether the networks of these trainings of a run, built anew, act otherwise than they did.

    One with no answer to the probe is tested by the loss of its checkpoint, if it still has that.
    """
    keeps_presets = folder.description().keeps_preset_weights

    def is_alike(record: TrialRecord) -> bool:
        store = stores[label_in(record.start.parameters)]
        if answer := record.reports[0].probe:
            return _answers_alike(record.start, answer, store, keeps_presets)
        return _gives_its_loss(record, folder.checkpoint(record.key), store)

    testable = (
        record
        for record in records
        if record.reports and (record.reports[0].probe or folder.checkpoint(record.key).exists())
    )
    with suppress(OSError, ImportError):  # What it needs may be on a cluster's nodes alone.
        return not all(map(is_alike, _as_time_allows(testable)))
    return False


def starts_otherwise(records: Sequence[TrialRecord], stores: Mapping[str, Store]) -> bool:
    """Whether keeping what `__init__` sets may give any of these trainings other weights."""

    def is_affected(start: TrialStarted) -> bool:
        store = stores[label_in(start.parameters)]
        kept, overwritten = (
            _network_to_probe(start.parameters, start.seed, store, keeps).parameters()
            for keeps in (True, False)
        )
        return not all(map(torch.equal, kept, overwritten))

    with suppress(OSError, ImportError):
        return any(map(is_affected, _as_time_allows(r.start for r in records if r.reports)))
    return True


def _throttle(architecture: str, store: Store) -> Throttle:
    return _throttles_on.setdefault(store, {}).setdefault(architecture, Throttle())


def _kind_of(record: TrialRecord) -> tuple[str, str]:
    """A training's architecture, and the label of its store."""
    return str(record.start.parameters["architecture"]), label_in(record.start.parameters)


def _answers(records: Iterable[TrialRecord]) -> Iterator[tuple[TrialStarted, ProbeAnswer]]:
    for record in records:
        if record.reports and (answer := record.reports[0].probe):
            yield record.start, answer


def _answers_alike(
    start: TrialStarted, answer: ProbeAnswer, store: Store, keeps_presets: bool
) -> bool:
    def build() -> Network:
        return _network_to_probe(start.parameters, start.seed, store, keeps_presets)

    try:
        if gives_answer(network := build(), answer):
            return True
        # Weights from a generator that no seed reaches never give one answer twice.
        return not all(map(torch.equal, network.parameters(), build().parameters()))
    except (OSError, ImportError, MemoryError):
        raise
    except Exception:  # The user's code can raise anything, and did not before.
        return False


def _gives_its_loss(record: TrialRecord, checkpoint: Path, store: Store) -> bool:
    """False if a training's best weights give another validation loss than they did."""
    try:
        weights, history = read_best_weights(checkpoint, owner=None)
    except LostCheckpointError:
        return True
    if history[0].val_loss != record.epochs[0].val_loss:  # They are another training's.
        return True
    chosen, seed = configure(completed(record.start.parameters)), record.start.seed
    vocabulary = Vocabulary.from_store(store, chosen.min_token_count)
    # An error may mean only that it needs a GPU. Its worker checks the same loss.
    with suppress(RuntimeError, AssertionError), running_network(chosen.architecture, seed):
        (network := initial_network(chosen, store, vocabulary, seed)).load_state_dict(weights)
        validation = Evaluator(network, vocabulary, store, "val", seed)
        try:
            require_loss(validation, best_epoch(history).val_loss)
        except ValueError:
            return False
    return True


def _network_to_probe(
    parameters: dict[str, Value], seed: int, store: Store, keeps_presets: bool
) -> Network:
    """A training's initial network, plus fixed noise, so that no zero weight hides a layer."""
    chosen = configure(completed(parameters))
    vocabulary = Vocabulary.from_store(store, chosen.min_token_count)
    network = initial_network(chosen, store, vocabulary, seed, keeps_presets)
    noise = np.random.RandomState(0).normal(size=_NOISE_LENGTH).astype(np.float32)
    for weight in (w.detach() for w in network.parameters() if w.is_floating_point()):
        size = weight.shape[-1] ** -0.5 if weight.dim() > 1 and weight.numel() else 0.1
        weight += torch.from_numpy(np.resize(size * noise, weight.shape)).to(weight)
    return network


def _winners_captions(folder: RunFolder, name: str) -> Iterator[tuple[list[Sentence], float]]:
    """The exported validation captions, each as one token, and their score."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # A run can do without this file.
        results = json.loads((folder.path / "val_captions.json").read_bytes())
        score = fmean(result["scores"][name] for result in results)
        if len(results) == folder.description().data.images["val"]:  # A reused model may lack some.
            yield [[result["caption"]] for result in results], score


def _journals_captions(run_state: RunState) -> Iterator[tuple[list[Sentence], float]]:
    """The captions behind the journal's scores, and each score. The best trial's come first."""
    for record in [*run_state.ranking(), *run_state.retrainings.values()]:
        if record.end and record.end.captions:
            yield unpack_captions(record.end.captions), record.end.decodings[0].score
        for report in reversed(record.reports):
            if report.captions:
                yield unpack_captions(report.captions), report.result.objective


def _as_time_allows(items: Iterable[_Item], more_seconds: float = 0) -> Iterator[_Item]:
    deadline = time.monotonic() + FREE_SECONDS + more_seconds
    for number, item in enumerate(items):
        if number >= _FEWEST_TESTS and time.monotonic() > deadline:
            return
        yield item

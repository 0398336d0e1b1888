"""The model of a run that `--reuse` names, which the new run delivers if it finds no better.

It is copied and scored before the search begins. So the earlier run may then be deleted, and the
time that the scoring takes is known to the budget. Each model has a folder in the run's `reused/`.

It is scored on the validation photos that it was not trained on. Those that only chose it count,
since they choose the new winner too. The test split is scored without either kind.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from data.errors import InputError
from data.io.files import digest_of, read_versioned, require_plain, write_json
from data.store.copies import Rows
from data.store.reader import Split, Store
from data.store.stores import Stores
from data.store.tokenizer import tokenizer_for
from data.store.vocabulary import Tokenizer, Written
from models.device.hardware import threads_restored, usable_cores, use_threads
from models.evaluation import Evaluation, Evaluator
from models.global_state import running_network
from models.metrics import score_captions
from models.metrics.registry import Metric
from models.network import Network
from models.plugins import is_custom
from models.saved.encoder_files import find_encoder_weights
from models.saved.folder import (
    DESCRIPTION,
    VOCABULARY,
    WEIGHTS,
    Description,
    read_description,
    read_network,
)
from models.saved.inputs import open_fitting_store
from models.saved.seen import SEEN, read_seen_photos, write_seen_photos
from models.training.timing import latency_ms
from search.own_process import in_own_process
from search.record.best_config import config_of
from search.record.folder import RunFolder
from search.record.migrate import RUN_VERSION
from search.record.pinned_stores import store_of
from search.record.summary import Best, Fingerprint, Origin, WinnerScores
from search.scheduler.earlier_run import EarlierRun, with_label
from search.space import ModelLimits, Space

_KEPT, _RECORD = "reused", "baseline.json"
_FEWEST_PHOTOS = 2  # With one, CIDEr is 0 and there is no interval.
_NO_ROWS: Rows = np.empty(0, np.intp)


@dataclass(frozen=True)
class LoadedModel:
    """A saved model's network, with the store whose photos it is to caption."""

    network: Network
    vocabulary: Tokenizer
    store: Store
    about: Description

    @property
    def seed(self) -> int:
        return self.about.seed

    def evaluator(self, split: Split, left_out: Rows) -> Evaluator:
        store = self.store.without(left_out)
        return Evaluator(self.network, self.vocabulary, store, split, self.seed)


class KeptModel(BaseModel):
    """An earlier run's model, with its captions and scores on this run's store."""

    format_version: int = RUN_VERSION
    best: Best
    """As the earlier run gave it, but with `reused_from`, and this run's label for the store."""
    training: Fingerprint
    """Of the split that it was trained on."""
    val: Evaluation
    test: Evaluation
    texts: dict[Split, list[str]] = {}
    """A pretrained model's captions as it wrote them, which their words do not tell."""
    folder: Annotated[Path, Field(exclude=True)] = Path()
    """Where the run keeps its `model/`. It is set on reading."""

    def left_out(self, store: Store) -> dict[Split, list[int]]:
        """The places in each held-out split of the photos that it was not scored on."""
        scored: dict[Split, set[str]] = {"val": {*self.val.images}, "test": {*self.test.images}}
        return {
            split: [n for n, name in enumerate(store.image_names(split)) if name not in names]
            for split, names in scored.items()
        }

    def scored_part(self, store: Store) -> Store:
        """The store without those photos."""
        for split, places in self.left_out(store).items():
            store = store.without(store.rows(split)[places])
        return store

    def load(self, store: Store) -> LoadedModel:
        about = read_description(self.folder)
        return LoadedModel(*_read_network(self.folder, about), self.scored_part(store), about)


def kept_models(run: RunFolder) -> list[KeptModel]:
    """The earlier runs' models that `run` has taken in."""
    models = []
    for file in sorted(run.path.glob(f"{_KEPT}/*/{_RECORD}")):
        remedy = f"Restore it, or delete {file.parent} to do without that earlier model."
        models.append(read_versioned(file, KeptModel, remedy, RUN_VERSION))
        (model := models[-1]).folder = file.parent / "model"
        for split, texts in model.texts.items():
            captions = (model.val if split == "val" else model.test).captions
            captions[:] = map(Written, captions, texts)
    return models


def keep_model(earlier: EarlierRun, space: Space, stores: Stores, run: RunFolder) -> KeptModel:
    """Copy a finished run's model into `run`, and score it there.

    Raises:
        InputError: It cannot stand beside this run's winner, for the reason given.
    """
    _with_origin(earlier)  # First, since a run that has not finished has no model either.
    about = read_description(earlier.folder.path / "model")
    _require_named_architecture(about, space)
    keep = partial(_keep, earlier, space.limits, space.objective, run)
    if about.kind != "adapter":
        return keep(stores)
    paths = {label: store.path for label, store in stores.items()}
    return in_own_process(partial(_on_stores_at, paths, keep))


def _on_stores_at(paths: dict[str, Path], keep: Callable[[Stores], KeptModel]) -> KeptModel:
    return keep(Stores({label: Store(path) for label, path in paths.items()}))


def _keep(
    earlier: EarlierRun, limits: ModelLimits, objective: Metric, run: RunFolder, stores: Stores
) -> KeptModel:
    source, (best, origin) = earlier.folder.path / "model", _with_origin(earlier)
    network, vocabulary = _read_network(source, about := read_description(source))
    _require_within_limits(network, about, limits)
    label = _fitting_store(stores, about, network, origin.store_hash)
    model = LoadedModel(network, vocabulary, stores[label], about)
    is_its_own_store = model.store.content_hash == origin.store_hash
    changes = {"parameters": with_label(best.parameters, label), "decoding": about.decoding}
    with _new_entry(source, run) as entry:
        if SEEN not in about.files:
            trained_on = model.store if is_its_own_store else _training_store(earlier, best)
            _add_seen_photos(entry / "model", trained_on)
        with threads_restored(), running_network(network.spec.parameters.architecture, about.seed):
            use_threads(min(best.threads, usable_cores()))  # The same rounding as in its run.
            val, test = (_NO_ROWS, _NO_ROWS) if is_its_own_store else _seen(model, entry, earlier)
            kept = KeptModel(
                best=best.model_copy(update=changes),
                training=WinnerScores.read(earlier.folder.path).fingerprints["train"],
                val=_evaluate(model, "val", val, objective),
                test=_evaluate(model, "test", test, objective),
            )
        if about.kind == "adapter":
            kept.texts["val"] = list(map(vocabulary.text, kept.val.captions))
            kept.texts["test"] = list(map(vocabulary.text, kept.test.captions))
        write_json(entry / _RECORD, kept.model_dump(mode="json"))
    return kept


def copy_model(source: Path, copy: Path) -> None:
    """Copy a model's own files to a new folder, with any encoder that it carries."""
    about = read_description(source)
    read_seen_photos(source, about.files)  # Refuses a damaged one.
    copy.mkdir(parents=True)
    for name in (DESCRIPTION, VOCABULARY, WEIGHTS, *({SEEN} & about.files.keys())):
        shutil.copyfile(source / name, copy / name)
    if (encoder := find_encoder_weights(source, about.encoder)) and encoder.parent == source:
        (shutil.copytree if encoder.is_dir() else shutil.copyfile)(encoder, copy / encoder.name)


@contextmanager
def _new_entry(model: Path, run: RunFolder) -> Iterator[Path]:
    """Yield a draft with a copy of the model, which goes into `reused/` if the block succeeds.

    It is named by its content, so a model that several runs have is kept once.
    """
    content = f"{digest_of(model / WEIGHTS)} {read_description(model).decoding}"
    place = run.path / _KEPT / hashlib.sha256(content.encode()).hexdigest()[:16]
    require_plain([place.parent])
    with tempfile.TemporaryDirectory(prefix=f".{_KEPT}.draft-", dir=run.path) as scratch:
        copy_model(model, (draft := Path(scratch, place.name)) / "model")
        yield draft
        place.parent.mkdir(exist_ok=True)
        if not place.exists():
            draft.rename(place)


def _with_origin(earlier: EarlierRun) -> tuple[Best, Origin]:
    """The run's winner, and the run that trained it, which may be an earlier one still."""
    if earlier.summary is None:
        raise InputError("That run has not finished, or its summary is damaged.")
    if (best := earlier.summary.best).reused_from:
        return best, best.reused_from
    origin = Origin(
        run=earlier.folder.path.name,
        trial=best.trial,
        store_hash=earlier.about.data.used_by(best.parameters).hash,
        config=config_of(earlier.about, best),
    )
    return best.model_copy(update={"trial": 0, "reused_from": origin}), origin


def _read_network(folder: Path, about: Description) -> tuple[Network, Tokenizer]:
    """Load it on the CPU, since a driver leaves the GPUs to the trials."""
    return read_network(folder, about, trust_code=False, device="cpu")


def _require_named_architecture(about: Description, space: Space) -> None:
    """A run may come from anyone, so only the user's space says which modules are imported."""
    architecture = str(about.parameters.get("architecture"))
    named = space.parameters.choices_and_bounds("architecture")
    if is_custom(architecture) and architecture not in named:
        raise InputError(f"It needs {architecture}, which this space does not name. Add that.")


def _require_within_limits(network: Network, about: Description, limits: ModelLimits) -> None:
    if (most := limits.parameter_count) and (count := network.parameter_count) > most:
        raise InputError(f"It has {count:,} parameters, over the limit of {most:,}.")
    longest = limits.latency_ms
    if longest and (took := latency_ms(network.spec, about.decoding)) > longest:
        raise InputError(f"It takes {took:g} ms, over the limit of {longest:g}.")


def _fitting_store(stores: Stores, about: Description, network: Network, trained_on: str) -> str:
    """The label of the store that it was trained on, or else of the first from its encoder."""
    for label, store in stores.items():
        if store.content_hash == trained_on:
            return label
    refusals, needs_grid = [], network.spec.grid is not None
    for label, store in stores.items():
        try:
            open_fitting_store(str(store.path), "val", about.encoder, needs_grid=needs_grid)
        except InputError as error:
            refusals.append(error)
        else:
            return label
    raise refusals[0]


def _training_store(earlier: EarlierRun, best: Best) -> Store:
    data = earlier.about.data.used_by(best.parameters)
    if store := store_of(data, earlier.folder.path):
        return store
    raise InputError(
        "It has no record of the photos that it was trained on, so they cannot be left out. "
        f"Put its store back at {data.path}."
    )


def _add_seen_photos(model: Path, trained_on: Store) -> None:
    """Give a model that has no record of its photos one, which `evaluate` will need too."""
    write_seen_photos(model, trained_on)
    files = {name: digest_of(model / name) for name in (VOCABULARY, WEIGHTS, SEEN)}
    write_json(
        model / DESCRIPTION, json.loads((model / DESCRIPTION).read_bytes()) | {"files": files}
    )


def _seen(model: LoadedModel, entry: Path, earlier: EarlierRun) -> tuple[Rows, Rows]:
    """The validation rows that it was trained on, and the test rows that it has seen at all."""
    photos = read_seen_photos(entry / "model", read_description(entry / "model").files)
    assert photos
    val, test = (photos.twins_in(model.store, split) for split in ("val", "test"))
    return np.setdiff1d(val, _chosen_on(model, earlier)), test


def _chosen_on(model: LoadedModel, earlier: EarlierRun) -> list[int]:
    """The validation rows that were the earlier run's validation photos too.

    The record of seen photos does not say in which split each was. A name alone may have gone to
    another photo, so the model must also write the caption that it wrote for that name then.
    """
    try:
        results = json.loads((earlier.folder.path / "val_captions.json").read_bytes())
        before = {result["image_id"]: result["caption"] for result in results}
    except (OSError, ValueError, KeyError, TypeError):  # A run can do without this file.
        return []
    evaluator = model.evaluator("val", left_out=_NO_ROWS)
    texts = map(model.vocabulary.text, evaluator.caption(model.about.decoding))
    photos = zip(model.store.rows("val").tolist(), evaluator.images, texts, strict=True)
    return [row for row, name, text in photos if before.get(name) == text]


def _evaluate(model: LoadedModel, split: Split, left_out: Rows, objective: Metric) -> Evaluation:
    if len(left_out) and len(model.store.rows(split)) - len(left_out) < _FEWEST_PHOTOS:
        raise InputError(f"It has seen this store's {split} photos, so too few are left to score.")
    evaluation = model.evaluator(split, left_out).evaluate(model.about.decoding, objective)
    # The store may have another version of the tokenizer than the model was trained with.
    texts = list(map(model.vocabulary.text, evaluation.captions))
    captions = list(map(tokenizer_for(texts, model.store.manifest.tokenizer), texts))
    if captions == evaluation.captions:
        return evaluation
    scores = evaluation.scores | score_captions(captions, evaluation.references)
    return replace(evaluation, captions=captions, scores=scores)

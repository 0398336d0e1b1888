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
from dataclasses import dataclass, replace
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
from data.store.vocabulary import Vocabulary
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
from search.record.best_config import config_of
from search.record.folder import RunFolder
from search.record.migrate import RUN_VERSION
from search.record.pinned_stores import store_of
from search.record.summary import Best, Fingerprint, Origin, WinnerScores
from search.scheduler.earlier_run import EarlierRun, with_label
from search.space import Space

_KEPT, _RECORD = "reused", "baseline.json"
_FEWEST_PHOTOS = 2  # With one, CIDEr is 0 and there is no interval.


@dataclass(frozen=True)
class LoadedModel:
    """A saved model's network, with the store whose photos it is to caption."""

    network: Network
    vocabulary: Vocabulary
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
    folder: Annotated[Path, Field(exclude=True)] = Path()
    """Where the run keeps its `model/`. It is set on reading."""

    def load(self, store: Store) -> LoadedModel:
        """The model, on the store without the held-out photos that it was not scored on."""
        scored: dict[Split, set[str]] = {"val": {*self.val.images}, "test": {*self.test.images}}
        for split, names in scored.items():
            is_left_out = [name not in names for name in store.image_names(split)]
            store = store.without(store.rows(split)[is_left_out])
        about = read_description(self.folder)
        return LoadedModel(*_read_network(self.folder, about), store, about)


def kept_models(run: RunFolder) -> list[KeptModel]:
    """The earlier runs' models that `run` has taken in."""
    models = []
    for file in sorted(run.path.glob(f"{_KEPT}/*/{_RECORD}")):
        remedy = f"Restore it, or delete {file.parent} to do without that earlier model."
        models.append(read_versioned(file, KeptModel, remedy, RUN_VERSION))
        models[-1].folder = file.parent / "model"
    return models


def keep_model(earlier: EarlierRun, space: Space, stores: Stores, run: RunFolder) -> KeptModel:
    """Copy a finished run's model into `run`, and score it there.

    Raises:
        InputError: It cannot stand beside this run's winner, for the reason given.
    """
    source, best = earlier.folder.path / "model", _with_origin(earlier)
    about = read_description(source)
    architecture = str(about.parameters.get("architecture"))
    named = space.parameters.choices_and_bounds("architecture")
    if is_custom(architecture) and architecture not in named:
        raise InputError(f"It needs {architecture}, which this space does not name. Add that.")
    network, vocabulary = _read_network(source, about)
    _require_within_limits(network, about, space)
    assert best.reused_from
    label = _fitting_store(stores, about, network, best.reused_from.store_hash)
    model = LoadedModel(network, vocabulary, stores[label], about)
    parameters = with_label(best.parameters, label)
    with tempfile.TemporaryDirectory(prefix=f".{_KEPT}.draft-", dir=run.path) as scratch:
        (copy := Path(scratch, "kept", "model")).mkdir(parents=True)
        _copy(source, about, copy)
        is_own = model.store.content_hash == best.reused_from.store_hash
        if SEEN not in about.files:
            _add_seen_photos(copy, model.store if is_own else _training_store(earlier, best))
        with threads_restored(), running_network(architecture, about.seed):
            use_threads(min(best.threads, usable_cores()))  # The same rounding as in its run.
            val, test = (np.empty(0, np.intp),) * 2 if is_own else _seen(model, copy, earlier)
            kept = KeptModel(
                best=best.model_copy(update={"parameters": parameters, "decoding": about.decoding}),
                training=WinnerScores.read(earlier.folder.path).fingerprints["train"],
                val=_evaluate(model, "val", val, space.objective),
                test=_evaluate(model, "test", test, space.objective),
            )
        write_json(copy.parent / _RECORD, kept.model_dump(mode="json"))
        require_plain([run.path / _KEPT])
        (run.path / _KEPT).mkdir(exist_ok=True)
        # Several runs may have one model, which is then kept once.
        name = hashlib.sha256(f"{digest_of(copy / WEIGHTS)} {about.decoding}".encode()).hexdigest()
        if not (place := run.path / _KEPT / name[:16]).exists():
            copy.parent.rename(place)
    return kept


def _with_origin(earlier: EarlierRun) -> Best:
    """The run's winner, naming the run that trained it, which may be an earlier one still."""
    if earlier.summary is None:
        raise InputError("That run has not finished, or its summary is damaged.")
    if (best := earlier.summary.best).reused_from:
        return best
    origin = Origin(
        run=earlier.folder.path.name,
        trial=best.trial,
        store_hash=earlier.about.data.used_by(best.parameters).hash,
        config=config_of(earlier.about, best),
    )
    return best.model_copy(update={"trial": 0, "reused_from": origin})


def _read_network(folder: Path, about: Description) -> tuple[Network, Vocabulary]:
    """Load it on the CPU, since a driver leaves the GPUs to the trials."""
    return read_network(folder, about, trust_code=False)


def _require_within_limits(network: Network, about: Description, space: Space) -> None:
    if (most := space.limits.parameter_count) and (count := network.parameter_count) > most:
        raise InputError(f"It has {count:,} parameters, over the limit of {most:,}.")
    if (longest := space.limits.latency_ms) and (
        took := latency_ms(network.spec, about.decoding)
    ) > longest:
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


def _copy(source: Path, about: Description, copy: Path) -> None:
    """Copy a model's own files, with any encoder that it carries, and nothing else."""
    read_seen_photos(source, about.files)  # Refuses a damaged one.
    for name in (DESCRIPTION, VOCABULARY, WEIGHTS, *({SEEN} & about.files.keys())):
        shutil.copyfile(source / name, copy / name)
    if (encoder := find_encoder_weights(source, about.encoder)) and encoder.parent == source:
        (shutil.copytree if encoder.is_dir() else shutil.copyfile)(encoder, copy / encoder.name)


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


def _seen(model: LoadedModel, folder: Path, earlier: EarlierRun) -> tuple[Rows, Rows]:
    """The validation rows that it was trained on, and the test rows that it has seen at all."""
    photos = read_seen_photos(folder, read_description(folder).files)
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
    evaluator = model.evaluator("val", left_out=np.empty(0, np.intp))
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

"""`train`: one configuration, with no Ray."""

import os
from pathlib import Path
from typing import Any

from data.errors import InputError
from data.io.files import write_json
from data.io.publishing import check_output, publishing
from data.store.reader import Store
from models.device.hardware import usable_cores, use_threads
from models.history import best_epoch
from models.metrics.java import Meteor
from models.network import ModelSpec
from models.training.gpu_test import refuse_faulty_gpu
from models.training.trainer import Trainer
from search.api.arguments import Count, DataGiven, File, Overrides, Seed, SpaceGiven
from search.api.stores import open_stores, space_on
from search.console.output import note
from search.console.progress import describe_epoch
from search.constraints.data_checks import check_fit, warn_of_slow_precision
from search.constraints.limits import constraints_on, largest_model
from search.constraints.profiler import parameter_count
from search.record.description import DataRecord
from search.record.intervals import samples_of
from search.record.outputs import METRICS, TRAINING
from search.record.privacy import without_folders, without_paths
from search.record.scores import scores_on
from search.results.card import write_trainings_card
from search.space import Space
from search.space.loading import fit_space
from search.trial.export import export
from search.trial.fingerprints import Fingerprints

# Even beside a GPU, the host holds the best weights and the file that is made of them.
_COPIES_AT_LEAST = 2


def train(
    space: SpaceGiven,
    *,
    out: File,
    data: DataGiven | None = None,
    seed: Seed = 0,
    set: Overrides = (),
    threads: Count | None = None,
) -> dict[str, Any]:
    """Train and score a space's one configuration into `out`. Returns what metrics.json holds."""
    resolved, out = space_on(space, data, set), Path(out)
    check_training(resolved, out)  # before any download
    stores = open_stores(resolved)
    record = check_fit(resolved := fit_space(resolved, stores), stores)
    constraints = constraints_on(resolved, stores)
    parameters, objective = resolved.only_configuration(), resolved.objective
    store, max_length = stores[parameters.features], resolved.max_length
    if spec := largest_model(constraints):  # If there is none, the trainer says why.
        _require_memory(spec)
    refuse_faulty_gpu()
    use_threads(threads := threads or _default_threads())
    trainer = Trainer(store, parameters, seed=seed, objective=objective, max_length=max_length)
    warn_of_slow_precision(resolved, trainer.network.device.type)
    with publishing(out, TRAINING, check=True) as draft:
        return _train_into(draft, trainer, resolved, threads, record)


def _train_into(
    folder: Path, trainer: Trainer, space: Space, threads: int, data: DataRecord
) -> dict[str, Any]:
    """Train to the end, choose the decoding, and write the model, its captions and its scores."""
    store, parameters = trainer.store, trainer.parameters
    options, objective = space.decodings, space.objective
    note(
        f"Training {parameters.architecture} on {store.manifest.name}: "
        f"{trainer.network.parameter_count:,} parameters, {len(trainer.vocabulary):,} tokens, "
        f"{trainer.network.device}, threads={threads}."
    )
    while not trainer.finished:
        note(describe_epoch(trainer.run_epoch(), objective))
    trainer.load_best_weights()
    decoding = options[0]
    if len(options) > 1:
        decoding = trainer.validation.rank_decodings(options, objective)[0].decoding
    store.require_unchanged()
    Fingerprints(data.metric_score).require_same_metric(objective, store)
    with Meteor() as meteor:
        exported = export(trainer, decoding, meteor, folder, space.code)
    write_trainings_card(folder, trainer, decoding, exported, data.doubts)
    val, test = (samples_of([split.scores]) for split in (exported.val, exported.test))
    scores_on(store, val, test).write(folder)
    metrics = {
        "parameter_count": trainer.network.parameter_count,
        "vocabulary_size": len(trainer.vocabulary),
        "epochs": trainer.history[-1].epoch,
        "kept_epoch": best_epoch(trainer.history).epoch,
        "seed": trainer.seed,
        "threads": threads,
        "data": store.manifest.name,
        "demo": store.manifest.demo,
        "decoding": decoding.model_dump(),
        **exported.scores,
        "history": [epoch.model_dump(exclude={"samples"}) for epoch in trainer.history],
        "store": _without_places(data, parameters.features, store).model_dump(),
    }
    write_json(folder / METRICS, metrics)
    return metrics


def _without_places(data: DataRecord, label: str, store: Store) -> DataRecord:
    """The record of the training's store as it may be shared. Its name and hash find it again."""
    own = data.by_label[label]
    shared = {
        "path": Path(own.path).name,
        "encoder": own.encoder and without_folders(own.encoder),
        "doubts": [without_paths(doubt, [store.path]) for doubt in data.doubts],
    }
    return own.model_copy(update=shared | data.model_dump(include={"metric_check", "metric_score"}))


def check_training(space: Space, out: Path) -> None:
    """Refuse a space with choices left, and a folder that is not a training's."""
    space.only_configuration()
    check_output(out, TRAINING)


def _require_memory(spec: ModelSpec) -> None:
    """Refuse a model too large for this machine, whose system would kill some process for it."""
    needed = 4 * _COPIES_AT_LEAST * parameter_count(spec)
    if needed > (there := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise InputError(
            f"This model has {parameter_count(spec):,} parameters, and needs over "
            f"{needed / 1e9:,.0f} GB of memory, where this machine has {there / 1e9:,.0f} GB. "
            "Make hidden_size or another size smaller."
        )


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(asked)) if asked.isdecimal() and int(asked) else usable_cores()

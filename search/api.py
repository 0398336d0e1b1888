"""The work behind `captune run` and `captune train`, with no flags to parse.

A search's libraries are imported only by `run`, so that `train` works where they are missing.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from data.errors import InputError, first_few
from data.files import contents, require_plain, write_json
from data.store import Store
from models.gpu.card import ON_THE_CPU, GpuError
from models.gpu.step import try_gpu
from models.hardware import usable_cores, use_threads
from models.network import ModelSpec
from models.scoring.meteor import Meteor
from models.training.history import kept_epoch
from models.training.loop import Training
from search.cluster.resources import Limits
from search.cluster.target import Private
from search.record.description import DataRecord
from search.record.folder import RunFolder, open_run
from search.record.results_by_id import RESULTS_BY_ID, write_results_by_id
from search.remote import job_record
from search.remote.cluster_file import Head
from search.remote.discovery import Target
from search.remote.job_record import JobRecord
from search.report.console import note, tensorboard_command
from search.report.progress import describe_epoch
from search.space import Space
from search.space.fit import check_fit, warn_of_slow_precision
from search.space.loading import as_run_began, with_room_for
from search.space.sizing import largest_model, parameter_count
from search.trial.delivery import DELIVERED_FILES, deliver

_METRICS = "metrics.json"
# Even beside a GPU, the host holds the kept weights and the file that is made of them.
_COPIES_AT_LEAST = 2


def run(
    space: Space,
    store: Store,
    out: Path,
    seed: int,
    target: Target,
    limits: Limits,
    earlier_runs: Sequence[Path] = (),
) -> int:
    """Start or continue the search in `out`. Returns the exit status of a cluster's job, or 0."""
    from search.driver import drive, require_room_here
    from search.policy.reuse import read_earlier_runs, reuse
    from search.remote.follow import run_on_cluster

    space = as_run_began(with_room_for(space, store), out)
    doubts = check_fit(space, store)
    if isinstance(target, Private):
        require_room_here(space, store, limits)
    earlier = read_earlier_runs(earlier_runs, out)
    if earlier and isinstance(target, Head) and JobRecord.read(out):
        raise InputError(
            f"{out} is already on {target.host}, where a new --reuse cannot reach it. "
            f"Choose another --out, and add --reuse {out}."
        )
    with open_run(out, space, DataRecord.of(store, doubts), seed) as folder:
        if earlier:
            reuse(earlier, space, folder)
        note(f"Watch with: {tensorboard_command(out)}")
        if isinstance(target, Head):
            return run_on_cluster(target, space, store, folder, limits)
        _part_from_cluster(folder)
        if limits.gpus == 0 or not torch.cuda.device_count():
            warn_of_slow_precision(space, "cpu")
        drive(target, space, store, folder, limits)
    return 0


def _part_from_cluster(folder: RunFolder) -> None:
    """From here on this folder is the run, and no longer a copy of the one on a head."""
    record = JobRecord.read(folder.path)
    if record and record.job:
        note(
            f"This run was last on {record.head}, in ~/{record.folder}. It goes on from what had "
            f"reached this folder. If its job still runs there: `ray job stop {record.job}`."
        )
    (folder.path / job_record.FILE).unlink(missing_ok=True)


def train(space: Space, store: Store, out: Path, seed: int, threads: int | None) -> dict[str, Any]:
    """Train the space's one configuration into `out`. Returns what metrics.json holds."""
    check_training(space, out)
    check_fit(space := with_room_for(space, store), store)
    parameters, objective = space.only_configuration(), space.objective
    code = space.code
    _require_memory(largest_model(space, store))
    if torch.cuda.is_available() and (card := try_gpu()).fault:
        raise GpuError(f"{card.complaint} {ON_THE_CPU}")
    use_threads(threads := threads or _default_threads())
    training = Training(
        store, parameters, seed=seed, objective=objective, max_length=space.max_length
    )
    warn_of_slow_precision(space, training.network.device.type)
    out.mkdir(parents=True, exist_ok=True)
    note(
        f"Training {parameters.architecture} on {store.manifest.name}: "
        f"{training.network.parameter_count:,} parameters, {len(training.vocabulary):,} tokens, "
        f"{training.network.device}, threads={threads}."
    )
    while not training.finished:
        note(describe_epoch(training.run_epoch(), objective))
    training.return_to_kept_epoch()
    decoding = space.decodings[0]
    if len(space.decodings) > 1:
        decoding = training.validation.rank_decodings(space.decodings, objective)[0].decoding
    store.require_unchanged()
    with Meteor() as meteor:
        delivery = deliver(training, decoding, meteor, out, code)
    write_results_by_id(out, store)
    kept = kept_epoch(training.history).epoch
    metrics = {
        "parameter_count": training.network.parameter_count,
        "vocabulary_size": len(training.vocabulary),
        "epochs": len(training.history),
        "kept_epoch": kept,
        "seed": seed,
        "threads": threads,
        "data": store.manifest.name,
        "demo": store.manifest.demo,
        "decoding": decoding.model_dump(),
        **delivery.scores,
        "history": [epoch.model_dump(exclude={"samples"}) for epoch in training.history],
    }
    write_json(out / _METRICS, metrics)
    return metrics


def check_training(space: Space, out: Path) -> None:
    """Refuse a space with choices left, and a folder that is not a training's."""
    space.only_configuration()
    if foreign := contents(out) - {_METRICS, *DELIVERED_FILES, *RESULTS_BY_ID.values()}:
        raise InputError(
            f"{out} holds files that are not a training's ({first_few(sorted(foreign))}), "
            "so it was left as it is. Choose another --out."
        )
    require_plain([out / "model"])
    if (out / "model").exists() and not (out / "model" / "model.json").is_file():
        raise InputError(f"{out / 'model'} is not a model of captune's. Choose another --out.")


def _require_memory(spec: ModelSpec) -> None:
    """The system would sooner kill the process, or others, than refuse it the memory."""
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

"""Checking a space against its data, once and before any trial.

What cannot work, or would give a wrong answer, is refused: a decoder that needs a grid on a store
that has none, or losses over different vocabularies. An unwise setting gets a warning.
"""

import json
import logging
import random
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data.bfloat16 import warn_if_bfloat16_is_slow
from data.errors import InputError, first_few, require_extra
from data.prepare.checks import check_store
from data.store.reader import Store
from data.store.stores import Stores
from data.store.vocabulary import Vocabulary
from models.architectures import (
    find_architecture,
    parameters_of,
    require_fitting_features,
)
from models.base_model import NEEDED_BY
from models.metrics.comparable import ScoredUnder, why_not_comparable
from models.metrics.custom import made_up_captions, mean_score, try_metric
from models.metrics.registry import CIDER
from models.settings import Parameters
from search.record.description import DataRecord
from search.record.folder import RunFolder
from search.record.state import PRETRAINED
from search.space import Space
from search.space.decoding import cut_short

log = logging.getLogger(__name__)


def check_fit(space: Space, stores: Stores, run: Path | None = None) -> DataRecord:
    """Refuse what cannot work, and log warnings. Returns the data's record for run.json.

    A `run` that has begun may go on with a store that would be refused for a new one.
    """
    is_new = not (run and RunFolder(run).is_run)
    if space.has_pretrained:
        require_extra("hf", NEEDED_BY)
        _require_one_tokenizer(space)
    if space.has_from_scratch:
        _require_comparable_scores(space, stores)
    _require_grids(space, stores)
    unused = [label for label in space.stores if label not in stores]
    if unused and space.parameters.varying():
        log.info("parameters.features leaves out %s of `data`.", first_few(unused))
    warnings = [
        f"{label}: {warning}" if label else warning
        for label, store in stores.items()
        for warning in check_store(store, is_new=is_new)
    ]
    warnings += [*_warnings_about_scoring(space, stores.first), *_warnings_about_warmup(space)]
    for warning in warnings:
        log.warning("%s", warning)
    record = DataRecord.of(stores).model_copy(update={"doubts": warnings})
    if not (objective := space.objective).is_custom:
        return record
    check = try_metric(objective.name, stores.first)
    score = mean_score(objective.name, made_up_captions(stores.first), stores.first)
    return record.model_copy(update={"metric_check": check, "metric_score": score})


def warn_of_slow_precision(space: Space, device_type: str) -> None:
    parameters = space.parameters
    is_asked = "precision" in parameters.names
    is_asked = is_asked and "bfloat16" in parameters.choices_and_bounds("precision")
    if space.has_pretrained:  # That falls back to float32 by itself.
        others = set(parameters.choices_and_bounds("architecture")) - {PRETRAINED}
        slow = ({"architecture": name, "precision": "bfloat16"} for name in others)
        is_asked = any(parameters.draw_matching(each, random.Random(0)) for each in slow)
    if is_asked:
        warn_if_bfloat16_is_slow(device_type, "For speed, use --set parameters.precision=float32.")


def require_no_grid(space: Space, label: str, name: str) -> None:
    """Refuse a space that needs a grid of the public set `name`, before that is downloaded."""
    for corner in _corners(space):
        use = find_architecture(corner.architecture).grid_use(corner)
        if use == "required" and (len(space.sources) == 1 or corner.features == label):
            if corner.architecture == PRETRAINED:
                raise InputError(
                    f"{PRETRAINED} needs a store that a vision-language model has prepared. Run "
                    f"`captune prepare {name} --encoder HuggingFaceTB/SmolVLM-256M-Instruct --out "
                    f"stores/{name}-smolvlm`, and give that store as the data."
                )
            raise InputError(
                f"{corner.architecture} needs a grid of patch features, but {name} comes with one "
                f"vector for each image. To get the grid, run `captune prepare {name} --grid 3 "
                f"--out stores/{name}-grid`, and give that store as the data."
            )


def _require_one_tokenizer(space: Space) -> None:
    """Refuse an objective that would set a pretrained model's tokens against another's."""
    has_several = space.has_from_scratch or len(space.sources) > 1
    if space.objective.depends_on_vocabulary and has_several:
        raise InputError(
            f"objective: {space.objective.name} cannot rank this space's models, since a "
            "pretrained one has a tokenizer of its own. Add --set objective=cider."
        )
    if space.asha and space.asha.watch not in ("objective", space.watched.name):
        log.info("The tokenizers differ, so ASHA watches %s and no loss.", space.watched.name)


def _require_comparable_scores(space: Space, stores: Stores) -> None:
    """Refuse an objective that would rank the space's vocabularies, and not its models."""
    thresholds = sorted(map(int, space.parameters.choices_and_bounds("min_token_count")))
    lowest = thresholds[0]
    Vocabulary.from_store(stores.first, lowest)  # It refuses a threshold that leaves no word.
    # Each store leaves out its own copies of held-out photos, and their words with them.
    sizes = {Vocabulary.size_at(store, each) for store in stores.values() for each in thresholds}
    if reason := why_not_comparable(space.objective, map(ScoredUnder, sizes)):
        fixed = f"min_token_count={lowest}" if thresholds[1:] else f"features={next(iter(stores))}"
        raise InputError(
            f"objective: {space.objective.name} cannot rank this space's models: {reason}. They "
            f"have from {min(sizes):,} to {max(sizes):,} tokens. Add --set objective=cider, or "
            f"--set parameters.{fixed}."
        )
    is_overruled = space.asha and space.asha.watch not in ("objective", space.watched.name)
    if is_overruled and not space.has_pretrained:
        log.info(
            "min_token_count varies, so losses cannot be compared, and ASHA watches %s instead.",
            space.watched.name,
        )


def _require_grids(space: Space, stores: Stores) -> None:
    """Refuse a space that can draw a decoder which needs a grid on a store which has none."""
    corners = _corners(space)
    misfits: dict[tuple[str, str], str] = {}
    for corner in corners:
        try:
            require_fitting_features(corner, stores[corner.features])
        except InputError as refusal:
            misfits[corner.architecture, corner.features] = str(refusal)
    if misfits:
        first = next(iter(misfits.values()))
        raise InputError(first + _how_to_exclude(space, stores, corners, set(misfits)))


def _corners(space: Space) -> list[Parameters]:
    """The space's corners, unvalidated: one with refused sizes stands for smaller, valid ones."""
    every: list[dict[str, Any]] = [config.parameters for config in space.parameters.corners()]
    return [parameters_of(values["architecture"]).model_construct(**values) for values in every]


def _how_to_exclude(
    space: Space, stores: Stores, corners: list[Parameters], misfits: set[tuple[str, str]]
) -> str:
    """The flags that keep the `misfits`, pairs of an architecture and a label, out of a search."""
    with_grid = [label for label, store in stores.items() if store.grid]
    with_model = [label for label in stores if stores[label].manifest.encoder.language_model]
    if not (with_model if space.has_pretrained else with_grid):
        return ""
    drawn = {(corner.architecture, corner.features) for corner in corners} - misfits
    allowed = {
        architecture: [label for label in stores if (architecture, label) in drawn]
        or (with_model if architecture == PRETRAINED else with_grid)
        for architecture in map(str, space.parameters.choices_and_bounds("architecture"))
    }
    entries: dict[str, object] = {"features": {"by": "architecture"} | allowed}
    if isinstance(space.parameters.to_plain()["architecture"], dict):  # It may follow `features`.
        entries["architecture"] = list(allowed)
    flags = (
        f"--set {shlex.quote(f'parameters.{name}={json.dumps(entry, ensure_ascii=False)}')}"
        for name, entry in entries.items()
    )
    return f" Or keep that combination out of the search:\n{' '.join(flags)}"


def _warnings_about_scoring(space: Space, store: Store) -> Iterator[str]:
    if fault := cut_short(store, space.max_length):
        is_longer = space.auto_length > space.max_length
        yield fault + (" Raise it, as in --set decoding.max_length=auto." if is_longer else "")
    if _largest(space, "self_critical_epochs") and not space.objective.judges_captions:
        yield (
            "Self-critical epochs raise the loss, so with the loss as the objective their weights "
            "are hardly ever kept. Set objective=cider, or self_critical_epochs=0."
        )
    if space.objective == CIDER and store.manifest.counts["val"].images == 1:
        yield "With one validation image CIDEr is always 0. Add images, or set objective=bleu1."


def _warnings_about_warmup(space: Space) -> Iterator[str]:
    if (warmup := _largest(space, "warmup_epochs")) > _largest(space, "max_epochs") > 0:
        yield (
            f"warmup_epochs, {warmup:g}, is more than max_epochs, so the learning rate is never "
            "reached. It counts epochs, not steps: try 0.5."
        )


def _largest(space: Space, name: str) -> float:
    """A parameter's largest value, or 0 if the run began before there was such a parameter."""
    parameters = space.parameters
    return max(map(float, parameters.choices_and_bounds(name))) if name in parameters.names else 0

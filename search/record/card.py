"""`model/card.json`: what a model's card says beyond `model.json`, which is how it scored.

It travels with the model, so that an export can write a card of its own from a bare folder.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from data.io.files import read_versioned
from data.io.ownership import json_with
from models.migrate import MODEL_VERSION
from models.settings import Decoding
from search.record.folder import RunFolder
from search.record.intervals import Figure
from search.record.outputs import CARD, METRICS
from search.record.summary import Baseline, Summary

Figures = dict[str, Figure]


class CardContent(BaseModel):
    """The content of card.json. What an older model's run did not record is left empty."""

    format_version: int = MODEL_VERSION
    data: str
    """The store that it was scored on, which for an earlier run's model is not its own."""
    store_hash: str | None = None
    """Of the store that it was trained on."""
    threads: int | None = None
    """With which it wrote the captions that were scored."""
    images: dict[str, int] = {}
    """By split, the photos that it was trained or scored on."""
    parameter_count: int
    vocabulary_size: int
    decoding: Decoding
    val: Figures
    test: Figures
    """Like `val`, those of this one model. Its intervals cover only the choice of photos."""
    seeds: int = 1
    test_over_seeds: Figures = {}
    """Those of its configuration, if that has several `seeds`."""
    baselines: list[Baseline] = []
    warnings: list[str] = []


def read_card(model: Path, seed: int, decoding: Decoding) -> CardContent | None:
    """A model's card.json, or if it has none, what its run or its training has recorded.

    The model's `seed` and `decoding` must be those of the record beside it.
    """
    if (model / CARD).exists():
        remedy = "Copy the model's folder again, or delete that file to do without its scores."
        return read_versioned(model / CARD, CardContent, remedy, MODEL_VERSION)
    folder = model.resolve().parent
    if (folder / "model").resolve() != model.resolve():
        return None
    if json_with(folder / Summary.name, ("format_version", "journal_events", "best")):
        summary = Summary.read(folder)
        is_its_own = (summary.best.seed, summary.best.decoding) == (seed, decoding)
        return _from_summary(summary, RunFolder(folder)) if is_its_own else None
    keys = ("parameter_count", "vocabulary_size", "seed", "data", "decoding", "val", "test")
    if (metrics := json_with(folder / METRICS, keys)) and metrics["seed"] == seed:
        with suppress(ValueError, AttributeError):  # A damaged file costs only the scores.
            figures = {split: _without_intervals(metrics[split]) for split in ("val", "test")}
            return CardContent.model_validate(metrics | figures)
    return None


def _from_summary(summary: Summary, run: RunFolder) -> CardContent:
    best = summary.best
    [own] = (seed for seed in best.seeds if seed.seed == best.seed)
    searched_on = run.description().data.used_by(best.parameters).hash if run.is_run else None
    is_alone = len(best.seeds) == 1
    return CardContent(
        data=summary.data,
        store_hash=best.reused_from.store_hash if best.reused_from else searched_on,
        threads=best.threads,
        parameter_count=best.parameter_count,
        vocabulary_size=best.vocabulary_size,
        decoding=best.decoding,
        val=best.val if is_alone else _without_intervals(own.val),
        test=best.test if is_alone else _without_intervals(own.test),
        seeds=len(best.seeds),
        test_over_seeds={} if is_alone else best.test,
        baselines=summary.baselines,
        warnings=summary.shortfalls,
    )


def _without_intervals(scores: Mapping[str, float]) -> Figures:
    return {name: Figure(mean=mean, sd=None, low=mean, high=mean) for name, mean in scores.items()}

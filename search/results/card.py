"""Giving a run's or a training's model its card, from its captions on the held-out splits."""

from collections.abc import Iterable
from pathlib import Path

import torch

from data.store.reader import Store
from models.evaluation import Evaluation
from models.metrics.registry import CIDER
from models.settings import Decoding
from models.training.trainer import Trainer
from search.record.card import CardContent, Figures
from search.record.intervals import figures_of, samples_of
from search.record.privacy import without_paths
from search.record.summary import Summary
from search.report.model_card import write_card
from search.results.baselines import as_baseline, paired, score_nearest_photos
from search.trial.export import ExportedModel


def write_winners_card(
    folder: Path, store: Store, captions: ExportedModel, summary: Summary, doubts: Iterable[str]
) -> None:
    """Write the card of the model in `folder`. `doubts` are the run's warnings about its data."""
    best = summary.best
    trained_on = best.reused_from.store_hash if best.reused_from else store.content_hash
    length = [best.on_its_length] if best.planned_epochs else []
    content = CardContent(
        data=store.manifest.name,
        store_hash=trained_on,
        threads=best.threads,
        images=_images(captions, store if trained_on == store.content_hash else None),
        parameter_count=best.parameter_count,
        vocabulary_size=best.vocabulary_size,
        decoding=best.decoding,
        val=_figures(captions.val),
        test=_figures(captions.test),
        seeds=len(best.seeds),
        test_over_seeds=best.test if len(best.seeds) > 1 else {},
        baselines=summary.baselines,
        # The last of the shortfalls is advice to whoever ran the search.
        warnings=[*summary.shortfalls[:-1], *length, *_shared(doubts, store)],
    )
    write_card(folder / "model", content)


def write_trainings_card(
    folder: Path,
    trainer: Trainer,
    decoding: Decoding,
    captions: ExportedModel,
    doubts: Iterable[str],
) -> None:
    """Write the card of a training's model, for which the nearest photos are scored."""
    store = trainer.store
    nearest = score_nearest_photos(store, CIDER)
    gap = paired(nearest.val, captions.val, CIDER)
    content = CardContent(
        data=store.manifest.name,
        store_hash=store.content_hash,
        threads=torch.get_num_threads(),
        images=_images(captions, store),
        parameter_count=trainer.network.parameter_count,
        vocabulary_size=len(trainer.vocabulary),
        decoding=decoding,
        val=_figures(captions.val),
        test=_figures(captions.test),
        baselines=[as_baseline(nearest, CIDER, gap, name="nearest")],
        warnings=_shared(doubts, store),
    )
    write_card(folder / "model", content)


def _images(captions: ExportedModel, trained_on: Store | None) -> dict[str, int]:
    scored = {"val": len(captions.val.images), "test": len(captions.test.images)}
    return ({"train": len(trained_on.rows("train"))} if trained_on else {}) | scored


def _figures(evaluation: Evaluation) -> Figures:
    return figures_of(samples_of([evaluation.scores]))


def _shared(doubts: Iterable[str], store: Store) -> list[str]:
    return [without_paths(doubt, [store.path]) for doubt in doubts]

"""`evaluate`: a run's winner over its seeds, or any saved model, on any store."""

import logging
from dataclasses import replace
from itertools import islice
from typing import TypedDict, cast

import numpy as np

from data.errors import InputError, counted, first_few
from data.prepare.checks import faults_of_features
from data.store.copies import Rows
from data.store.reader import Split, Store
from data.store.twins import leaked_rows
from data.store.vocabulary import UNKNOWN
from models.architectures import look_for_architectures_in
from models.evaluation import Evaluation
from models.global_state import running_network
from models.metrics import score_captions
from models.metrics.java import Meteor, require_ptb, tokenize_ptb
from models.metrics.registry import LOSS, METRICS
from models.metrics.scores import References, Sentence
from models.saved.folder import DESCRIPTION
from models.saved.inputs import open_fitting_store
from models.saved.model import model_folder
from search.api.arguments import Place, Tokenizer
from search.api.run import Run, RunGiven
from search.api.score import tokenized
from search.record.fetching import fetch_winner
from search.record.folder import RunFolder
from search.record.intervals import figure, samples_of
from search.report.tables import few_seeds
from search.results.evaluated import EvaluatedModel
from search.results.winner import Winner
from search.trial.fingerprints import require_the_runs_metric

log = logging.getLogger(__name__)

_MOST_UNKNOWN = 0.1


class Figure(TypedDict):
    """A mean over seeds, with its 95% interval. One seed has no `sd`."""

    mean: float
    sd: float | None
    low: float
    high: float


def evaluate(
    run: RunGiven, data: Place, *, split: Split = "test", tokenizer: Tokenizer = "words"
) -> dict[str, Figure]:
    """Score a model on a split of a store from the same encoder.

    `run` is a run, whose winner is scored with each of its seeds, a folder of `train`, or a
    `model/`. Photos that it was trained or chosen on are left out, and so are their copies.
    """
    figures, _ = figures_and_count(open_evaluated(run), data, split, tokenizer)
    return figures


def open_evaluated(run: RunGiven) -> EvaluatedModel:
    """A run's winner, or else the one model that is in this folder or in its `model/`."""
    for folder in run.import_folders if isinstance(run, Run) else ():
        look_for_architectures_in(folder)
    if RunFolder(path := fetch_winner(run)).is_run:
        return Winner(RunFolder(path))
    if not (model_folder(path) / DESCRIPTION).is_file():
        raise InputError(f"{path} is not a run, a training or a model. Check the path.")
    return EvaluatedModel(model_folder(path))


def figures_and_count(
    model: EvaluatedModel, data: Place, split: Split, tokenizer: Tokenizer
) -> tuple[dict[str, Figure], int]:
    """What `evaluate` returns, and the number of images that were scored."""
    if tokenizer == "ptb":
        require_ptb()
    spec, encoder = model.network.spec, model.about.encoder
    store = open_fitting_store(
        str(data), split, encoder, needs_grid=spec.grid is not None, same_as=model.store_hash
    )
    if isinstance(model, Winner):
        require_the_runs_metric(model.folder, model.own_store(store))
    seen = _seen_rows(model, store, split)
    scored = store.without(seen)
    _warn_of_weak_evidence(model, len(scored.rows(split)))
    references = _ptb_references(scored, split) if tokenizer == "ptb" else None
    seeds = []
    with Meteor() as meteor:
        for seed, evaluator in zip(model.seeds, model.evaluators(store, split, seen), strict=True):
            with running_network(spec.parameters.architecture, seed):
                evaluation = evaluator.evaluate(model.decoding, model.objective)
            # The tokenizer that is asked for, or the store's, may not be the one used in training.
            texts = list(map(model.vocabulary.text, evaluation.captions))
            captions = tokenized(texts, tokenizer, store.manifest.tokenizer)
            evaluation = _rescored(evaluation, captions, references or evaluation.references)
            seeds.append(evaluation.with_meteor(meteor).scores)
    store.require_unchanged()
    samples = samples_of(seeds)
    if not _loss_is_meaningful(model, scored, split):
        del samples[LOSS.name]
    figures = {name: figure(sample, METRICS[name]) for name, sample in samples.items()}
    return {n: cast(Figure, dict(each)) for n, each in figures.items()}, len(scored.rows(split))


def _seen_rows(model: EvaluatedModel, store: Store, split: Split) -> Rows:
    """The split's rows that the model was trained or chosen on. Refuses if that is all of them."""
    manifest, rows = store.manifest, store.rows(split)
    if not model.was_trained_on(store):
        if manifest.doubts and (faults := faults_of_features(store.features[rows], [])):
            raise InputError(f"{store.path}: {faults[0]}")
        seen = model.seen_rows(store, split)
    elif split == "val":
        log.info("These are the validation scores that chose the model. For fair ones, use test.")
        seen = rows[:0]
    elif split == "train":
        seen = rows
    else:
        seen = leaked_rows(store, split)
    if len(seen) == len(rows):
        raise InputError(
            f"The model was trained or chosen on every {split} photo of {store.path}, or on a "
            "copy of it, so none is left to score. Give a store or a --split with other photos."
        )
    if len(seen):
        names = dict(zip(rows.tolist(), store.image_names(split), strict=True))
        log.warning(
            "Left out %s of the %s, which the model was trained or chosen on, or which are copies "
            "of such photos or share their long caption: %s.",
            *(f"{len(seen):,}", counted(len(rows), "photo"), first_few([names[r] for r in seen])),
        )
    return seen


def _warn_of_weak_evidence(model: EvaluatedModel, images: int) -> None:
    if len(model.seeds) == 1:
        log.warning("The model has one seed, so intervals cover only the choice of images.")
    if isinstance(model, Winner) and (caveat := few_seeds(model.summary)):
        log.warning("%s", caveat)
    if images == 1:
        log.warning("With one image there is no interval over images, and CIDEr is always 0.")


def _loss_is_meaningful(model: EvaluatedModel, store: Store, split: Split) -> bool:
    """Whether the model knows enough of another store's words. The rest count as one easy token."""
    if model.was_trained_on(store):
        return True
    rows = store.rows(split).tolist()
    words = (word for row in rows for caption in store.tokens.captions_of(row) for word in caption)
    unknown = float(np.mean(model.vocabulary.encode(words) == UNKNOWN))
    if unknown > _MOST_UNKNOWN:
        log.info("The loss is left out, since the model lacks %s of these words.", f"{unknown:.0%}")
    return unknown <= _MOST_UNKNOWN


def _ptb_references(store: Store, split: Split) -> References:
    """Each image's references, as the PTB tokenizer cuts them."""
    raw = store.captions(split)
    sentences = iter(tokenize_ptb([text for texts in raw for text in texts]))
    return [list(filter(None, islice(sentences, len(texts)))) for texts in raw]


def _rescored(old: Evaluation, captions: list[Sentence], references: References) -> Evaluation:
    """The evaluation with these captions and references, scored again if they differ."""
    if (captions, references) == (old.captions, old.references):
        return old
    scores = old.scores | score_captions(captions, references)
    return replace(old, captions=captions, references=references, scores=scores)

"""Setting the search's winner against what can be had without a search, on validation alone.

The baselines are the captions of the nearest training photos, an untrained model (`zero_shot.py`),
and the models of earlier runs. An earlier model is scored on fewer photos if it was trained on
some, and is then paired on just those.
"""

from collections.abc import Set
from statistics import fmean

from data.store.reader import Split, Store
from models.evaluation import Evaluation
from models.metrics import score_captions
from models.metrics.custom import score_with
from models.metrics.registry import METRICS, Metric
from models.metrics.scores import Sentence
from models.saved.folder import WEIGHTS
from search.record.intervals import Difference, Figure, Sample, difference, figures_of, samples_of
from search.record.summary import Baseline
from search.results.measurement import Measured
from search.results.nearest import NearestPhotos
from search.scheduler.earlier_model import KeptModel
from search.trial.export import ExportedModel


def best_earlier_model(
    models: list[KeptModel], winner: Measured | None, metric: Metric
) -> KeptModel | None:
    """The earlier model that beats the winner's best seed and the other models, if one does."""
    best, to_beat = None, winner.exported[1].val if winner else None
    for model in models:
        if winner and _is_the_winner(model, winner):
            continue
        if to_beat is None or ((gap := paired(model.val, to_beat, metric)) and gap.mean > 0):
            best, to_beat = model, model.val
    return best


def score_nearest_photos(store: Store, metric: Metric) -> ExportedModel:
    nearest = NearestPhotos(store)
    return ExportedModel(
        score_written(nearest.caption("val"), store, "val", metric),
        score_written(nearest.caption("test"), store, "test", metric),
    )


def score_written(
    captions: list[Sentence], store: Store, split: Split, metric: Metric
) -> Evaluation:
    """Score a split's captions by the metrics that need no model."""
    references = [store.tokens.captions_of(row) for row in store.rows(split).tolist()]
    scores, apostrophes = score_captions(captions, references), frozenset(store.apostrophes)
    if metric.is_custom:
        scores |= score_with(metric.name, captions, store, split, apostrophes)
    return Evaluation(store.image_names(split), captions, references, scores, apostrophes)


def as_baseline(
    scored: ExportedModel | KeptModel,
    metric: Metric,
    gap: Difference | None,
    *,
    is_delivered: bool = False,
) -> Baseline:
    """Its entry in the summary, with the metrics that do not depend on a model's vocabulary."""
    origin = scored.best.reused_from if isinstance(scored, KeptModel) else None

    def figures(evaluation: Evaluation) -> dict[str, Figure]:
        samples = samples_of([evaluation.scores]).items()
        return figures_of({m: each for m, each in samples if not METRICS[m].depends_on_vocabulary})

    return Baseline(
        name="reused" if origin else "nearest",
        val=figures(scored.val),
        test=figures(scored.test),
        against_winner=gap,
        metric=metric.name,
        images={"val": len(scored.val.images), "test": len(scored.test.images)},
        run=origin.run if origin else None,
        delivered=is_delivered,
    )


def paired(first: Evaluation, second: Evaluation, metric: Metric) -> Difference | None:
    """The first's score minus the second's, on the photos that both have. None if there is none."""
    if not (shared := set(first.images) & set(second.images)):
        return None
    return difference(_sample_on(shared, first, metric), _sample_on(shared, second, metric))


def _is_the_winner(model: KeptModel, winner: Measured) -> bool:
    """Whether the winner was taken over from that run, so that only rounding can set them apart."""
    _, scored = winner.exported
    assert scored.export
    has_its_weights = (model.folder / WEIGHTS).read_bytes() == scored.export.model_files[WEIGHTS]
    return has_its_weights and model.best.decoding == winner.decodings[0].decoding


def _sample_on(images: Set[str], evaluation: Evaluation, metric: Metric) -> Sample:
    """The metric on some of the photos. A custom one is a mean, and so need not be called again."""
    places = [place for place, name in enumerate(evaluation.images) if name in images]
    if len(places) == len(evaluation.images):
        return Sample.of([evaluation.scores], metric.name)
    if metric.is_custom:
        scores = [evaluation.scores.per_image[metric.name][place] for place in places]
        return Sample(by_seed=[fmean(scores)], by_image=scores)
    captions = [evaluation.captions[place] for place in places]
    references = [evaluation.references[place] for place in places]
    return Sample.of([score_captions(captions, references, [metric])], metric.name)

"""Setting the search's winner against what can be had without a search, on validation alone.

The baselines are the captions of the nearest training photos, an untrained model (`zero_shot.py`),
and the models of earlier runs. An earlier model is scored on fewer photos if it was trained on
some, and is then paired on just those.
"""

from collections.abc import Set
from statistics import fmean
from typing import Any

from data.store.reader import Split, Store
from models.evaluation import Evaluation
from models.metrics import score_captions
from models.metrics.custom import score_with
from models.metrics.registry import METRICS, Metric
from models.metrics.scores import Sentence
from search.record.intervals import Difference, Figure, Sample, difference, figures_of, samples_of
from search.record.summary import Baseline
from search.results.nearest import NearestPhotos
from search.trial.export import ExportedModel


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
    scored: ExportedModel, metric: Metric, gap: Difference | None, **about: Any
) -> Baseline:
    """Its entry in the summary, with the metrics that do not depend on a model's vocabulary.

    `about` has the entry's other fields, such as its `name`.
    """

    def figures(evaluation: Evaluation) -> dict[str, Figure]:
        samples = samples_of([evaluation.scores]).items()
        return figures_of({m: each for m, each in samples if not METRICS[m].depends_on_vocabulary})

    return Baseline(
        val=figures(scored.val),
        test=figures(scored.test),
        against_winner=gap,
        metric=metric.name,
        images={"val": len(scored.val.images), "test": len(scored.test.images)},
        **about,
    )


def paired(first: Evaluation, second: Evaluation, metric: Metric) -> Difference | None:
    """The first's score minus the second's, on the photos that both have. None if there is none."""
    if not (shared := set(first.images) & set(second.images)):
        return None
    return difference(_sample_on(shared, first, metric), _sample_on(shared, second, metric))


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

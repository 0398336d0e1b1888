"""The model that a run delivers: the search's winner, or an earlier run's if that is better."""

from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path

from data.store.reader import Store
from models.evaluation import Evaluation
from models.global_state import running_network
from models.history import DecodingScore
from models.metrics.java import Meteor
from models.metrics.registry import Metric
from models.saved.folder import WEIGHTS, include_encoder_weights
from search.own_process import in_own_process
from search.record.intervals import Difference, Sample, difference, figures_of, samples_of
from search.record.lengths import as_far_as, planned_epochs
from search.record.scores import scores_on
from search.record.state import is_pretrained
from search.record.summary import Best, Gallery
from search.results.baselines import paired
from search.results.gallery import make_gallery
from search.results.measurement import Measured
from search.scheduler.coordinator import Coordinator
from search.scheduler.earlier_model import KeptModel, copy_model
from search.trial.export import ExportedModel


class Delivery(ABC):
    """A model with its scores, ready to be written as a run's answer.

    Attributes:
        store: The one of the run's stores that it was scored on.
        captions: Those of the one model that goes into `model/`.
    """

    best: Best
    store: Store
    captions: ExportedModel

    @abstractmethod
    def lead_of(self, baseline: Evaluation, metric: Metric) -> Difference | None:
        """A baseline's validation score minus the one in `best`."""

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Write the model, its gallery, its captions and its scores."""


class SearchWinner(Delivery):
    """The best seed of the configuration that the search chose."""

    def __init__(self, coordinator: Coordinator, winner: Measured) -> None:
        self._measured, result, (record, scored) = winner, winner.result, winner.exported
        assert scored.export
        assert scored.test
        self._files, self.captions = scored.export, ExportedModel(scored.val, scored.test)
        self.store = coordinator.stores.used_by(record.start.parameters)
        trained = result.parameters
        if not record.is_trained:
            trained = as_far_as(scored.history, trained)
        has_all_seeds = 0 < winner.fresh_seeds == coordinator.seeds
        is_settled = coordinator.confirms_if_it_pays or coordinator.finals_are_over
        [seed] = (seed for seed in result.seeds if seed.seed == record.start.seed)
        self.best = Best(
            **dict(result) | {"parameters": trained},
            state=record.state,
            confirmed=has_all_seeds and is_settled,
            **seed.model_dump(include={"seed", "threads", "kept_epoch"}),
            planned_epochs=planned_epochs(coordinator.run_state, record.number, trained),
            cut_off=trained != result.parameters,
        )

    def lead_of(self, baseline: Evaluation, metric: Metric) -> Difference | None:
        ours = self._measured.val_samples[metric.name]
        return difference(Sample.of([baseline.scores], metric.name), ours)

    def write(self, folder: Path) -> None:
        self._files.write(folder, self.store)
        self.captions.write_captions(folder, self.store)
        scores = scores_on(self.store, self._measured.val_samples, self._measured.test_samples)
        if len(seeds := self._measured.seeds) > 1:
            scores.captions = {
                "val": [_texts(seed.val) for seed in seeds],
                "test": [_texts(seed.test) for seed in seeds if seed.test],
            }
        scores.write(folder)


class EarlierWinner(Delivery):
    """An earlier run's model, with its scores on this run's photos."""

    def __init__(self, coordinator: Coordinator, kept: KeptModel, meteor: Meteor) -> None:
        earlier, objective = kept.best, coordinator.run_state.objective
        self.store = coordinator.stores.used_by(earlier.parameters)
        self._kept = kept
        self.captions = ExportedModel(kept.val, kept.test).with_meteor(meteor)
        self._val = samples_of([self.captions.val.scores])
        self._test = samples_of([self.captions.test.scores])
        scores = self.captions.scores
        [seed] = (seed for seed in earlier.seeds if seed.seed == earlier.seed)
        decoded = scores["val"][objective.for_decodings.name]
        measured = {
            "score": scores["val"][objective.name],
            "decodings": [DecodingScore(decoding=earlier.decoding, score=decoded)],
            "val": figures_of(self._val),
            "test": figures_of(self._test),
            "seeds": [seed.model_copy(update=scores)],
            "confirmed": False,
        }
        self.best = earlier.model_copy(update=measured)

    def lead_of(self, baseline: Evaluation, metric: Metric) -> Difference | None:
        return paired(baseline, self.captions.val, metric)

    def write(self, folder: Path) -> None:
        copy_model(self._kept.folder, model := folder / "model")
        include_encoder_weights(model, [self.store.manifest.encoder])
        gallery = partial(_gallery_of, self._kept, self.store.path)
        (in_own_process(gallery) if is_pretrained(self.best.parameters) else gallery()).write(
            folder
        )
        self.captions.write_captions(folder, self._kept.scored_part(self.store))
        scores = scores_on(self.store, self._val, self._test)
        scores.fingerprints["train"] = self._kept.training
        scores.left_out = dict(self._kept.left_out(self.store).items())
        scores.write(folder)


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


def _is_the_winner(model: KeptModel, winner: Measured) -> bool:
    """Whether the winner was taken over from that run, so that only rounding can set them apart."""
    _, scored = winner.exported
    assert scored.export
    has_its_weights = (model.folder / WEIGHTS).read_bytes() == scored.export.model_files[WEIGHTS]
    return has_its_weights and model.best.decoding == winner.decodings[0].decoding


def _texts(evaluation: Evaluation) -> list[str]:
    return [str(result["caption"]) for result in evaluation.as_coco_results()]


def _gallery_of(kept: KeptModel, store: Path) -> Gallery:
    model = kept.load(Store(store))
    with running_network(model.network.spec.parameters.architecture):
        return make_gallery(model, kept.best.decoding, kept.test)

"""Measuring the winner and its rivals from their weights. The journal has already chosen."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property

from data.errors import CaptuneError
from models.scoring.meteor import Meteor
from models.scoring.scores import Scores
from models.settings import Decoding
from models.training.checkpoint import (
    LostCheckpointError,
    require_same_computation,
    restore_checkpoint,
)
from models.training.history import DecodingScore, kept_epoch
from models.training.loop import Training
from search.policy.budget import Budget
from search.policy.coordinator import Coordinator
from search.record.intervals import Sample
from search.record.ledger import TrialRecord
from search.record.standings import Contender
from search.record.summary import SeedResult
from search.results.gallery import make_gallery
from search.trial.delivery import deliver, score_both_splits
from search.trial.worker import new_training

log = logging.getLogger(__name__)


@dataclass
class Measured:
    contender: Contender
    decodings: list[DecodingScore]
    """Best first."""
    parameter_count: int = 0
    vocabulary_size: int = 0
    seeds: list[SeedResult] = field(default_factory=list)
    val: list[Scores] = field(default_factory=list)
    test: list[Scores] = field(default_factory=list)

    @property
    def decoding(self) -> Decoding:
        return self.decodings[0].decoding

    @cached_property
    def val_samples(self) -> dict[str, Sample]:
        return _samples(self.val)

    @cached_property
    def test_samples(self) -> dict[str, Sample]:
        return _samples(self.test)

    @property
    def best_record(self) -> TrialRecord:
        """The seed that does best on validation under the chosen decoding."""

        def under_decoding(record: TrialRecord) -> float:
            if not (record.objective.judges_captions and record.end and record.end.decodings):
                return record.objective.merit(record.score or 0)
            return next(e.score for e in record.end.decodings if e.decoding == self.decoding)

        return max(self.contender.records, key=under_decoding)


def _samples(seeds: list[Scores]) -> dict[str, Sample]:
    """For each metric that every seed has. METEOR may have dropped out on the way."""
    metrics = [m for m in seeds[0].corpus if all(m in s.corpus for s in seeds)] if seeds else []
    return {metric: Sample.of(seeds, metric) for metric in metrics}


def measure(
    coordinator: Coordinator, contenders: list[Contender], budget: Budget
) -> list[Measured]:
    """Also writes the winner's model, its captions and the gallery."""
    results = [Measured(c, c.decodings or _rank_now(coordinator, c, budget)) for c in contenders]
    folder, code = coordinator.folder.path, coordinator.space.code
    with Meteor(budget.end_of_scoring) as meteor:
        for result in results:
            won = result is results[0]
            for record in result.contender.records:
                training, test = _load(coordinator, record), None
                if won and record is result.best_record:
                    delivery = deliver(training, result.decoding, meteor, folder, code)
                    make_gallery(training, result.decoding, delivery.test).write(folder)
                    val, test = delivery.val.scores, delivery.test.scores
                elif won or coordinator.space.trains_whole_grid:
                    delivery = score_both_splits(training, result.decoding, meteor)
                    val, test = delivery.val.scores, delivery.test.scores
                else:
                    val = training.validation.evaluate(result.decoding).scores
                _add_seed(result, record, training, val, test)
    return results


def _add_seed(
    result: Measured, record: TrialRecord, training: Training, val: Scores, test: Scores | None
) -> None:
    result.parameter_count = training.network.parameter_count
    result.vocabulary_size = len(training.vocabulary)
    result.val.append(val)
    result.test += [test] if test else []
    seed = SeedResult(
        seed=record.start.seed,
        threads=record.reports[-1].threads,
        epochs=len(training.history),
        kept_epoch=kept_epoch(training.history).epoch,
        val=val.corpus,
        test=test.corpus if test else {},
    )
    result.seeds.append(seed)


def _rank_now(coordinator: Coordinator, winner: Contender, budget: Budget) -> list[DecodingScore]:
    """A winner that did not complete has yet to try its decoding options."""
    [record], options = winner.records, coordinator.space.decodings
    validation = _load(coordinator, record).validation
    ranked = validation.rank_decodings(options, record.objective, budget.end_of_extras)
    if len(ranked) < len(options):
        log.warning("Time allowed %d of %d decoding options.", len(ranked), len(options))
    return ranked


def _load(coordinator: Coordinator, record: TrialRecord) -> Training:
    coordinator.store.require_unchanged()
    # The trial's thread count gives the same rounding, and so exactly the same captions.
    order = coordinator.order(record.key, record.reports[-1].threads)
    # This process has the code that the run began with, whatever the files hold by now.
    training = new_training(replace(order, code={}), coordinator.store)
    try:
        restore_checkpoint(training, order.checkpoint, order.owner)
    except LostCheckpointError as error:
        order.checkpoint.unlink(missing_ok=True)
        raise CaptuneError(
            f"The weights of {record.key} are lost: {error} The same command trains it again."
        ) from error
    training.return_to_kept_epoch()
    if ":" in training.parameters.architecture:
        require_same_computation(training, order.checkpoint)
    return training

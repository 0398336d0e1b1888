"""Measuring the winner and its rivals from their weights. The journal has already chosen."""

import logging
import time
from dataclasses import dataclass, field
from functools import cached_property, partial

from data.errors import CaptuneError
from models.scoring.meteor import Meteor
from models.scoring.own_metric import MetricError
from models.scoring.scores import Scores
from models.settings import Decoding
from models.training.checkpoint import LostCheckpointError
from models.training.history import DecodingScore, kept_epoch
from search.policy.budget import Budget
from search.policy.coordinator import Coordinator
from search.record.intervals import Sample, samples_of
from search.record.ledger import TrialRecord
from search.record.standings import Contender
from search.record.summary import SeedResult
from search.results.jobs import Scored, export_and_score, rank_decodings, score
from search.results.scorer import Answer, Job, Scorer
from search.trial.delivery import Delivery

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
        return samples_of(self.val)

    @cached_property
    def test_samples(self) -> dict[str, Sample]:
        return samples_of(self.test)

    @property
    def best_record(self) -> TrialRecord:
        """The seed that does best on validation under the chosen decoding."""

        def under_decoding(record: TrialRecord) -> float:
            if not (record.objective.judges_captions and record.end and record.end.decodings):
                return record.objective.merit(record.score or 0)
            return next(e.score for e in record.end.decodings if e.decoding == self.decoding)

        return max(self.contender.records, key=under_decoding)


def measure(
    coordinator: Coordinator, contenders: list[Contender], budget: Budget, scorer: Scorer
) -> list[Measured]:
    """Also writes the winner's model, its captions and the gallery."""
    results = [
        Measured(c, c.decodings or _rank_now(coordinator, c, budget, scorer)) for c in contenders
    ]
    folder, space = coordinator.folder.path, coordinator.space
    with Meteor(budget.end_of_scoring) as meteor:
        for result in results:
            won = result is results[0]
            for record in result.contender.records:
                if won and record is result.best_record:
                    job = partial(export_and_score, decoding=result.decoding, code=space.code)
                else:
                    on_test = won or space.trains_whole_grid
                    job = partial(score, decoding=result.decoding, on_test=on_test)
                scored = _ask(scorer, job, coordinator, record)
                val, test = scored.val.scores, None
                if scored.test:
                    delivery = Delivery(scored.val, scored.test).with_meteor(meteor)
                    val, test = delivery.val.scores, delivery.test.scores
                    if scored.export:
                        scored.export.write(folder)
                        delivery.write_captions(folder)
                _add_seed(result, record, scored, val, test)
    return results


def measure_on_validation(
    coordinator: Coordinator, record: TrialRecord, winner: Measured, scorer: Scorer
) -> Measured:
    """A trial of the search. One that has tried no decoding options gets the winner's."""
    contender = Contender([record])
    result = Measured(contender, contender.decodings or winner.decodings)
    job = partial(score, decoding=result.decoding, on_test=False)
    scored = _ask(scorer, job, coordinator, record)
    _add_seed(result, record, scored, scored.val.scores, None)
    return result


def _add_seed(
    result: Measured, record: TrialRecord, scored: Scored, val: Scores, test: Scores | None
) -> None:
    result.parameter_count = scored.parameter_count
    result.vocabulary_size = scored.vocabulary_size
    result.val.append(val)
    result.test += [test] if test else []
    seed = SeedResult(
        seed=record.start.seed,
        threads=record.reports[-1].threads,
        epochs=len(scored.history),
        kept_epoch=kept_epoch(scored.history).epoch,
        val=val.corpus,
        test=test.corpus if test else {},
    )
    result.seeds.append(seed)


def _rank_now(
    coordinator: Coordinator, winner: Contender, budget: Budget, scorer: Scorer
) -> list[DecodingScore]:
    """A winner that did not complete has yet to try its decoding options."""
    [record], options = winner.records, coordinator.space.decodings
    deadline = time.time() + budget.end_of_extras - time.monotonic()
    job = partial(rank_decodings, options=options, deadline=deadline)
    ranked = _ask(scorer, job, coordinator, record)
    if len(ranked) < len(options):
        log.warning("Time allowed %d of %d decoding options.", len(ranked), len(options))
    return ranked


def _ask(scorer: Scorer, job: Job[Answer], coordinator: Coordinator, record: TrialRecord) -> Answer:
    # The trial's thread count gives the same rounding, and so exactly the same captions.
    order = coordinator.order(record.key, record.reports[-1].threads)
    try:
        return scorer(job, order)
    except MetricError as error:
        raise MetricError(f"{error} The same command then ends the run.") from error
    except LostCheckpointError as error:
        order.checkpoint.unlink(missing_ok=True)
        raise CaptuneError(
            f"The weights of {record.key} are lost: {error} The same command trains it again."
        ) from error

"""Measuring the winner and its rivals from their weights. The journal has already chosen."""

import logging
import time
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from data.errors import CaptuneError
from data.store.reader import Store
from models.history import DecodingScore, best_epoch
from models.metrics.custom import MetricError
from models.metrics.java import Meteor
from models.metrics.scores import Scores
from models.settings import Decoding
from models.training.checkpoint import LostCheckpointError
from search.record.intervals import Sample, samples_of
from search.record.ranking import Candidate
from search.record.state import TrialRecord
from search.record.summary import SeedResult
from search.results.jobs import Export, Scored, export_and_score, rank_decodings, score
from search.scheduler.budget import Budget
from search.scheduler.executor import Executor
from search.trial.export import ExportedModel
from search.trial.worker import Job, Result

log = logging.getLogger(__name__)


@dataclass
class Measured:
    """A candidate's scores on each seed, under the first and best of its `decodings`."""

    candidate: Candidate
    decodings: list[DecodingScore]
    parameter_count: int = 0
    vocabulary_size: int = 0
    seeds: list[SeedResult] = field(default_factory=list)
    val: list[Scores] = field(default_factory=list)
    test: list[Scores] = field(default_factory=list)
    exported: tuple[Export, ExportedModel] | None = None
    """The files and the captions of the winner's best seed."""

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
                return record.objective.signed_score(record.score or 0)
            return next(e.score for e in record.end.decodings if e.decoding == self.decoding)

        return max(self.candidate.records, key=under_decoding)

    def write_files(self, folder: Path, store: Store) -> None:
        """Write the winner's model, gallery and captions."""
        assert self.exported
        files, captions = self.exported
        files.write(folder, store)
        captions.write_captions(folder, store)


def measure(executor: Executor, candidates: list[Candidate], budget: Budget) -> list[Measured]:
    """Score each seed of each candidate, and export the winner's best. Nothing is written.

    Only the winner is scored on the test split, unless the whole grid was trained.
    """
    results = [Measured(c, c.decodings or _rank_now(executor, c, budget)) for c in candidates]
    space = executor.coordinator.space
    with Meteor(time.monotonic() + budget.until(budget.end_of_scoring)) as meteor:
        for result in results:
            won = result is results[0]
            for record in result.candidate.records:
                if won and record is result.best_record:
                    job = partial(export_and_score, decoding=result.decoding, code=space.code)
                else:
                    on_test = won or space.trains_whole_grid
                    job = partial(score, decoding=result.decoding, on_test=on_test)
                scored = _run(executor, job, record)
                if scored.test:
                    exported = ExportedModel(scored.val, scored.test).with_meteor(meteor)
                    scored = replace(scored, val=exported.val, test=exported.test)
                    if scored.export:
                        result.exported = scored.export, exported
                _add_seed(result, record, scored)
    return results


def measure_on_validation(executor: Executor, record: TrialRecord, winner: Measured) -> Measured:
    """Score a trial of the search. If it has tried no decoding options, it gets the winner's."""
    candidate = Candidate([record])
    result = Measured(candidate, candidate.decodings or winner.decodings)
    job = partial(score, decoding=result.decoding, on_test=False)
    _add_seed(result, record, _run(executor, job, record))
    return result


def _add_seed(result: Measured, record: TrialRecord, scored: Scored) -> None:
    val, test = scored.val.scores, scored.test.scores if scored.test else None
    result.parameter_count = scored.parameter_count
    result.vocabulary_size = scored.vocabulary_size
    result.val.append(val)
    result.test += [test] if test else []
    seed = SeedResult(
        seed=record.start.seed,
        threads=record.reports[-1].threads,
        epochs=len(scored.history),
        kept_epoch=best_epoch(scored.history).epoch,
        val=val.corpus,
        test=test.corpus if test else {},
    )
    result.seeds.append(seed)


def _rank_now(executor: Executor, winner: Candidate, budget: Budget) -> list[DecodingScore]:
    """Try the decoding options of a winner that did not complete, as far as time allows."""
    [record], options = winner.records, executor.coordinator.space.decodings
    deadline = time.time() + budget.until(budget.end_of_extras)
    ranked = _run(executor, partial(rank_decodings, options=options, deadline=deadline), record)
    if len(ranked) < len(options):
        log.warning("Time allowed %d of %d decoding options.", len(ranked), len(options))
    return ranked


def _run(executor: Executor, job: Job[Result], record: TrialRecord) -> Result:
    # The trial's thread count gives the same rounding, and so exactly the same captions.
    spec = executor.coordinator.spec(record.key, record.reports[-1].threads)
    try:
        return executor.score(job, spec)
    except MetricError as error:
        raise MetricError(f"{error} The same command then ends the run.") from error
    except LostCheckpointError as error:
        spec.checkpoint.unlink(missing_ok=True)
        raise CaptuneError(
            f"The weights of {record.key} are lost: {error} The same command trains it again."
        ) from error

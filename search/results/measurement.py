"""Measuring the winner and its rivals from their weights. The journal has already chosen."""

import logging
import math
import time
from dataclasses import dataclass, replace
from functools import cached_property, partial

from data.errors import CaptuneError
from models.history import DecodingScore, best_epoch
from models.metrics.custom import MetricError
from models.metrics.java import Meteor
from models.settings import Decoding, Value
from models.training.checkpoint import LostCheckpointError
from search.record.intervals import Sample, figures_of, samples_of
from search.record.ranking import Candidate
from search.record.state import TrialRecord
from search.record.summary import Result, SeedResult
from search.results.jobs import Scored, export_and_score, rank_decodings, score
from search.scheduler.budget import Budget
from search.scheduler.executor import Executor
from search.trial import worker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measured:
    """A candidate's scores under the first and best of its `decodings`.

    Attributes:
        seeds: One for each of the candidate's records. The winner's best has its `export`.
    """

    candidate: Candidate
    decodings: list[DecodingScore]
    seeds: list[Scored]

    @property
    def parameters(self) -> dict[str, Value]:
        return self.candidate.records[0].start.parameters

    @property
    def fresh_seeds(self) -> int:
        """How many of its seeds are complete retrainings."""
        return sum(r.key.repeat > 0 and r.state == "complete" for r in self.candidate.records)

    @property
    def exported(self) -> tuple[TrialRecord, Scored]:
        """The winner's best seed."""
        seeds = zip(self.candidate.records, self.seeds, strict=True)
        return next((record, scored) for record, scored in seeds if scored.export)

    @cached_property
    def val_samples(self) -> dict[str, Sample]:
        return samples_of([seed.val.scores for seed in self.seeds])

    @cached_property
    def test_samples(self) -> dict[str, Sample]:
        return samples_of([seed.test.scores for seed in self.seeds if seed.test])

    def with_meteor(self, meteor: Meteor) -> "Measured":
        """With METEOR for the seeds that were scored on the test split."""
        seeds = [
            replace(seed, val=seed.val.with_meteor(meteor), test=seed.test.with_meteor(meteor))
            if seed.test
            else seed
            for seed in self.seeds
        ]
        return replace(self, seeds=seeds)

    @cached_property
    def result(self) -> Result:
        """Its entry in the summary."""
        records, val = self.candidate.records, figures_of(self.val_samples)
        return Result(
            trial=self.candidate.trial,
            score=val[records[0].objective.name].mean,
            parameters=self.parameters,
            decoding=self.decodings[0].decoding,
            decodings=self.decodings,
            parameter_count=self.seeds[0].parameter_count,
            vocabulary_size=self.seeds[0].vocabulary_size,
            val=val,
            test=figures_of(self.test_samples),
            seeds=list(map(_seed_result, records, self.seeds)),
        )


def measure(executor: Executor, candidates: list[Candidate], budget: Budget) -> list[Measured]:
    """Score each seed of each candidate, and export the winner's best. Nothing is written.

    Only the winner is scored on the test split, unless the whole grid was trained.
    """
    space, results = executor.coordinator.space, list[Measured]()
    for candidate in candidates:
        decodings = candidate.decodings or _rank_now(executor, candidate, budget)
        how = decodings[0].decoding if decodings else space.decodings[0]
        won, seeds = candidate is candidates[0], list[Scored]()
        for record in candidate.records:
            if is_exported := won and record is _best_seed(candidate, how):
                job = partial(export_and_score, decoding=how, code=space.code)
            else:
                job = partial(score, decoding=how, on_test=won or space.trains_whole_grid)
            scored = _run(executor, job, record, checks_metric=is_exported)
            seeds.append(scored.with_references_of(results[0].seeds[0]) if results else scored)
        only_score = seeds[0].val.scores.corpus[space.objective.for_decodings.name]
        decodings = decodings or [DecodingScore(decoding=how, score=only_score)]
        results.append(Measured(candidate, decodings, seeds))
    return results


def measure_on_validation(executor: Executor, record: TrialRecord, winner: Measured) -> Measured:
    """Score a trial of the search. If it has tried no decoding options, it gets the winner's."""
    decodings = (candidate := Candidate([record])).decodings or winner.decodings
    job = partial(score, decoding=decodings[0].decoding, on_test=False)
    return Measured(candidate, decodings, [_run(executor, job, record)])


def _best_seed(candidate: Candidate, how: Decoding) -> TrialRecord:
    """The seed that does best on validation under the chosen decoding."""

    def under_decoding(record: TrialRecord) -> float:
        if not (record.objective.judges_captions and record.end and record.end.decodings):
            return record.objective.signed_score(record.score or 0)
        # A trial from `--reuse` may not have tried every option.
        return next((e.score for e in record.end.decodings if e.decoding == how), -math.inf)

    return max(candidate.records, key=under_decoding)


def _seed_result(record: TrialRecord, scored: Scored) -> SeedResult:
    return SeedResult(
        seed=record.start.seed,
        threads=record.reports[-1].threads,
        epochs=scored.history[-1].epoch,
        kept_epoch=best_epoch(scored.history).epoch,
        val=scored.val.scores.corpus,
        test=scored.test.scores.corpus if scored.test else {},
    )


def _rank_now(executor: Executor, winner: Candidate, budget: Budget) -> list[DecodingScore]:
    """Try the decoding options of a winner that did not complete, as far as time allows.

    With no choice or no time none is tried, since the first is scored in any case.
    """
    [record], options, ranked = winner.records, executor.coordinator.space.decodings, []
    if len(options) > 1 and (seconds := budget.until(budget.end_of_extras)) > 0:
        job = partial(rank_decodings, options=options, deadline=time.time() + seconds)
        ranked = _run(executor, job, record)
    if (tried := max(1, len(ranked))) < len(options):
        log.warning("Time allowed %d of %d decoding options.", tried, len(options))
    return ranked


def _run(
    executor: Executor,
    job: worker.Job[worker.Result],
    record: TrialRecord,
    *,
    checks_metric: bool = False,
) -> worker.Result:
    """Run a job on a training's weights. A custom metric may be slow, so only one job checks it."""
    # The trial's thread count gives the same rounding, and so exactly the same captions.
    spec = executor.coordinator.spec(record.key, record.reports[-1].threads)
    if not checks_metric:
        spec = replace(spec, fingerprints=replace(spec.fingerprints, metric_score=None))
    try:
        return executor.score(job, spec)
    except MetricError as error:
        raise MetricError(f"{error} The same command then ends the run.") from error
    except LostCheckpointError as error:
        spec.checkpoint.unlink(missing_ok=True)
        raise CaptuneError(
            f"The weights of {record.key} are lost: {error} The same command trains it again."
        ) from error

"""The baseline `zero_shot`: a store's vision-language model, with a prompt and no training."""

from dataclasses import dataclass, replace
from functools import partial

from data.store.reader import Split
from models.evaluation import Evaluation, Evaluator
from models.settings import Decoding
from models.training.trainer import Trainer
from search.record.state import RunState, TrialRecord
from search.results.baselines import score_written
from search.results.measurement import Measured
from search.scheduler.executor import Executor
from search.space.parameters import without_training
from search.trial.export import ExportedModel


@dataclass(frozen=True)
class ZeroShot:
    """The untrained model's captions and scores, and what it was asked."""

    prompt: str
    scored: ExportedModel


def score_zero_shot(executor: Executor, winner: Measured) -> ZeroShot | None:
    """Score the untrained model, if the run has tried a pretrained one.

    It has the prompt and the decoding of the best trial with no training. If there was none, it
    writes greedily, under the prompt of the best pretrained trial.
    """
    coordinator, (won, scored) = executor.coordinator, winner.exported
    if (record := _source_of_the_prompt(coordinator.run_state, won)) is None:
        return None
    prompt = str(record.start.parameters["prompt"])
    if record is won and not won.max_epochs and scored.test:
        return ZeroShot(prompt, ExportedModel(scored.val, scored.test))
    how = Decoding(max_length=coordinator.space.max_length)
    if not record.max_epochs and record.end and record.end.decodings:
        how = record.end.decodings[0].decoding
    threads = (record if record.reports else won).reports[-1].threads
    spec = coordinator.spec(record.key, threads)
    spec = replace(spec, parameters=without_training(spec.parameters), is_baseline=True)
    return ZeroShot(prompt, executor.score(partial(_caption_both_splits, how=how), spec))


def _source_of_the_prompt(run_state: RunState, winner: TrialRecord) -> TrialRecord | None:
    records = [winner, *run_state.ranking(), *run_state.trainings]
    tried = (r for r in records if r.is_pretrained and r.has_results and r.can_complete)
    return min(tried, key=lambda record: record.max_epochs > 0, default=None)


def _caption_both_splits(trainer: Trainer, how: Decoding) -> ExportedModel:
    """The losses are left out, since they would take as long again."""

    def evaluate(split: Split) -> Evaluation:
        store = trainer.store
        writer = Evaluator(trainer.network, trainer.vocabulary, store, split, trainer.seed)
        return score_written(writer.caption(how), store, split, trainer.objective.for_decodings)

    return ExportedModel(evaluate("val"), evaluate("test"))

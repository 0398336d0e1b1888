"""A run's answer: choosing what to deliver, and writing it with its summary and its config."""

import textwrap
import time

from data.io.files import write_text
from data.io.publishing import publishing
from models.metrics.java import Meteor
from models.metrics.registry import Metric
from search.console.output import demo_notice
from search.record.best_config import comments_on, config_of
from search.record.description import RunDescription
from search.record.intervals import difference
from search.record.outputs import WINNER
from search.record.ranking import Candidate
from search.record.state import RunState
from search.record.summary import Baseline, Best, Finalist, Summary
from search.record.verdicts import without_unfair_verdicts
from search.results.baselines import as_baseline, paired, score_nearest_photos
from search.results.card import write_winners_card
from search.results.certainty import certainty
from search.results.comparisons import compare_encoders, contrasts
from search.results.delivery import Delivery, EarlierWinner, SearchWinner, best_earlier_model
from search.results.measurement import Measured, measure
from search.results.shortfalls import shortfalls
from search.results.zero_shot import score_zero_shot
from search.scheduler.budget import Budget
from search.scheduler.earlier_model import KeptModel, kept_models
from search.scheduler.executor import Executor
from search.space.document import to_yaml
from search.trial.export import ExportedModel

_COMMENT_WIDTH = 98


def write_results(executor: Executor, candidates: list[Candidate], budget: Budget) -> None:
    """Measure the candidates, of which the first has won the search, and write the run's answer.

    There may be none, if the run has kept an earlier run's model.
    """
    coordinator = executor.coordinator
    run_state, run = coordinator.run_state, coordinator.folder.description()
    objective, metric = run_state.objective, run_state.objective.for_decodings
    kept = kept_models(coordinator.folder)
    # Java starts meanwhile. METEOR comes last, since it alone can be left out for lack of time.
    with Meteor(time.monotonic() + budget.until(budget.end_of_scoring)) as meteor:
        measured = measure(executor, candidates, budget)
        better = best_earlier_model(kept, measured[0] if measured else None, metric)
        parameters = better.best.parameters if better else measured[0].parameters
        nearest = score_nearest_photos(coordinator.stores.used_by(parameters), metric)
        zero_shot = score_zero_shot(executor, measured[0]) if measured else None
        earlier = EarlierWinner(coordinator, better, meteor) if better else None
        measured = [entry.with_meteor(meteor) for entry in measured]
    own = SearchWinner(coordinator, measured[0]) if measured else None
    delivery = earlier or own
    assert delivery
    baselines = [
        as_baseline(nearest, metric, delivery.lead_of(nearest.val, metric), name="nearest")
    ]
    if zero_shot:
        gap = delivery.lead_of(zero_shot.scored.val, metric)
        about = {"name": "zero_shot", "prompt": zero_shot.prompt}
        baselines.append(as_baseline(zero_shot.scored, metric, gap, **about))
    baselines += [_reused(model, model is better, delivery, own, metric) for model in kept]
    is_retrained = any(entry.fresh_seeds for entry in measured)
    summary = Summary(
        data=run.data.name if coordinator.space.trains_whole_grid else delivery.store.manifest.name,
        demo=run.data.demo,
        objective=objective.name,
        cut_short=coordinator.is_cut_short,
        journal_events=len(run_state.events),
        trials=run_state.counts(),
        core_seconds=run_state.core_seconds,
        certainty="",
        kept_out=len(coordinator.constraints.rejected),
        best=delivery.best,
        finalists=[_finalist(run_state, entry, measured[0]) for entry in measured if is_retrained],
        contrasts=list(contrasts([e for e in measured if e.test_samples], objective.name)),
        encoders=list(compare_encoders(executor, measured, budget)) if measured else [],
        baselines=baselines,
        outdone=own.best if own and earlier else None,
        search_counts_as_seed=coordinator.confirms_if_it_pays,
    )
    summary.certainty = certainty(summary, coordinator)
    summary.shortfalls = shortfalls(summary, delivery.captions.val, run_state, budget.seconds)
    with publishing(coordinator.folder.path, WINNER) as draft:
        delivery.write(draft)
        write_winners_card(draft, delivery.store, delivery.captions, summary, run.data.doubts)
        write_text(draft / "best_config.yaml", _best_config(run, summary.best))
        without_unfair_verdicts(summary).write(draft)


def _reused(
    model: KeptModel, has_won: bool, delivery: Delivery, own: Delivery | None, metric: Metric
) -> Baseline:
    """An earlier model against the one that is delivered, or if it is that, the search's own."""
    rival = own if has_won else delivery
    gap = paired(model.val, rival.captions.val, metric) if rival else None
    scored, origin = ExportedModel(model.val, model.test), model.best.reused_from
    assert origin
    return as_baseline(scored, metric, gap, name="reused", run=origin.run, delivered=has_won)


def _finalist(run_state: RunState, measured: Measured, winner: Measured) -> Finalist:
    samples = (entry.val_samples[run_state.objective.name] for entry in (measured, winner))
    gap, won = difference(*samples, seeds_vary_alike=True), measured is winner
    return Finalist(
        **dict(measured.result),
        search_score=run_state[measured.candidate.trial].score if len(run_state) else None,
        against_winner=None if won else gap,
        verdict="winner" if won else "worse" if gap.is_clear else "cannot be told apart",
    )


def _best_config(run: RunDescription, best: Best) -> str:
    """The text of best_config.yaml."""
    comments = [" ".join(comments_on(best)), demo_notice() if run.data.demo else ""]
    lines = (line for comment in comments for line in textwrap.wrap(comment, _COMMENT_WIDTH))
    return "".join(f"# {line}\n" for line in lines) + to_yaml(config_of(run, best))

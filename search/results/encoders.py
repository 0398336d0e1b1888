"""Each store's best configuration against the winner, on validation alone."""

import time
from collections.abc import Iterator

from data.stores import label_in
from search.policy.budget import Budget
from search.policy.coordinator import Coordinator
from search.record.intervals import difference, figure
from search.record.standings import best_on_each_store
from search.record.summary import BestOnStore
from search.results.measurement import Measured, measure_on_validation
from search.results.scorer import Scorer


def compare_encoders(
    coordinator: Coordinator, measured: list[Measured], budget: Budget, scorer: Scorer
) -> Iterator[BestOnStore]:
    """`measured` has the winner first. A store with no finalist is shown by its best trial."""
    if len(coordinator.stores) < 2:
        return
    winner, objective = measured[0], coordinator.ledger.objective
    finalists = {label_in(m.contender.records[0].start.parameters): m for m in reversed(measured)}
    trials = best_on_each_store(coordinator.ledger.ranking())
    for label in coordinator.stores:
        best, trial = finalists.get(label), trials.get(label)
        has_time = time.monotonic() < budget.end_of_extras
        if not best and trial and has_time and coordinator.has_weights(trial):
            best = measure_on_validation(coordinator, trial, winner, scorer)
        if best:
            sample, record = best.val_samples[objective.name], best.contender.records[0]
            gap = difference(sample, winner.val_samples[objective.name])
            yield BestOnStore(
                features=label,
                trial=record.number,
                state=record.state,
                fresh_seeds=len(best.seeds) if record.key.repeat else 0,
                val=figure(sample, objective),
                against_winner=None if best is winner else gap,
            )

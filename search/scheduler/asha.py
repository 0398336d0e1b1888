"""Asynchronous successive halving (ASHA): its rungs, and its quota for promotion.

See Li and others, "A System for Massively Parallel Hyperparameter Tuning", 2020.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate

from models.metrics.registry import Metric
from models.settings import as_epochs
from search.record.journal import Key
from search.record.priors import Curve
from search.record.state import RunState, TrialRecord
from search.space import Asha

_TIE_BREAK = 1e-9


class Rungs:
    """The epochs at which trials are compared, and paused unless they are promoted.

    With `min_epochs: 1` and `reduction_factor: 2`, they are at epochs 1, 2, 4, 8 and so on. With
    `min_epochs: 0.25`, those at 0.25 and 0.5 come before them.

    Args:
        watched: The metric by which trials are compared.
    """

    def __init__(self, settings: Asha, watched: Metric) -> None:
        self.factor, self._first = settings.reduction_factor, settings.min_epochs
        self._watched = watched
        self._curves: dict[Key, tuple[object, Curve]] = {}

    def up_to(self, progress: float) -> list[float]:
        rungs = [as_epochs(self._first)]
        while rungs[-1] <= progress:
            rungs.append(as_epochs(rungs[-1] * self.factor))
        return rungs[:-1]

    def below(self, progress: float) -> list[float]:
        return [rung for rung in self.up_to(progress) if rung < progress]

    def holds_back(self, record: TrialRecord) -> bool:
        """Whether the trial needs a promotion to go on."""
        if record.paused:
            return True
        if record.end or not record.has_results or record.is_trained:
            return False
        is_self_critical = record.reports and record.reports[-1].result.self_critical
        if is_self_critical and not self._watched.judges_captions:
            return False  # The loss rises in these epochs, even as the captions get better.
        done = record.progress
        return done >= record.promoted_until and done in self.up_to(done)

    def curve(self, record: TrialRecord) -> Curve:
        """The trial's learning curve: its best score so far at each rung that it has reached.

        Its final score, or its failure, is entered at its `max_epochs`.
        """
        latest = record.end or (record.reports[-1] if record.reports else record.start)
        seen, curve = self._curves.get(record.key, (None, None))
        if curve is None or seen is not latest:
            values = record.start.parameters | record.start.choices
            curve = Curve(values=values, merits=self._signed_scores(record))
            self._curves[record.key] = latest, curve
        return curve

    def _signed_scores(self, record: TrialRecord) -> dict[float, float | None]:
        watches_objective, epochs = self._watched == record.objective, record.epochs
        # Barely trained models write the same captions. The loss breaks such ties.
        each = (
            self._watched.signed_score(epoch.objective if watches_objective else epoch.val_loss)
            - _TIE_BREAK * epoch.val_loss
            for epoch in epochs
        )
        best, validated = list(accumulate(each, max)), [epoch.epoch for epoch in epochs]
        # A retraining, or a trial of an earlier run, may not have been validated at each rung.
        counts = {rung: bisect_right(validated, rung) for rung in self.up_to(record.progress)}
        scores: dict[float, float | None] = {rung: best[n - 1] for rung, n in counts.items() if n}
        if record.state == "failed":
            scores[record.max_epochs] = None
        elif record.is_trained:
            scores[record.max_epochs] = best[-1]
        return scores


class Quota:
    """ASHA's rule: a trial goes on once it is in the best `1 / reduction_factor` at its rung."""

    def __init__(self, rungs: Rungs, run_state: RunState) -> None:
        self._rungs, self._run_state = rungs, run_state

    def leaders(self) -> list[TrialRecord]:
        """Complete trials, and then the others from the highest rung down, the best first."""
        complete = [record for record in self._run_state.ranking() if record.state == "complete"]
        return complete + [record for _, record, _ in self._by_rung() if not record.end]

    def earned(self, waiting: Collection[Key]) -> Iterator[TrialRecord]:
        """The waiting trials that the quota promotes, from the highest rung down."""
        for place, record, rivals in self._by_rung():
            if record.key in waiting and place < rivals // self._rungs.factor:
                yield record

    def _by_rung(self) -> Iterator[tuple[int, TrialRecord, int]]:
        """Each trial at its highest rung: its place from 0, and how many have been there."""
        arrivals: dict[float, list[tuple[float, TrialRecord]]] = defaultdict(list)
        for record in self._run_state:
            scores = self._rungs.curve(record).merits
            for rung in self._rungs.up_to(record.progress):
                if (score := scores.get(rung)) is not None:
                    arrivals[rung].append((score, record))
        for rung in sorted(arrivals, reverse=True):
            ranked = sorted(arrivals[rung], key=lambda arrival: -arrival[0])
            for place, (_, record) in enumerate(ranked):
                if record.progress < as_epochs(rung * self._rungs.factor):
                    yield place, record, len(ranked)

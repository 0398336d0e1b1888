"""Scheduling the trials of pretrained models, which cost minutes where others cost seconds.

Within its first epoch such a trial has only guides: see `search/trial/guide.py`. They compare with
no score, so the forecast cannot rank it. It is promoted by ASHA's quota, among the guided trials on
its store, and joins the forecast with its first validation.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from data.store.stores import label_in
from search.record.state import RunState, TrialRecord, is_pretrained
from search.scheduler.asha import Rungs
from search.scheduler.promotion import Situation
from search.space import Space
from search.space.parameters import Config

# Where pretrained models and others share a time budget, the kind that is ahead gets this much.
_SHARE_OF_THE_LEADING_KIND = 0.9

_Option = TrialRecord | Config


class GuidedTrials:
    """Says which guided trials go on. In a run with no pretrained model it changes nothing."""

    def __init__(self, space: Space, run_state: RunState, rungs: Rungs) -> None:
        self._space, self._run_state, self._rungs = space, run_state, rungs

    def earned(self, now: Situation) -> Iterator[TrialRecord]:
        """The waiting trials that go before any other work, the furthest first."""
        for trials in self._by_store():
            due = self._due(trials, now.may_start)
            for record in trials:
                if record.key in now.waiting and (record in due or self._passes(record, trials)):
                    yield record

    def unscored(self) -> list[TrialRecord]:
        """The trials that have only guides and may go on, the best of each store first."""
        return [r for trials in self._by_store() for r in trials if not (r.reports or r.end)]

    def among(self, leaders: list[TrialRecord]) -> list[TrialRecord]:
        """`leaders` and the unscored trials. One goes first if its model has no score yet."""
        first = [r for trials in self._by_store() for r in _able(trials)[:1] if not r.reports]
        return [*first, *leaders, *(record for record in self.unscored() if record not in first)]

    def taking_turns(self, options: Iterable[_Option]) -> Iterable[_Option]:
        """The options, those of the kind of model that is owed time first.

        By cost alone the small decoders would get nearly all of it, however far behind they are.
        """
        if not (self._space.has_pretrained and self._space.has_from_scratch):
            return options
        spent = {True: 0.0, False: 0.0}
        for record in self._run_state:
            spent[record.is_pretrained] += 0 if record.start.reused_from else record.seconds
        ahead = self._pretrained_is_ahead()
        turn = ahead == (spent[ahead] <= _SHARE_OF_THE_LEADING_KIND * sum(spent.values()))
        return sorted(options, key=lambda option: _is_pretrained(option) != turn)

    def _pretrained_is_ahead(self) -> bool:
        """Whether such a trial has the best score, or has yet to show what training gives."""
        scored, signed = self._run_state.ranking(), self._run_state.objective.signed_score
        if not any(record.is_pretrained and record.progress for record in scored):
            return not any(r.is_pretrained and r.state == "failed" for r in self._run_state)
        return max(scored, key=lambda record: signed(record.score or 0)).is_pretrained

    def _by_store(self) -> list[list[TrialRecord]]:
        """Each store's guided trials: those with a score, and then from the highest rung down."""
        trials = defaultdict(list)
        for record in self._run_state:
            if record.guides:
                trials[label_in(record.start.parameters)].append(record)
        return [sorted(each, key=_standing) for each in trials.values()]

    def _due(self, trials: list[TrialRecord], may_start: bool) -> list[TrialRecord]:
        """The unscored trials that go on whatever the quota says, which may let too few through.

        Those are the best one once the search has started up, and at its end the finalists.
        """
        finalists = self._space.finalists
        if may_start:
            wanted = int(len(self._run_state) >= self._space.plan.startup_trials)
        else:
            wanted = finalists.top if finalists and finalists.top != "all" else 1
        return [record for record in _able(trials)[:wanted] if not record.reports]

    def _passes(self, record: TrialRecord, trials: list[TrialRecord]) -> bool:
        """Whether it is in the best `1 / reduction_factor` of those that have waited at its rung.

        After a validation that share is rounded up: few get so far, and much is spent on each.
        """
        rung, is_scored = record.progress, bool(record.reports)

        def signed_score(trial: TrialRecord) -> float | None:
            if is_scored:
                return self._rungs.curve(trial).merits.get(rung)
            return next((-guide.loss for guide in trial.guides if guide.epoch == rung), None)

        rivals = (signed_score(trial) for trial in trials if trial.max_epochs > rung)
        scores, own = [score for score in rivals if score is not None], signed_score(record)
        quota = (math.ceil if is_scored else math.floor)(len(scores) / self._rungs.factor)
        return own is not None and sum(score > own for score in scores) < quota


def _standing(record: TrialRecord) -> tuple[float, ...]:
    return not record.reports, -record.progress, record.guides[-1].loss


def _able(trials: list[TrialRecord]) -> list[TrialRecord]:
    return [record for record in trials if record.can_complete]


def _is_pretrained(option: _Option) -> bool:
    return is_pretrained(option.parameters) if isinstance(option, Config) else option.is_pretrained

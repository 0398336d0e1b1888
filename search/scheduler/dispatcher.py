"""The search's loop: hand the policy's assignments to workers, and take their events.

It has no files and no Ray. The executors and the replay benchmark just call `assign` and `take`.
"""

import logging
from collections.abc import Callable, Iterable

from search.clock import as_typed
from search.constraints.checker import Constraints
from search.record.journal import (
    EpochEnded,
    Event,
    GuideMeasured,
    Key,
    Report,
    TrialEnded,
    TrialPaused,
    TrialPromoted,
    TrialStarted,
    TrialTimed,
)
from search.record.priors import Priors
from search.record.ranking import Candidate, rank_at_deadline, rank_finalists
from search.record.state import RunState, TrialRecord, is_pretrained, max_epochs_of
from search.scheduler.budget import BudgetPlan
from search.scheduler.policy import Assignment, Policy

log = logging.getLogger(__name__)


class Dispatcher:
    """Hands out the search's trials, and when none is left or running, the retrainings.

    Attributes:
        running: The trainings that workers have.
        listeners: Called with each new event.
        budget_plan: Gives the plan for the time that is left. Replace it to keep to a budget.
        has_deadline: Whether there is a time budget, even before its plan can be asked for.
        search_is_closed: Once set, trials are left as they are, and the retrainings begin.
    """

    def __init__(
        self,
        constraints: Constraints,
        seed: int,
        events: Iterable[Event] = (),
        priors: Priors | None = None,
    ) -> None:
        self.constraints, self.space = constraints, constraints.space
        self.run_state = RunState(self.space.objective, events)
        self.policy = Policy(constraints, seed, self.run_state, priors)
        self.running: dict[Key, Assignment] = {}
        self.listeners: list[Callable[[Event], None]] = []
        self.budget_plan: Callable[[], BudgetPlan | None] = lambda: None
        self.has_deadline = self.search_is_closed = False
        # The trainings that have no time for another validation, and their progress.
        self._out_of_time: dict[Key, float] = {}
        # Those handed out before any timing, when the time for the scoring was not known.
        self._given_a_guess: set[Key] = set()
        self._has_shortened = False
        self._most_finalists: int | None = None
        self._idle_at: tuple[int, int] | None = None

    @property
    def finals_are_over(self) -> bool:
        """Whether the search has ended, and so has every retraining that there is time for."""
        if not self._finals_can_begin:
            return False
        if self.confirms_if_it_pays:
            return not (self.running or self._next_confirmation(has_other_work=False))
        return self.policy.retrainings_are_over(self._most_finalists)

    @property
    def is_cut_short(self) -> bool:
        """Whether the run would train more if it had more time."""
        if not self.policy.search_is_over:
            return True
        if self.confirms_if_it_pays:
            return self.policy.next_confirmation((), None, has_other_work=False) is not None
        return not self.policy.retrainings_are_over()

    @property
    def confirms_if_it_pays(self) -> bool:
        """Whether retrainings compete with the search for time, in place of following it."""
        return self.has_deadline and self.space.has_auto_finalists

    @property
    def candidates(self) -> list[Candidate]:
        """The winner as things stand, and then its rivals."""
        finalists = self.space.finalists
        if self.confirms_if_it_pays or (self.has_deadline and not finalists):
            return rank_at_deadline(self.run_state, int(finalists.top) if finalists else 1)
        seeds = finalists.seeds if finalists else 0
        return rank_finalists(self.run_state, seeds, self.finals_are_over)

    def assign(self) -> Assignment | None:
        """Work for a free worker, or None while there is none."""
        if self._idle_at == (len(self.run_state.events), len(self.running)):
            return None  # Tune asks many times a second, and nothing has happened.
        # A crash can come between an epoch's line in the journal and that of its pause.
        for record in self.run_state:
            if not record.paused and record.key not in self.running and self.policy.waits(record):
                self.record(TrialPaused(trial=record.number))
        assignment = self._next_in_search()
        if self.confirms_if_it_pays:
            # A trial that is under way may be a leader that cannot wait.
            if not (assignment and assignment.key in self.run_state):
                assignment = self._next_confirmation(assignment is not None) or assignment
        elif assignment is None and self._finals_can_begin:
            assignment = self.policy.next_retraining(self._taken, self._most_finalists)
        if assignment:
            self._hand_out(assignment)
        self._idle_at = None if assignment else (len(self.run_state.events), len(self.running))
        return assignment

    def take(self, event: Report) -> bool:
        """Record what a worker reports, and say whether it goes on with that training."""
        self.record(event)
        if isinstance(event, TrialTimed) and (plan := self.budget_plan()):
            fits = event.repeat or plan.is_worth_going_on(self.run_state[event.key])
            if event.key in self._given_a_guess or not fits:
                self.put_back(event.key)  # It comes back with the real deadline, or shortened.
        record = self.run_state[event.key]
        if isinstance(event, GuideMeasured | EpochEnded) and event.at_deadline:
            self._out_of_time[event.key] = record.progress
            self.put_back(event.key)
        elif isinstance(event, GuideMeasured | EpochEnded) and not (
            record.is_trained or event.repeat
        ):
            if self.policy.waits(record):
                self.put_back(event.key)
                self._promote_or_pause(event.key)
            else:
                self._close_search_if_due(self.budget_plan())
                if self.search_is_closed:
                    self.put_back(event.key)
        if isinstance(event, TrialEnded) and self._most_finalists and (plan := self.budget_plan()):
            # Retrainings that were quicker than feared may leave time for one more finalist.
            self._most_finalists = max(self._most_finalists, plan.finalists)
        return event.key in self.running

    def put_back(self, key: Key) -> None:
        """Take a training from its worker. If it is unfinished, it can be assigned again."""
        self.running.pop(key, None)

    def record(self, event: Event) -> None:
        """Apply an event to the run's state, and tell the listeners."""
        self.run_state.apply(event)
        if isinstance(event, TrialEnded):
            self.put_back(event.key)
        for listener in self.listeners:
            listener(event)

    @property
    def _finals_can_begin(self) -> bool:
        no_trial_runs = all(key.repeat for key in self.running)
        return no_trial_runs and (self.search_is_closed or self.policy.search_is_over)

    @property
    def _taken(self) -> set[Key]:
        """The trainings that no free worker can have."""
        return {*self.running, *self._out_of_time}

    def _promote_or_pause(self, key: Key) -> None:
        """A trial at a rung keeps its worker only if it is the policy's first choice."""
        assignment = self._next_in_search(held=key)
        if assignment and assignment.key == key:
            self._hand_out(assignment)
        else:
            self.record(TrialPaused(trial=key.trial))

    def _next_in_search(self, held: Key | None = None) -> Assignment | None:
        if self.search_is_closed:
            return None
        self._close_search_if_due(plan := self.budget_plan())
        if self.search_is_closed:
            return None
        busy = {key: each.until for key, each in self.running.items() if not key.repeat}
        stopped = {key: done for key, done in self._out_of_time.items() if not key.repeat}
        assignment = self.policy.next_in_search(busy | stopped, held, plan)
        if plan and not (assignment or busy):
            self._close_search(plan)
        return assignment

    def _next_confirmation(self, has_other_work: bool) -> Assignment | None:
        return self.policy.next_confirmation(self._taken, self.budget_plan(), has_other_work)

    def _close_search_if_due(self, plan: BudgetPlan | None) -> None:
        if plan and plan.finalists_are_due and not self.search_is_closed:
            self._close_search(plan)

    def _close_search(self, plan: BudgetPlan) -> None:
        self.search_is_closed = True
        # If not even one finalist fits the time, try them all: nothing is lost by that.
        self._most_finalists = plan.finalists or None
        if plan.finalists and not self.policy.search_is_over:
            log.info("The rest of the time budget goes to the finalists.")

    def _hand_out(self, assignment: Assignment) -> None:
        key = assignment.key
        self.running[key] = assignment
        if self.has_deadline and not self._has_timed(is_pretrained(assignment.start.parameters)):
            self._given_a_guess.add(key)
        if key not in self.run_state:
            self.record(assignment.start)
        elif (before := self.run_state[key]).start.parameters != assignment.start.parameters:
            self._shorten(before, assignment.start)
        elif self.policy.waits(self.run_state[key]):
            self.record(TrialPromoted(trial=key.trial, until_epoch=assignment.until))

    def _has_timed(self, pretrained: bool) -> bool:
        """Whether this run has itself timed a model of that kind."""
        alike = (r for r in self.run_state.trainings if r.is_pretrained == pretrained)
        return any(r.timed or (r.reports and not r.reports[-1].reused_from) for r in alike)

    def _shorten(self, before: TrialRecord, start: TrialStarted) -> None:
        """Start a timed trial over with a shorter schedule, and say so if it is the first."""
        plan, is_first = self.budget_plan(), not any(r.end for r in self.run_state.trainings)
        if plan and is_first and not self._has_shortened:
            log.info(
                "The time budget is too short for one whole training, which would need about %s. "
                "So %s is shortened from %g to %g epochs.",
                as_typed(plan.whole_seconds(before)),
                *(start.key, before.max_epochs, max_epochs_of(start.parameters)),
            )
        self._has_shortened = True
        self.record(start)
        if before.timed:
            self.record(before.timed.model_copy(update={"seconds": 0}))

"""Searches over real spaces, whose workers are simulated and whose curves are made up."""

import heapq
import math
from itertools import count

from models.architectures import configure
from models.history import is_finished
from search.clock import Clock
from search.record.journal import TrialEnded, TrialTimed
from tests.search.events import complete, epoch


class ManualClock(Clock):
    def __init__(self, time=0):
        self.time = time

    def now(self):
        return self.time


def by_size(parameters, number):
    """The larger the better, at every epoch."""
    return parameters["hidden_size"] / 100 + number / 20


class Workers:
    """`curve(parameters, epoch)` gives a score, a score and a loss, or None for a failure.

    An epoch takes `seconds_of(parameters)` seconds.
    """

    def __init__(self, dispatcher, curve=by_size, slots=1, seconds_of=lambda _: 2):
        self.dispatcher, self.run_state, self.clock = (
            dispatcher,
            dispatcher.run_state,
            ManualClock(),
        )
        self._curve, self._slots, self._seconds_of = curve, slots, seconds_of
        self._busy, self._order = [], count()

    def run(self, until=lambda: False, deadline=math.inf):
        """An event that would come after `deadline` never does."""
        while not until():
            while len(self._busy) < self._slots and (assignment := self.dispatcher.assign()):
                self._go_on(assignment.key)
            if not self._busy or self._busy[0][0] > deadline:
                break
            self.clock.time, _, event = heapq.heappop(self._busy)
            if self.dispatcher.take(event):
                self._go_on(event.key)
        return self.run_state

    def _go_on(self, key):
        event = self._next_event(self.run_state[key]).model_copy(update=key._asdict())
        heapq.heappush(self._busy, (self.clock.time + event.seconds, next(self._order), event))

    def _next_event(self, record):
        if record.is_trained:
            return complete(record.number, record.best.objective)
        parameters = record.start.parameters
        if self.dispatcher.budget_plan() and not (record.timed or record.reports):
            times = {"training_seconds": self._seconds_of(parameters), "validation_seconds": 0}
            return TrialTimed(trial=record.number, seconds=0, **times)
        number = min(record.progress + 1, record.max_epochs)
        if (result := self._curve(parameters, number)) is None:
            return TrialEnded(trial=record.number, state="failed", cause="diverged")
        report = epoch(record.number, number, *result if type(result) is tuple else [result])
        seconds = self._seconds_of(parameters) * (number - record.progress)
        is_best = all(report.result.val_loss < earlier.val_loss for earlier in record.epochs)
        report.result = report.result.model_copy(
            update={"training_seconds": seconds, "validation_seconds": 0, "is_best": is_best}
        )
        report.seconds = seconds
        report.last = is_finished([*record.epochs, report.result], configure(parameters))
        return report


def sizes(records):
    return [record.start.parameters["hidden_size"] for record in records]


def complete_ones(run_state):
    return [record for record in run_state.ranking() if record.state == "complete"]

"""Runs that need no Ray: real trainings driven in this process, and a journal of invented ones."""

import math
import random
from dataclasses import replace
from functools import partial

from data.store.stores import Stores
from search.cluster.resources import RunOptions
from search.constraints.data_checks import check_fit
from search.constraints.limits import constraints_on
from search.driver import drive_on
from search.record.description import DataRecord
from search.record.folder import open_run
from search.record.journal import EpochEnded, TrialEnded, TrialTimed
from search.scheduler import reuse as reusing
from search.scheduler.coordinator import Coordinator
from search.scheduler.executor import InProcessExecutor
from search.space.loading import fit_space
from search.trial.fingerprints import changed_code
from tests.helpers import space_from
from tests.search.events import complete, epoch, pruned, started
from tests.search.simulated import ManualClock

QUICK = """
asha: none
finalists: {top: 2, seeds: 2}
parameters: {hidden_size: [8, 16], min_token_count: 1, learning_rate: 0.02, max_epochs: 2}
decoding: {temperature: [0, 0.5], beam_width: [1, 2]}
"""


def run_without_ray(out, store, *overrides, text=QUICK, reuse=(), seed=0, budget=None):
    """With a `budget`, in seconds, the time is simulated."""
    space = fit_space(space_from(out.parent, text, *overrides), stores := Stores(store), out)
    space = (constraints := constraints_on(space, stores, out)).space
    earlier = reusing.read_earlier_runs(reuse, out)
    record = check_fit(space, stores, out)
    with open_run(out, space, record, seed, partial(changed_code, stores)) as folder:
        if earlier:
            reusing.reuse(earlier, constraints, folder)
        coordinator, clock = Coordinator(constraints, stores, folder, seed), ManualClock()
        executor = SimulatedTime(coordinator, clock) if budget else InProcessExecutor(coordinator)
        drive_on(executor, RunOptions(0, budget, None, None, clock), show_progress=False)
    return out


class SimulatedTime(InProcessExecutor):
    """Real trainings, of which each epoch takes 2 s on `clock`, and the decoding options 1 s."""

    def __init__(self, coordinator, clock):
        super().__init__(coordinator)
        self._clock = clock

    def train(self, spec):
        for event in super().train(replace(spec, deadline=spec.deadline and math.inf)):
            event.seconds = 1
            if isinstance(event, EpochEnded):
                times = {"training_seconds": 1.9, "validation_seconds": 0.1}
                event.result, event.seconds = event.result.model_copy(update=times), 2
            elif isinstance(event, TrialTimed):
                event.training_seconds, event.validation_seconds, event.seconds = 1.9, 0.1, 0
            self._clock.time += event.seconds
            yield event


WIDE = """
parameters:
  architecture: [pre_inject, par_inject, merge]
  optimizer: [adam, sgd]
  momentum: [0, 0.9]
  hidden_size: [128, 256, 512]
  learning_rate: {low: 1e-5, high: 1e-2, log: true}
  image_dropout: {low: 0, high: 0.5}
  output_dropout: {low: 0, high: 0.5}
  weight_decay: [0, 1e-4]
"""


def invented_run(out, store, trials, reason="diverged"):
    """An unfinished run in which the learning rate alone matters, and the more the better."""
    space, rng, events = space_from(out.parent, WIDE), random.Random(0), []
    for number in range(1, trials + 1):
        config = space.parameters.draw(rng)
        score = config.parameters["learning_rate"] ** 0.2
        epochs = 10 if score > 0.3 else rng.choice([1, 2, 4])
        events += [started(number, config)]
        events += [epoch(number, n, score * n / 10) for n in range(1, epochs + 1)]
        events += [complete(number, score) if epochs == 10 else pruned(number)]
    events[-1] = TrialEnded(trial=trials, state="failed", reason=reason)
    with open_run(out, space, DataRecord.of(Stores(store)), seed=0) as folder:
        folder.journal.write_text("".join(f"{event.model_dump_json()}\n" for event in events))
    return out

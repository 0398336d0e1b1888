"""Searches of pretrained models on simulated workers, with a CPU's costs for SmolVLM."""

import math
import random
from dataclasses import replace

import pytest

from models.device.gpu import CONTEXT_BYTES
from models.device.memory import PASS_SHARE_OF_A_GPU
from search.cluster.resources import Demand, Node, share_out
from search.constraints.checker import Constraints
from search.record.journal import GuideMeasured, TrialTimed
from search.record.state import RunState
from search.scheduler.budget import Budget
from search.scheduler.cost import CostModel
from search.scheduler.dispatcher import Dispatcher
from search.scheduler.sampler import Sampler, Tpe
from search.space.loading import load_space
from search.space.parameters import Config
from tests.helpers import ROOT, space_from
from tests.search.events import complete, epoch, started
from tests.search.simulated import Workers

PHOTOS = {"train": 300, "val": 150, "test": 200}
EPOCH, VALIDATION, GUIDE, BEAM = 420, 175, 11, 200
GB = 10**9
MIXED = """
asha: {min_epochs: 0.25}
finalists: none
parameters:
  architecture: [merge, pretrained]
  learning_rate: {low: 1e-4, high: 1.5e-3, log: true}
  max_epochs: 1
"""


def quality(parameters):
    return -abs(math.log(parameters["learning_rate"] / 5e-4))


class GuidedWorkers(Workers):
    """A pretrained model scores about 0.7. Any other scores `others`, in 2 minutes an epoch."""

    others = 0.4

    def _next_event(self, record):
        number, parameters = record.number, record.start.parameters
        steps, validation = (EPOCH, VALIDATION) if record.is_pretrained else (110, 10)
        if record.is_trained:
            ended = complete(number, record.best.objective)
            return ended.model_copy(update={"seconds": BEAM * record.is_pretrained})
        if self.dispatcher.budget_plan() and not (record.timed or record.has_results):
            times = {"training_seconds": steps, "validation_seconds": validation}
            return TrialTimed(trial=number, seconds=0, **times)
        stops = [*self.dispatcher.policy.stops_of(record), math.floor(record.progress + 1)]
        until = min(stop for stop in [*stops, record.max_epochs] if stop > record.progress)
        seconds = steps * (until - record.progress)
        if record.is_pretrained and until < min(1, record.max_epochs):
            losses = {"loss": 3 - until - quality(parameters), "train_loss": 3}
            times = {"training_seconds": steps * until, "seconds": seconds + GUIDE}
            return GuideMeasured(trial=number, epoch=until, threads=1, **losses, **times)
        score = (0.7 if record.is_pretrained else self.others) + (quality(parameters) + until) / 20
        report = epoch(number, until, score, last=until == record.max_epochs)
        since = until - (record.progress if record.reports else 0)
        times = {"training_seconds": steps * since, "validation_seconds": validation}
        report.result, report.seconds = report.result.model_copy(update=times), seconds + validation
        return report


def searched(space, seconds=None, slots=1, others=0.4):
    space = replace(space, has_time_budget=seconds is not None)
    workers = GuidedWorkers(dispatcher := Dispatcher(Constraints(space), 0), slots=slots)
    costs = CostModel(dispatcher.constraints, workers.run_state, images=PHOTOS)
    budget, workers.others = Budget(0, seconds, costs, workers.clock), others
    dispatcher.has_deadline, dispatcher.budget_plan = bool(seconds), lambda: budget.plan(slots)
    workers.run(until=lambda: workers.clock.time > budget.end_of_training)
    return dispatcher


def shipped(*sets):
    return load_space(ROOT / "spaces" / "pretrained.yaml", sets)


def test_in_two_hours_the_guide_picks_a_few_to_complete_and_most_time_goes_to_steps():
    run_state = searched(shipped(), 7200).run_state
    ended = [record for record in run_state if record.state == "complete"]
    assert len(run_state) > 3 * len(ended) >= 6
    assert min(quality(r.start.parameters) for r in ended) > math.log(0.6)
    assert sum(EPOCH * record.progress for record in run_state) > 0.6 * run_state.core_seconds
    assert all(record.score is None for record in run_state if record.progress < 1)


@pytest.mark.parametrize(("seconds", "slots"), [(2400, 1), (2000, 2)])
def test_a_short_budget_still_completes_a_training(seconds, slots):
    assert searched(shipped(), seconds, slots).run_state.leader().state == "complete"


@pytest.mark.parametrize("rule", ["model", "quota"])
def test_with_no_budget_the_finalists_complete_and_the_rest_stay_paused(rule):
    space = shipped("trials=6", "finalists={top: 2, seeds: 1}", f"asha.promote={rule}")
    dispatcher = searched(space, slots=2)
    assert dispatcher.finals_are_over
    assert 2 <= dispatcher.run_state.counts()["complete"] <= 3
    assert len(dispatcher.run_state.retrainings) == 2


@pytest.mark.parametrize(("others", "leads"), [(0.4, True), (0.9, False)])
def test_the_kind_of_model_that_leads_gets_most_of_the_time(tmp_path, others, leads):
    run_state = searched(space_from(tmp_path, MIXED), 4000, others=others).run_state
    timed = [(e, run_state[e.key].is_pretrained) for e in run_state.events if hasattr(e, "seconds")]
    scored = next(n for n, (e, ours) in enumerate(timed) if ours and e.event == "trial_ended")
    spent = [sum(e.seconds for e, ours in timed[scored + 1 :] if ours == k) for k in (True, False)]
    assert (spent[0] > spent[1]) == leads
    assert any(record.reports for record in run_state if not record.is_pretrained)


def test_the_times_of_one_kind_of_model_say_nothing_of_the_others(tmp_path):
    constraints = Constraints(space := space_from(tmp_path, MIXED))
    ours, other = (
        space.parameters.draw_matching({"architecture": name}, random.Random(0))
        for name in ("pretrained", "merge")
    )
    times = {"training_seconds": EPOCH, "validation_seconds": VALIDATION}
    run_state = RunState(
        space.objective, [started(1, ours), TrialTimed(trial=1, seconds=0, **times)]
    )
    costs = CostModel(constraints, run_state, images=PHOTOS)
    alone = costs.to_finish(run_state[1])
    slow_decoding = complete(2, 0.4).model_copy(update={"seconds": 10})
    for event in (started(2, other), epoch(2, 0.5, 0.4, last=True), slow_decoding):
        run_state.apply(event)
    assert costs.to_finish(run_state[1]) == alone > EPOCH + VALIDATION


def test_tpe_compares_guides_only_on_one_store():
    space, events = shipped(), []
    for number, (label, loss) in enumerate([("a", 1), ("a", 2), ("b", 3), ("b", 4)], start=1):
        config = Config({"architecture": "pretrained", "features": label}, {})
        figures = {"loss": loss, "train_loss": 1, "training_seconds": 1, "seconds": 1, "threads": 1}
        events += [started(number, config), GuideMeasured(trial=number, epoch=0.5, **figures)]
    study = Tpe(space.parameters, RunState(space.objective, events), random.Random(0)).study()
    assert [trial.value >= 2 for trial in study.trials] == [True, False, True, False]


def test_the_portfolio_is_only_for_decoders_from_scratch(tmp_path):
    def portfolio(space):
        configs = Sampler(Constraints(space), 0, RunState(space.objective)).portfolio
        return {config.parameters["architecture"] for config in configs}

    assert portfolio(shipped()) == set()
    assert portfolio(space_from(tmp_path, MIXED.replace("merge", "transformer"))) == {"transformer"}


def test_trials_with_no_training_differ_only_in_their_prompt():
    sets = ("parameters.max_epochs=[0, 1]", "parameters.learning_rate=[1e-4, 1e-3]")
    space = shipped(*sets, "parameters.self_critical_epochs=[0, 1]")
    untrained = [c for c in space.parameters.distinct_configs() if not c.parameters["max_epochs"]]
    assert [list(c.choices) for c in untrained] == [["max_epochs", "prompt"]] * 2
    assert space.count == 2 + 2 * 3 * 2 * 2 * 2 * 2 * 2
    assert shipped("parameters.max_epochs=0").parameters.varying() == ["prompt"]


def test_a_space_that_trains_nothing_has_no_use_for_other_seeds():
    assert shipped("finalists=auto", "parameters.max_epochs=0").finalists is None
    assert shipped("finalists=auto", "parameters.max_epochs=[0, 1]").has_auto_finalists


def test_no_node_gets_more_workers_than_its_memory_holds():
    def shared(*nodes, **asked):
        resources = share_out(Demand(40, worker_bytes=4 * GB, **asked), nodes)
        return resources.slots, resources.cpus

    small, large = (Node("n", 8, 0, free_bytes=size * GB) for size in (13, 64))
    assert [shared(large), shared(small), shared(small, cpus=1)] == [(8, 1), (3, 2), (3, 1)]
    assert shared(small, large) == (4, 4)  # With 2 cores each, Ray would put 4 on the small one.
    assert shared(replace(small, free_bytes=GB)) == (1, 8)


@pytest.mark.parametrize("size", [12, 16, 24, 80])
def test_trials_that_share_a_gpu_each_have_room_for_a_whole_pass(size):
    demand = Demand(40, model_bytes=GB, worker_bytes=3 * GB)
    sharers = share_out(demand, [Node("n", 8, 1, size * GB)]).slots
    assert sharers > 1
    assert sharers * (CONTEXT_BYTES + GB + PASS_SHARE_OF_A_GPU * size * GB) <= size * GB

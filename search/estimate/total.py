"""The estimate of a whole run, and the words that give it with its assumptions."""

import os
import socket
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from data.errors import counted
from models.device.faults import this_gpu
from models.device.hardware import device_name, usable_cores, use_threads
from models.device.memory import free_memory
from models.training.gpu_test import refuse_faulty_gpu
from search.cluster.executor import demand_of
from search.cluster.resources import Node, Resources, RunOptions, share_out
from search.constraints.checker import Constraints
from search.estimate.timing import SELF_CRITICAL_FACTOR, Sample, TimingData, sample_costs
from search.record.state import PRETRAINED, RunState
from search.scheduler.budget import MOST_FOR_FINALISTS
from search.scheduler.cost import OVERHEAD_SECONDS, CostModel

_MOST_TIMED = 6
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


class Estimate:
    """How long a new run would take, in seconds on the clock.

    Args:
        sample: The costs of some of the space's configurations.
        timed: How many of those were timed.
        images: How many each split has.

    Attributes:
        most_trials: More than `trials` where only a time budget ends the search.
        the_rest: Starting, closing and scoring. It lacks METEOR, which a time budget cuts first.
        share_of_epochs: Of all the trials' epochs, those that ASHA is expected to let them have.
    """

    def __init__(
        self,
        constraints: Constraints,
        resources: Resources,
        sample: Sample,
        timed: int,
        images: Mapping[str, int] | None = None,
    ) -> None:
        self.space = space = constraints.space
        self.resources, self.timed, self.retrainings = resources, timed, constraints.retrainings
        self.configs, self.costs = zip(*sample, strict=True)
        costs = CostModel(constraints, RunState(space.objective), self.costs, images)
        self.trials = 0 if space.trains_whole_grid else constraints.planned
        self.most_trials = self.trials and constraints.most_trials
        self.one_training = costs.usual_training
        self.search = costs.search_left(resources.slots)
        self.retraining = costs.retraining_left(resources.slots)
        seeds = space.finalists.seeds if space.finalists else 1
        on_test = self.retrainings if space.trains_whole_grid else seeds
        self.the_rest = OVERHEAD_SECONDS + costs.scoring(max(1, self.retrainings), on_test)
        self.total = self.search + self.retraining + self.the_rest + costs.meteor(on_test)
        stages = (stage for cost in self.costs for stage in costs.stages(cost))
        trained = sum(share * (end - start) for start, end, share in stages)
        self.share_of_epochs = trained / (sum(cost.length for cost in self.costs) or 1)


def estimate(
    constraints: Constraints, data: TimingData, options: RunOptions, most_timed: int = _MOST_TIMED
) -> Estimate:
    """Time a few steps on this machine. It leaves the process with a trial's threads."""
    here = Node(socket.gethostname(), usable_cores(), 0)
    if has_healthy_gpu(options):
        count, (free, _) = torch.cuda.device_count(), torch.cuda.mem_get_info()
        here = Node(here.name, here.cores, count, free, this_gpu().is_exclusive)
    here = replace(here, free_bytes=free_memory())
    resources = share_out(demand_of(constraints, data.stores, options), [here])
    use_threads(resources.cpus)
    images: dict[str, int] = {split: counts.images for split, counts in data.counts.items()}
    return Estimate(constraints, resources, *sample_costs(constraints, data, most_timed), images)


def has_healthy_gpu(options: RunOptions | None) -> bool:
    """Whether steps will be timed on a GPU. One that cannot train is an error."""
    if options and options.gpus == 0:  # This only works before the process first uses CUDA.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    refuse_faulty_gpu()
    return torch.cuda.is_available()


def describe(found: Estimate, budget: float | None) -> Iterator[str]:
    """The lines that `--estimate` prints."""
    wholes = [cost.seconds() for cost in found.costs]
    whole = shown = found.total
    parts = {
        counted(found.trials, "trial"): found.search,
        counted(found.retrainings, "retraining"): found.retraining,
        "starting, and the results": found.total - found.search - found.retraining,
    }
    if budget and found.most_trials > found.trials:  # It goes on until the space is used up.
        whole += found.search * (found.most_trials / found.trials - 1)
        shown, parts = min(whole, budget), {}
    yield f"Estimate: {rough(shown)} on {device_name()}, with {found.resources}."
    yield from (f"  {name:<28}{rough(seconds)}" for name, seconds in parts.items() if seconds)
    shortest, longest = rough(min(wholes)), rough(max(wholes))
    span = shortest if shortest == longest else f"from {shortest} to {longest}"
    yield f"One whole training takes {span}, with its validation."
    if budget and budget < whole:
        yield _within_budget(found, budget)
    yield f"That is from a few steps of {counted(found.timed, 'configuration')}. It assumes that:"
    yield from (f"- {assumption}" for assumption in _assumptions(found))


def rough(seconds: float) -> str:
    """A duration to two figures, such as "3.4 hours"."""
    name, unit = next(((n, u) for n, u in _UNITS if seconds >= 2 * u), ("seconds", 1))
    return f"{float(f'{seconds / unit:.2g}'):,g} {name}"


def _within_budget(found: Estimate, budget: float) -> str:
    opening, left = f"The time budget ends it after {rough(budget)}", budget - found.the_rest
    if left <= 0 and found.space.has_pretrained:  # Its scoring is never cut short.
        return f"The time budget is too short: the results alone take {rough(found.the_rest)}."
    if left < found.one_training:
        return f"{opening}, before a usual training is complete. One is shortened to fit."
    if not found.trials:
        return f"{opening}, with about {min(1, left / found.retraining):.0%} of the retrainings."
    if not found.space.has_auto_finalists:
        left -= min(found.retraining, MOST_FOR_FINALISTS * budget)
    trials = max(1, round(found.trials * left / found.search))
    return f"{opening}, with about {counted(int(min(trials, found.most_trials)), 'trial')}."


def _assumptions(found: Estimate) -> Iterator[str]:
    chosen = found.configs
    yield "the run is new, has this machine to itself, and its trials do not slow each other"
    if found.trials and found.space.asha and found.share_of_epochs:
        yield f"ASHA lets the trials have {found.share_of_epochs:.0%} of their epochs"
    if any(each.patience != "none" and each.patience < each.max_epochs - 1 for each in chosen):
        yield "early stopping ends no training, though it may well"
    if any(each.self_critical_epochs and each.architecture != PRETRAINED for each in chosen):
        yield f"a self-critical epoch costs {SELF_CRITICAL_FACTOR:g} others"
    if found.trials > 1:
        yield "the search favours neither the slow nor the quick configurations"

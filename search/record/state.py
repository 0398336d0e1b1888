"""The state of a run: where every training stands, as the journal's events add up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from models.history import Epoch, best_epoch
from models.metrics.registry import Metric
from models.settings import Parameters, Value, as_epochs
from search.record.journal import (
    EpochEnded,
    Event,
    GuideMeasured,
    Key,
    ModelProfile,
    Report,
    TrialEnded,
    TrialPaused,
    TrialPromoted,
    TrialStarted,
    TrialTimed,
)

TrialState = Literal["complete", "pruned", "failed", "unfinished"]
PRETRAINED = "pretrained"


@dataclass
class TrialRecord:
    """All that the journal says of one training: a trial, or a finalist's retraining.

    Attributes:
        reports: Its validations, in order.
        guides: What stood in for validations early on, if its model is pretrained.
        progress: How far it has been trained, in epochs. Ask this, and never count the reports.
        core_seconds: Spent in this run, including on epochs that had to be repeated.
        footprint: Its model's `parameter_count` and `latency_ms`.
    """

    start: TrialStarted
    objective: Metric
    reports: list[EpochEnded] = field(default_factory=list)
    guides: list[GuideMeasured] = field(default_factory=list)
    end: TrialEnded | None = None
    timed: TrialTimed | None = None
    paused: bool = False
    promotions: list[TrialPromoted] = field(default_factory=list)
    progress: float = 0
    core_seconds: float = 0
    footprint: ModelProfile = field(init=False)

    def __post_init__(self) -> None:
        self.footprint = self.start.footprint or ModelProfile()

    def add(self, event: Report | TrialPaused | TrialPromoted) -> None:
        self.paused = isinstance(event, TrialPaused)
        match event:
            case EpochEnded():  # After a lost checkpoint, epochs are reported again.
                self.progress = event.result.epoch
                while self.reports and self.reports[-1].result.epoch >= self.progress:
                    self.reports.pop()
                self.reports.append(event)
                self.footprint = event.footprint or self.footprint
            case GuideMeasured():
                self.progress = event.epoch
                self.guides = [*(g for g in self.guides if g.epoch < event.epoch), event]
                self.core_seconds += 0 if event.reused_from else event.seconds * event.threads
            case TrialTimed():
                self.timed = event
            case TrialPromoted():
                self.promotions.append(event)
            case TrialEnded():
                self.end = event
        if isinstance(event, EpochEnded | TrialEnded) and not event.reused_from:
            self.core_seconds += event.seconds * (self.reports[-1].threads if self.reports else 1)
        for cached in ("seconds", "score", "best"):
            vars(self).pop(cached, None)

    @property
    def number(self) -> int:
        return self.start.trial

    @property
    def key(self) -> Key:
        return self.start.key

    @property
    def state(self) -> TrialState:
        """Its state in the run's files, where a paused trial counts as pruned."""
        return self.end.state if self.end else "pruned" if self.paused else "unfinished"

    @property
    def is_pretrained(self) -> bool:
        return is_pretrained(self.start.parameters)

    @property
    def has_results(self) -> bool:
        """Whether it has been validated or guided."""
        return bool(self.reports or self.guides)

    @property
    def is_trained(self) -> bool:
        """Whether its last epoch is over. Its decoding options may still have to be tried."""
        return bool(self.reports) and self.reports[-1].last

    @property
    def can_complete(self) -> bool:
        """Whether it is complete or may yet be, and so has not failed or been stopped for good."""
        return not self.end or self.end.state == "complete"

    @property
    def promoted_until(self) -> float:
        """The epoch up to which it was last promoted, or 0."""
        return self.promotions[-1].until_epoch if self.promotions else 0

    @property
    def max_epochs(self) -> float:
        return max_epochs_of(self.start.parameters)

    @property
    def epochs(self) -> list[Epoch]:
        return [report.result for report in self.reports]

    @cached_property
    def seconds(self) -> float:
        after_epochs = self.end.seconds if self.end else 0
        guided = sum(guide.seconds for guide in self.guides)
        return guided + sum(report.seconds for report in self.reports) + after_epochs

    @cached_property
    def best(self) -> Epoch:
        return best_epoch(self.epochs)

    @cached_property
    def score(self) -> float | None:
        """The best epoch's objective: under its best decoding if complete, and else greedy."""
        if not self.reports or self.state == "failed":
            return None
        if self.end and self.end.decodings and self.objective.judges_captions:
            return self.end.decodings[0].score
        return self.best.objective


class RunState:
    """A record for each training, built by applying the journal's events in order.

    `len` and iteration cover the search's trials alone; `trainings` adds the retrainings.
    """

    def __init__(self, objective: Metric, events: Iterable[Event] = ()) -> None:
        self.objective = objective
        self.events: list[Event] = []
        self.retrainings: dict[Key, TrialRecord] = {}
        self._trials: dict[Key, TrialRecord] = {}
        for event in events:
            self.apply(event)

    def __getitem__(self, key: Key | int) -> TrialRecord:
        key = Key(key) if isinstance(key, int) else key
        return (self.retrainings if key.repeat else self._trials)[key]

    def __contains__(self, key: Key) -> bool:
        return key in self._trials or key in self.retrainings

    def __iter__(self) -> Iterator[TrialRecord]:
        return iter(self._trials.values())

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def trainings(self) -> list[TrialRecord]:
        return [*self, *self.retrainings.values()]

    @property
    def core_seconds(self) -> float:
        return sum(record.core_seconds for record in self.trainings)

    def apply(self, event: Event) -> None:
        self.events.append(event)
        if isinstance(event, TrialStarted):
            records = self.retrainings if event.repeat else self._trials
            spent = records[event.key].core_seconds if event.key in records else 0
            records[event.key] = TrialRecord(event, self.objective, core_seconds=spent)
        else:
            self[event.key].add(event)

    def counts(self) -> dict[TrialState, int]:
        found = Counter(record.state for record in self)
        return {state: found[state] for state in get_args(TrialState)}

    def paused_count(self) -> int:
        return sum(record.paused for record in self)

    def ranking(self) -> list[TrialRecord]:
        """The scored trials, best first. Any complete trial ranks above every other."""
        scored = [(record, score) for record in self if (score := record.score) is not None]
        signed = self.objective.signed_score
        scored.sort(key=lambda pair: (pair[0].state != "complete", -signed(pair[1])))
        return [record for record, _ in scored]

    def leader(self) -> TrialRecord | None:
        return next(iter(self.ranking()), None)


def is_pretrained(parameters: Mapping[str, Value]) -> bool:
    """Whether a configuration runs its store's vision-language model."""
    return parameters.get("architecture") == PRETRAINED


def max_epochs_of(parameters: Mapping[str, Value]) -> float:
    """A configuration's most epochs, self-critical ones included."""
    likelihood = parameters.get("max_epochs", Parameters().max_epochs)
    phases = likelihood, parameters.get("self_critical_epochs", 0)
    return as_epochs(sum(as_epochs(float(length)) for length in phases))


def describe_counts(counts: Mapping[TrialState, int], paused: int = 0) -> str:
    """Such as "3 complete, 5 pruned". The `paused`, which may yet go on, are shown apart."""
    shown: dict[str, int] = dict(counts.items())
    if paused:
        shown |= {"pruned": counts["pruned"] - paused, "paused": paused}
    return ", ".join(f"{count} {state}" for state, count in shown.items())

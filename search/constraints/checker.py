"""Which configurations may be trained: those that their architecture and the limits allow."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from search.constraints.profiler import ModelProfiler
from search.record.folder import RunFolder
from search.record.journal import ModelProfile, drop_torn_line
from search.record.rejected import Cause, RejectedConfig, append_rejected, read_rejected
from search.record.state import RunState, max_epochs_of
from search.space import Space
from search.space.identity import identity
from search.space.parameters import Config


class Constraints:
    """Checks a space's configurations, and remembers those that it has rejected.

    A `Space` never changes. This holds what a run finds out about it, and so knows how many trials
    are left to try. Sizes depend on the data, so with no `profiler` the space's `limits` are not
    applied: `constraints_on` makes one that has it.

    Attributes:
        rejected: By the configuration's identity.
        example: The last configuration that was allowed.
    """

    def __init__(self, space: Space, profiler: ModelProfiler | None = None) -> None:
        self.space, self.profiler = space, profiler
        self.rejected: dict[str, RejectedConfig] = {}
        self.example: Config | None = None
        self._file: Path | None = None
        self._started: dict[int, str] = {}  # The identity of each trial that `resume` found.
        self._shortened = 0

    @property
    def remaining(self) -> float:
        """How many trials the run can have: its distinct trainings, less those rejected so far.

        A stored run may hold one training under two numbers, which must cost it no other. A trial
        that an earlier budget shortened leaves its whole configuration still to try.
        """
        repeats = len(self._started) - len(set(self._started.values()))
        return self.space.count - len(self.rejected) + repeats + self._shortened

    @property
    def planned(self) -> int:
        """How many configurations are tried with no time budget. It falls if many are rejected."""
        return int(min(self.space.plan.trials, self.remaining))

    @property
    def most_trials(self) -> float:
        """How many may be tried: those `planned`, or all if only the deadline ends the search."""
        return self.remaining if self.space.runs_to_deadline else self.planned

    @property
    def retrainings(self) -> int:
        """How many trainings the finalists will need."""
        if (finalists := self.space.finalists) is None:
            return 0
        top = self.planned if finalists.top == "all" else min(finalists.top, self.planned)
        return top * finalists.seeds

    @property
    def whole_grid(self) -> dict[int, Config]:
        """The finalists of `top: all`, by their places in the grid, which no timing can move."""
        allowed = (pair for pair in self._numbered_grid() if self.may_allow(pair[1]))
        return dict(islice(allowed, self.planned))

    def allows(self, config: Config) -> bool:
        """Whether it meets all limits. Measures its latency if needed, and records a rejection."""
        if config.identity in self.rejected:
            return False
        if violation := self.violation(config, timed=True):
            self.rejected[config.identity] = violation
            if self._file:
                append_rejected(self._file, violation)
            return False
        self.example = config
        return True

    def may_allow(self, config: Config) -> bool:
        """A quick `allows`, which measures no latency and records nothing."""
        return config.identity not in self.rejected and not self.violation(config, timed=False)

    def allows_within(self, timings: int) -> Callable[[Config], bool]:
        """An `allows` that measures this many latencies, and then skips what needs another."""
        last = self._timings + timings
        return lambda c: (self._timings < last or not self.needs_timing(c)) and self.allows(c)

    def needs_timing(self, config: Config) -> bool:
        if not (self.profiler and self.space.limits.latency_ms and self.may_allow(config)):
            return False
        return self.profiler.profile(config.parameters).latency_ms is None

    def violation(self, config: Config, *, timed: bool) -> RejectedConfig | None:
        """The first constraint that it breaks. Unless `timed`, only a known latency counts."""
        profiler, limits = self.profiler, self.space.limits
        choices, profile = config.choices, ModelProfile()

        def because(cause: Cause, reason: str) -> RejectedConfig:
            return RejectedConfig(choices=choices, cause=cause, reason=reason, footprint=profile)

        if refusal := self.space.parameters.refusal(config):
            return because("options", refusal)
        if not (profiler and limits.any):
            return None
        profile = profiler.profile(config.parameters)
        if (most := limits.parameter_count) and (count := profile.parameter_count or 0) > most:
            return because("parameter_count", f"{count:,} parameters, over the limit of {most:,}")
        if longest := limits.latency_ms:
            profile = profiler.profile(config.parameters, timed=timed)
            if (took := profile.latency_ms or 0) > longest:
                return because("latency_ms", f"{took:g} ms, over the limit of {longest:g}")
        # A network that cannot be measured is rejected, or the limit would be ignored in silence.
        figure = profile.latency_ms if longest else profile.parameter_count
        if figure is None and (fault := profiler.fault(config.parameters)):
            return because("unmeasured", fault)
        return None

    def resume(self, folder: RunFolder, run_state: RunState) -> None:
        """Load a run's latencies and rejections, and write new rejections to its folder."""
        for record in run_state.trainings:
            config = self.space.parameters.config_of(record.start.parameters, record.start.choices)
            self._started[record.number] = config.identity
            if self.profiler:
                self.profiler.load(record.start.parameters, record.footprint)
        wholes = ((r, self.space.parameters.with_choices(r.start.choices)) for r in run_state)
        self._shortened = sum(r.max_epochs < max_epochs_of(c.parameters) for r, c in wholes if c)
        if (file := folder.kept_out) == self._file:
            return
        if file.exists():
            drop_torn_line(file)
        self.rejected, self._file = {}, file
        for entry in read_rejected(file):
            if found := self.space.parameters.with_choices(entry.choices):
                self.rejected[found.identity] = entry
                if self.profiler:
                    self.profiler.load(found.parameters, entry.footprint)

    def _numbered_grid(self) -> Iterator[tuple[int, Config]]:
        """Each training once, and any repeat that has started. Places do not depend on stores."""
        places = self.space.parameters.distinct_configs(lambda config: identity(config.parameters))
        seen = set(self._started.values())
        for number, config in enumerate(places, start=1):
            if number in self._started or config.identity not in seen:
                seen.add(config.identity)
                yield number, config

    @property
    def _timings(self) -> int:
        return self.profiler.timings if self.profiler else 0

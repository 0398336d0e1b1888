"""Choosing the next configuration to try: only an allowed one, and none twice.

`Sampler` goes through the winners of `--reuse` and `start_with`; then the portfolio and TPE's
suggestions, if the space asks for those; and then random draws.

`Tpe` wraps Optuna's Tree-structured Parzen Estimator (Bergstra and others, 2011).
"""

import logging
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from data.store.stores import label_in
from models.settings import Value
from search.constraints.checker import Constraints
from search.record.distributions import Choice, Leaf
from search.record.state import RunState, TrialRecord
from search.scheduler import portfolio
from search.space.parameters import Config, ParameterSpace

log = logging.getLogger(__name__)

_DRAWS = 50
_NEIGHBOURS = 10
_CANDIDATES_FOR_A_START = 30
_PARTS_OF_A_RANGE = 3
_ONE_BLIND_IN = 4

# How hard an allowed configuration is looked for. The workers may be waiting meanwhile.
_TIMINGS, _SWEEPS = 12, 10
_TIMINGS_BEFORE_GIVING_UP, _MOST_REJECTED_IN_A_ROW = 200, 20_000
# TPE's study holds the best trials and the latest, so that a suggestion's cost stops growing.
_BEST, _LATEST = 20, 130

_Region = frozenset[tuple[str, Value]]


class Sampler:
    """Proposes new configurations, given the trials in `run_state`, which the caller updates."""

    def __init__(
        self,
        constraints: Constraints,
        seed: int,
        run_state: RunState,
        winners: Sequence[Mapping[str, Value]] = (),
    ) -> None:
        space = constraints.space
        self._parameters, self._plan, self._run_state = space.parameters, space.plan, run_state
        # A continued run needs new random numbers, or it would draw its first trials again.
        self._rng = random.Random(f"{seed}/{len(run_state)}")
        self._tpe = Tpe(space.parameters, run_state, self._rng)
        self._constraints = constraints
        earlier = (
            space.parameters.find(each) or portfolio.nearest(each, space.parameters, self._rng)
            for each in ([] if space.trains_whole_grid else winners)
        )
        self._starts: list[Config | None] = [each for each in earlier if constraints.allows(each)]
        self._starts += [
            self._start(wanted, random.Random(f"{seed}/start {index}"))
            for index, wanted in enumerate([] if space.trains_whole_grid else space.start_with)
        ]
        has_portfolio = space.plan.portfolio and space.plan.sampler == "tpe"
        self.portfolio = portfolio.within(space.parameters, seed) if has_portfolio else []
        # A separate stream, so that asking for candidates does not change the proposals.
        self._candidates_rng = random.Random(f"{seed}/{len(run_state)} candidates")
        self._grid = space.parameters.grid()
        self._seen: dict[str, Config] = {}
        self._trials_seen, self._trials_at_start = 0, len(run_state)
        self._proposal: Config | None = None
        self._is_used_up = False
        self._candidates: list[Config] = []

    def has_listed_start(self) -> bool:
        """Whether an earlier winner, or one of `start_with`, is still to be tried."""
        self._catch_up()
        return any(config and config.identity not in self._seen for config in self._starts)

    def propose(self) -> Config | None:
        """An allowed, untried configuration, or None. It holds until a trial starts."""
        self._catch_up()
        if self._proposal is None and not self._is_used_up:
            # Drawing without repeats until none is left walks a grid in shuffled order. Optuna's
            # GridSampler knows no conditional parameters, and none of its samplers avoids repeats.
            configs = chain(self._starts, self._promising(), self._draws(self._rng))
            self._proposal = (
                self._first_allowed(configs)
                or self._first_allowed(self._random_walk())
                or self._next_of_grid()
            )
            self._is_used_up = self._proposal is None
        return self._proposal

    def candidates(self) -> list[Config]:
        """The proposal, and then other untried configurations to weigh against it.

        Those are not yet timed, so whichever is chosen must still pass `Constraints.allows`.
        """
        if (proposal := self.propose()) and not self._candidates:
            rng = self._candidates_rng
            near = islice(self._neighbours(proposal, rng), _NEIGHBOURS)
            configs = self._untried(chain([proposal], self.portfolio, near, self._draws(rng)))
            distinct = {config.identity: config for config in configs}.values()
            self._candidates = list(filter(self._constraints.may_allow, distinct))
        return self._candidates

    def _catch_up(self) -> None:
        """Note the trials that have started since the last call."""
        for record in islice(self._run_state, self._trials_seen, None):
            config = self._parameters.config_of(record.start.parameters, record.start.choices)
            self._seen[config.identity] = config
            # A shortened trial stands for its whole configuration until the run gets more time.
            is_ours = record.number > self._trials_at_start
            if is_ours and (whole := self._parameters.with_choices(record.start.choices)):
                self._seen.setdefault(whole.identity, whole)
            self._proposal, self._candidates = None, []
        self._trials_seen = len(self._run_state)

    def _untried(self, configs: Iterable[Config | None]) -> Iterator[Config]:
        return (config for config in configs if config and config.identity not in self._seen)

    def _first_allowed(self, configs: Iterable[Config | None]) -> Config | None:
        return next(filter(self._constraints.allows_within(_TIMINGS), self._untried(configs)), None)

    def _start(self, wanted: Mapping[str, Value], rng: random.Random) -> Config | None:
        """Complete an entry of `start_with` by random draws, until the whole is allowed."""
        constraints, draw = self._constraints, partial(self._parameters.draw_matching, wanted, rng)
        if (first := draw()) is None or constraints.allows(first):
            return first
        others = filter(constraints.may_allow, filter(None, (draw() for _ in range(_DRAWS))))
        if (config := next(filter(constraints.allows_within(_TIMINGS), others), None)) is None:
            shown = " ".join(f"{name}={value}" for name, value in wanted.items())
            reason = constraints.rejected[first.identity].reason
            log.warning("The starting point %s is kept out: %s.", shown, reason)
        return config

    def _random_walk(self) -> Iterator[Config]:
        """Walk from an allowed configuration, redrawing one choice at a time and staying allowed.

        This finds new ones in a space where random draws are rarely allowed.
        """
        constraints = self._constraints
        if not constraints.rejected:
            return
        known = list(filter(constraints.may_allow, self._seen.values()))
        config = self._rng.choice(known) if known else constraints.example
        allows = constraints.allows_within(_TIMINGS)
        for _ in range(_SWEEPS):
            if config is None:
                return
            for label in self._rng.sample(list(config.choices), len(config.choices)):
                step = self._redrawn(config, label, self._rng)
                config = step if allows(step) else config
            yield config

    def _next_of_grid(self) -> Config | None:
        """The last resort: the grid's next configuration that is untried and allowed."""
        untried = islice(self._untried(self._grid), _MOST_REJECTED_IN_A_ROW)
        allows = self._constraints.allows_within(_TIMINGS_BEFORE_GIVING_UP)
        if config := next(filter(allows, untried), None):
            self._grid = chain([config], self._grid)  # Another candidate may be taken in its place.
        return config

    def _promising(self) -> Iterator[Config]:
        """TPE's suggestion and its neighbours, or the portfolio until TPE has results."""
        if self._plan.sampler != "tpe":
            return
        if sum(record.has_results for record in self._run_state) < self._plan.startup_trials:
            # Some stay blind, so that a space where the portfolio is wrong is still covered.
            if (len(self._run_state) + 1) % _ONE_BLIND_IN:
                yield from self.portfolio
            yield from self._far_from_the_rest()
            return
        yield (favourite := self._tpe.suggest())
        yield from self._neighbours(favourite, self._rng)  # TPE often suggests a tried one.

    def _neighbours(self, config: Config, rng: random.Random) -> Iterator[Config]:
        """Configurations that differ from it in one choice."""
        for _ in range(_DRAWS if config.choices else 0):
            yield self._redrawn(config, rng.choice(list(config.choices)), rng)

    def _redrawn(self, config: Config, label: str, rng: random.Random) -> Config:
        kept = {other: value for other, value in config.choices.items() if other != label}
        return self._parameters.config(partial(_kept_or_drawn, kept, rng))

    def _far_from_the_rest(self) -> list[Config]:
        """Random configurations, most novel first, so that a few trials cover every value."""
        taken = list(map(self._region, self._seen.values()))

        def similarity(config: Config) -> float:
            region = self._region(config)
            # Without the division, a configuration with few choices would always look novel.
            return sum((len(region & other) / (len(region) or 1)) ** 2 for other in taken)

        return sorted(islice(self._draws(self._rng), _CANDIDATES_FOR_A_START), key=similarity)

    def _region(self, config: Config) -> _Region:
        """Its choices, with a range's value replaced by the part that it lies in."""
        return frozenset(
            (label, _coarse(config.choices[label], leaf))
            for label, leaf in self._parameters.leaves_behind(config.choices).items()
        )

    def _draws(self, rng: random.Random) -> Iterator[Config]:
        return (self._parameters.draw(rng) for _ in range(_DRAWS))


class Tpe:
    """Optuna's TPE, shown every trial with the score that it has reached so far.

    Optuna counts a running trial as a bad one, and under ASHA the best trials run longest. So each
    suggestion comes from a new study, in which a trial with any result counts as complete.
    """

    def __init__(self, parameters: ParameterSpace, run_state: RunState, rng: random.Random) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._parameters, self._run_state, self._rng = parameters, run_state, rng
        self._distributions: dict[str, BaseDistribution] = {}

    def suggest(self) -> Config:
        trial = self.study().ask()

        def choose(label: str, leaf: Leaf) -> Value:
            if isinstance(leaf, Choice):
                return trial.suggest_categorical(label, leaf.values)  # type: ignore[return-value]
            span = leaf.to_optuna()
            is_whole = isinstance(span, IntDistribution)
            suggest: Any = trial.suggest_int if is_whole else trial.suggest_float
            return leaf.snap(suggest(label, span.low, span.high, step=span.step, log=span.log))

        return self._parameters.config(choose)

    def study(self) -> optuna.Study:
        """A study of the trials so far, with ranks as values, since TPE reads only their order."""
        worst_first = sorted(self._run_state, key=partial(_rank_key, self._run_state))
        ranks = {record.number: rank for rank, record in enumerate(worst_first)}
        shown = [
            record
            for record in self._run_state
            if record.state == "unfinished"
            or record.number > len(ranks) - _LATEST
            or ranks[record.number] >= len(ranks) - _BEST
        ]
        sampler = TPESampler(seed=self._rng.getrandbits(32), n_startup_trials=0)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(self._frozen_trial(record, ranks[record.number]) for record in shown)
        return study

    def _frozen_trial(self, record: TrialRecord, rank: int) -> FrozenTrial:
        choices, has_result = record.start.choices, record.end or record.has_results
        if not choices.keys() <= self._distributions.keys():
            for label, leaf in self._parameters.leaves_behind(choices).items():
                self._distributions[label] = leaf.to_optuna()
        return create_trial(
            state=TrialState.COMPLETE if has_result else TrialState.RUNNING,
            value=rank if has_result else None,
            params=dict(choices),
            distributions={label: self._distributions[label] for label in choices},
        )


def _rank_key(run_state: RunState, record: TrialRecord) -> tuple[float, ...]:
    """More is better. The loss breaks ties, as between scores of 0.

    Trials with only a guide rank below those with a score, by their rung, and a failure ranks last.
    """
    if record.score is None:
        is_guided = record.guides and record.can_complete
        return (-math.inf, record.progress, _percentile(run_state, record)) if is_guided else ()
    return record.objective.signed_score(record.score), -record.best.val_loss


def _percentile(run_state: RunState, record: TrialRecord) -> float:
    """That of its guide at its rung on its store, since another store's losses do not compare."""
    own, label = record.guides[-1], label_in(record.start.parameters)
    alike = (other for other in run_state if label_in(other.start.parameters) == label)
    losses = [guide.loss for other in alike for guide in other.guides if guide.epoch == own.epoch]
    return fmean((loss > own.loss) + (loss == own.loss) / 2 for loss in losses)


def _kept_or_drawn(kept: dict[str, Value], rng: random.Random, label: str, leaf: Leaf) -> Value:
    return kept[label] if label in kept else leaf.draw(rng)


def _coarse(value: Value, leaf: Leaf) -> Value:
    if isinstance(leaf, Choice):
        return value
    return min(int(_PARTS_OF_A_RANGE * leaf.position(float(value))), _PARTS_OF_A_RANGE - 1)

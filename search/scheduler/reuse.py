"""`--reuse`: taking over the trainings of earlier runs, and learning from their other results.

A training that this run would repeat exactly is copied into its journal, with its checkpoint. Any
other result becomes a prior: a learning curve that steers the forecast and is never reported.
Each run's winner is tried first, and its model is kept as a baseline: see `earlier_model.py`.
"""

import logging
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from data.errors import InputError, counted
from data.io.files import new_file
from data.prepare.catalog import open_data
from data.store.stores import Stores, label_in
from models.device.hardware import cpu_name
from models.history import DecodingScore
from models.metrics.comparable import ScoredUnder, why_not_comparable
from models.metrics.registry import OBJECTIVES
from models.settings import Value
from models.training.checkpoint import saved_epochs
from search.constraints.checker import Constraints
from search.record.description import RunDescription
from search.record.folder import RunFolder
from search.record.journal import Event, JournalWriter, Key, TrialPaused, read_journal
from search.record.priors import Curve, Priors
from search.record.state import RunState, TrialRecord
from search.scheduler.asha import Rungs
from search.scheduler.earlier_model import KeptModel, keep_model
from search.scheduler.earlier_run import EarlierRun, Overlap, with_label
from search.space import Asha, Space
from search.space.identity import identity
from search.space.parameters import Config
from search.trial.worker import checkpoint_owner

log = logging.getLogger(__name__)


def read_earlier_runs(paths: Sequence[Path], out: Path) -> list[EarlierRun]:
    """Read each of the runs once, except those that the run in `out` has already taken in."""
    known = Priors.read(out)
    runs: dict[tuple[str, int], EarlierRun] = {}
    for path in paths:
        if path.resolve() == out.resolve():
            raise InputError(
                f"--reuse {path} is this run's own folder. Leave the flag out to continue the run, "
                "or choose another --out."
            )
        if not RunFolder(path).is_run and known.has_run_called(path.resolve().name):
            continue  # An earlier start has taken it in, so it may be deleted.
        source = (run := EarlierRun.read(path)).as_source_of(out)
        if not known.has_taken_in(source):
            runs.setdefault((source.id, source.journal_events), run)
    return list(runs.values())


def reuse(runs: Sequence[EarlierRun], constraints: Constraints, folder: RunFolder) -> None:
    """Copy what is the same training into the journal, and keep the rest as priors."""
    space, now, priors = constraints.space, folder.description(), Priors.read(folder.path)
    run_state = RunState(space.objective, read_journal(folder.journal))
    constraints.resume(folder, run_state)
    stores = _stores_of(now)
    overlaps = [Overlap(run, now, stores) for run in runs]
    matches = [match for overlap in overlaps for match in _matches(overlap, space)]
    found = _allowed(matches, constraints, now)
    # These are in the journal by the end, though perhaps from another run or an earlier start.
    measured = {(m.run.folder, m.record.key) for m in found if m.record.start.seed == now.seed}
    journal = JournalWriter(folder.journal)
    for key, match in _numbered(found, constraints, run_state, now.seed):
        folder.make_room_for(key)
        if match.saved_epochs or match.may_have_weights:
            # A run that is still going may delete it at any moment.
            with suppress(FileNotFoundError), new_file(folder.checkpoint(key)) as draft:
                shutil.copyfile(match.run.folder.checkpoint(match.record.key), draft)
        journal.append(*(events := list(_events(match, key, constraints))))
        for event in events:
            run_state.apply(event)
        measured.add((match.run.folder, match.record.key))
    for run, overlap in zip(runs, overlaps, strict=True):
        others = [r for r in run.run_state.trainings if (run.folder, r.key) not in measured]
        steering = priors.add(run.as_source_of(folder.path), _curves(overlap, others))
        log.info(
            "From %s: %s taken over, and %s only steering the search%s.",
            run.given_as,
            counted(len(run.run_state.trainings) - len(others), "training"),
            counted(steering, "result"),
            f", since {' and '.join(overlap.reasons)}" if overlap.reasons else "",
        )
        kept = _keep_model(run, space, stores, folder)
        if winner := run.winning_parameters:
            priors.winners.append(_on_our_store(winner, overlap, kept))
    priors.write(folder.path)
    if constraints.most_trials <= len(run_state) < constraints.remaining:
        log.warning(
            "`trials` is %d, and the run now has %s, so it will try no new one. "
            "Give the same command with a higher --trials to do so.",
            constraints.most_trials,
            counted(len(run_state), "configuration"),
        )


def reusable_configurations(paths: Sequence[Path], space: Space, now: RunDescription) -> int:
    """How many of a new run's `trials` the earlier runs would fill."""
    space = space.on(stores := _stores_of(now))
    overlaps = (Overlap(EarlierRun.read(path), now, stores) for path in paths)
    found = [match for overlap in overlaps for match in _matches(overlap, space)]
    for name, most in now.limits.items():
        found = [match for match in found if (getattr(match.record.footprint, name) or 0) <= most]
    return len({match.config.identity for match in found if match.record.start.seed == now.seed})


def _keep_model(
    run: EarlierRun, space: Space, stores: Stores, folder: RunFolder
) -> KeptModel | None:
    try:
        kept = keep_model(run, space, stores, folder)
    except InputError as error:
        log.warning("No model of %s is set against this run's winner. %s", run.given_as, error)
        return None
    metric = space.objective.for_decodings
    log.info(
        "Its model is delivered unless this run beats it. It has a %s of %s on %s.",
        metric.label,
        f"{kept.val.scores.corpus[metric.name]:.3g}",
        counted(len(kept.val.images), "validation photo"),
    )
    return kept


def _on_our_store(
    winner: dict[str, Value], overlap: Overlap, kept: KeptModel | None
) -> dict[str, Value]:
    """An earlier winner's parameters, with this run's label for its store or its encoder."""
    label = label_in(kept.best.parameters if kept else overlap.relabelled(winner) or {})
    return with_label(winner, label)


def _stores_of(run: RunDescription) -> Stores:
    return Stores({label: open_data(store.path) for label, store in run.data.by_label.items()})


@dataclass(frozen=True)
class _Match:
    """An earlier training of one of this space's configurations."""

    run: EarlierRun
    record: TrialRecord
    parameters: dict[str, Value]
    """As it was trained, with its store under this run's label."""
    config: Config
    decodings: list[DecodingScore]
    """Its scores under this space's options, best first."""

    @cached_property
    def saved_epochs(self) -> float:
        about, start = self.run.about, self.record.start
        owner = checkpoint_owner(start, about.data.used_by(start.parameters).hash, about.objective)
        return saved_epochs(self.run.folder.checkpoint(self.record.key), owner)

    @property
    def has_weights(self) -> bool:
        """Whether its checkpoint holds every epoch that it reported."""
        if not self.record.max_epochs:
            return self.may_have_weights
        return self.saved_epochs >= self.record.progress > 0

    @property
    def may_have_weights(self) -> bool:
        """Whether it has a checkpoint that `saved_epochs` cannot vouch for. A worker tests it."""
        is_early = self.record.has_results and not any(e.epoch for e in self.record.epochs)
        return is_early and self.run.folder.checkpoint(self.record.key).exists()

    @property
    def work_done(self) -> tuple[float, ...]:
        return len(self.decodings), self.record.progress, self.saved_epochs


def _matches(overlap: Overlap, space: Space) -> Iterator[_Match]:
    """The earlier run's trainings that are configurations of `space`, and can be taken over."""
    if overlap.difference:
        return
    run, decodings = overlap.run, space.decodings
    for record in run.run_state.trainings:
        parameters = overlap.relabelled(record.start.parameters)
        config = space.parameters.find(parameters) if parameters else None
        if parameters and config and overlap.has_the_code_of(record):
            scores = record.end.decodings if record.end else []
            wanted = [score for score in scores if score.decoding in decodings]
            if _can_be_taken(match := _Match(run, record, parameters, config, wanted)):
                yield match


def _allowed(found: list[_Match], constraints: Constraints, now: RunDescription) -> list[_Match]:
    """The matches that meet this run's constraints.

    An earlier latency is used if this run would time the same thing, or cannot time it here.
    """
    for match in found:
        profile, profiler = match.record.footprint, constraints.profiler
        is_alike = match.run.about.space["decoding"] == now.space["decoding"]
        if profiler and is_alike and (profile.timed_on == cpu_name() or not profiler.is_on_driver):
            profiler.load(match.config.parameters, profile)
    return [match for match in found if constraints.allows(match.config)]


def _can_be_taken(match: _Match) -> bool:
    """Whether enough of a training is left to spare this run any work."""
    record = match.record
    if record.state == "failed":
        return _diverged(record)
    if record.state == "complete" and not record.key.repeat:
        return match.has_weights or bool(match.decodings)
    return match.has_weights if record.key.repeat else record.has_results


def _diverged(record: TrialRecord) -> bool:
    """Whether it failed by itself. Any other failure may be the machine's, and is tried again."""
    return bool(record.end and record.end.cause == "diverged")


def _numbered(
    found: list[_Match], constraints: Constraints, run_state: RunState, seed: int
) -> Iterator[tuple[Key, _Match]]:
    """The matches to copy, each with its key in this run: trials first, and then retrainings.

    Of equal trainings, the one that got furthest is taken.
    """
    space = constraints.space
    by_training: dict[tuple[str, int], _Match] = {}
    for match in found:
        training = match.config.identity, match.record.start.seed
        rival = by_training.setdefault(training, match)
        if rival is not match and match.work_done > rival.work_done:
            by_training[training] = match
    if space.trains_whole_grid:
        configs = constraints.whole_grid
    else:
        config_of = space.parameters.config_of
        configs = {r.number: config_of(r.start.parameters, r.start.choices) for r in run_state}
    numbers = {config.identity: number for number, config in configs.items()}
    unused = count(len(run_state) + 1)
    for (same, its_seed), match in by_training.items():
        if its_seed == seed and same not in numbers and not space.trains_whole_grid:
            numbers[same] = next(unused)
            yield Key(numbers[same]), match
    for (same, its_seed), match in by_training.items():
        key = Key(numbers.get(same, 0), repeat=its_seed - seed)
        is_wanted = key.trial and space.finalists and 0 < key.repeat <= space.finalists.seeds
        # Every retraining is measured from its weights.
        if is_wanted and key not in run_state and match.has_weights:
            yield key, match


def _events(match: _Match, key: Key, constraints: Constraints) -> Iterator[Event]:
    """An earlier training's events, as this run's journal is to have them."""
    space, profiler = constraints.space, constraints.profiler
    record, origin = match.record, key._asdict() | {"reused_from": match.run.folder.path.name}
    parameters = match.config.parameters
    if identity(parameters) != identity(match.parameters):
        # They are the same only in this context, and the checkpoint names the earlier values.
        parameters = parameters | match.parameters
    config = {"parameters": parameters, "choices": match.config.choices}
    first_rung = space.asha.min_epochs if space.asha and not key.repeat else math.inf
    is_timed = bool(record.reports) and not record.is_pretrained
    profile = profiler and profiler.profile(match.config.parameters, timed=is_timed)
    yield record.start.model_copy(update=origin | config | {"footprint": profile})
    yield from (guide.model_copy(update=origin) for guide in record.guides)
    yield from (report.model_copy(update=origin | {"footprint": None}) for report in record.reports)
    if record.end and record.state == "failed":
        yield record.end.model_copy(update=origin)
    elif record.end and record.state == "complete":
        # Left open, it is taken up from its checkpoint just to be scored under the new options.
        lacks_options = len(match.decodings) < len(space.decodings)
        if not (lacks_options and match.has_weights):
            is_same_best = match.decodings[:1] == record.end.decodings[:1]
            captions = record.end.captions if is_same_best else ""
            scores = {"decodings": match.decodings, "captions": captions}
            yield record.end.model_copy(update=origin | scores)
    elif record.progress >= first_rung and not record.is_trained:
        yield TrialPaused(**origin)


def _curves(overlap: Overlap, records: list[TrialRecord]) -> list[Curve]:
    """Learning curves in the earlier run's metric.

    Retrainings are skipped as duplicates, unless the run has nothing else.
    """
    run, settings = overlap.run, overlap.run.about.space
    watch = settings["asha"].get("watch", "") if settings["asha"] != "none" else "objective"
    under = [ScoredUnder(record.start.parameters.get("min_token_count")) for record in records]
    metrics = filter(None, (OBJECTIVES.get(watch), run.about.objective))
    if not (usable := [metric for metric in metrics if not why_not_comparable(metric, under)]):
        return []
    rungs = Rungs(Asha(), usable[0])
    distinct = (record for record in records if not (record.key.repeat and len(run.run_state)))
    informative = (record for record in distinct if record.state != "failed" or _diverged(record))
    return [
        Curve(values=overlap.relabelled(curve.values) or curve.values, merits=curve.merits)
        for curve in map(rungs.curve, informative)
        if curve.merits
    ]

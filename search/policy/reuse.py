"""`--reuse`: taking over the trainings of earlier runs, and learning from their other results."""

import logging
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from data.errors import InputError, counted
from data.files import new_file
from models.own_code import edited_files, module_of, top_module
from models.scoring.metrics import OBJECTIVES
from models.settings import Decoding
from models.training.checkpoint import saved_epochs
from models.training.history import DecodingScore
from search.policy.asha import Rungs
from search.record.description import RunDescription
from search.record.folder import RunFolder
from search.record.journal import Event, JournalWriter, Key, TrialPaused, read_journal
from search.record.ledger import Ledger, TrialRecord
from search.record.priors import Curve, Priors
from search.space import Asha, Space
from search.space.parameter_space import Point
from search.trial.worker import checkpoint_owner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EarlierRun:
    """It is only ever read, and none of its architectures is imported."""

    given_as: Path
    folder: RunFolder
    about: RunDescription
    ledger: Ledger

    @classmethod
    def read(cls, path: Path) -> "EarlierRun":
        about, folder = RunFolder(path).description(), RunFolder(path.resolve())
        return cls(path, folder, about, Ledger(about.objective, read_journal(folder.journal)))

    def differs_from(self, now: RunDescription) -> str | None:
        """Why none of its scores is one that this run would measure, if so."""
        if self.about.data.hash != now.data.hash:
            return "it has other data"
        if self.about.objective != now.objective:
            return "it has another objective"
        if _most_words(self.about) != _most_words(now):
            return "it has another decoding.max_length"
        return None

    def has_the_code_of(self, record: TrialRecord, now: RunDescription) -> bool:
        if ":" not in (architecture := str(record.start.parameters["architecture"])):
            return True
        modules = set(map(module_of, self.about.code))
        return top_module(architecture) in modules and not edited_files(self.about.code, now.code)


@dataclass(frozen=True)
class _Match:
    """An earlier training of one of this space's configurations."""

    run: EarlierRun
    record: TrialRecord
    point: Point
    decodings: list[DecodingScore]
    """Its scores under this space's options, best first."""

    @cached_property
    def saved_epochs(self) -> int:
        about = self.run.about
        owner = checkpoint_owner(self.record.start, about.data.hash, about.objective)
        return saved_epochs(self.run.folder.checkpoint(self.record.key), owner)

    @property
    def worth(self) -> tuple[int, ...]:
        return len(self.decodings), len(self.record.reports), self.saved_epochs


def read_earlier_runs(paths: Sequence[Path], out: Path) -> list[EarlierRun]:
    known, runs = Priors.read(out).runs, []
    for path in {path.resolve(): path for path in paths}.values():
        if path.resolve() == out.resolve():
            raise InputError(
                f"--reuse {path} is this run's own folder. Leave the flag out to continue the run, "
                "or choose another --out."
            )
        # One that an earlier start has taken may since have been deleted.
        if str(path.resolve()) not in known:
            runs.append(EarlierRun.read(path))
    return runs


def reuse(runs: Sequence[EarlierRun], space: Space, folder: RunFolder) -> None:
    """Copy what is the same training into the journal, and keep the rest as priors."""
    now, priors = folder.description(), Priors.read(folder.path)
    ledger = Ledger(space.objective, read_journal(folder.journal))
    found = [match for run in runs for match in _matches(run, space, now)]
    # These are in the journal by the end, though perhaps from another run or an earlier start.
    measured = {(m.run.folder, m.record.key) for m in found if m.record.start.seed == now.seed}
    journal = JournalWriter(folder.journal)
    for key, match in _numbered(found, space, ledger, now.seed):
        folder.checkpoint(key).unlink(missing_ok=True)
        if match.saved_epochs:  # A run that is still going may delete it at any moment.
            with suppress(FileNotFoundError), new_file(folder.checkpoint(key)) as draft:
                shutil.copyfile(match.run.folder.checkpoint(match.record.key), draft)
        journal.append(*(events := list(_events(match, key, space))))
        for event in events:
            ledger.apply(event)
        measured.add((match.run.folder, match.record.key))
    for run in runs:
        others = [r for r in run.ledger.trainings if (run.folder, r.key) not in measured]
        priors.runs[str(run.folder.path)] = curves = _curves(run, others)
        reason = run.differs_from(now)
        log.info(
            "From %s: %s taken over, and %s only steering the search%s.",
            run.given_as,
            counted(len(run.ledger.trainings) - len(others), "training"),
            counted(len(curves), "result"),
            f", since {reason}" if reason else "",
        )
    priors.write(folder.path)
    if space.planned <= len(ledger) < space.parameters.count():
        log.warning(
            "`trials` is %d, and the run now has %s, so it will try no new one. "
            "Give the same command with a higher --trials to do so.",
            space.planned,
            counted(len(ledger), "configuration"),
        )


def reusable_configurations(paths: Sequence[Path], space: Space, now: RunDescription) -> int:
    """How many of a new run's `trials` the earlier runs would fill."""
    found = (match for path in paths for match in _matches(EarlierRun.read(path), space, now))
    return len({match.point.identity for match in found if match.record.start.seed == now.seed})


def _matches(run: EarlierRun, space: Space, now: RunDescription) -> Iterator[_Match]:
    if run.differs_from(now):
        return
    options = space.decodings
    for record in run.ledger.trainings:
        point = space.parameters.find(record.start.parameters)
        if point and run.has_the_code_of(record, now):
            scores = record.end.decodings if record.end else []
            match = _Match(run, record, point, [s for s in scores if s.decoding in options])
            if _can_be_taken(match):
                yield match


def _can_be_taken(match: _Match) -> bool:
    record = match.record
    if record.state == "failed":
        return _diverged(record)
    has_weights = match.saved_epochs >= len(record.reports) > 0
    if record.state == "complete" and not record.key.repeat:
        return has_weights or bool(match.decodings)
    return has_weights if record.key.repeat else bool(record.reports)


def _diverged(record: TrialRecord) -> bool:
    """Any other failure may have been the machine's, so it is worth another try."""
    return bool(record.end and record.end.reason.startswith("Training diverged"))


def _numbered(
    found: list[_Match], space: Space, ledger: Ledger, seed: int
) -> Iterator[tuple[Key, _Match]]:
    """The search's trials, and then retrainings. Of equal trainings, the one that got furthest."""
    by_training: dict[tuple[str, int], _Match] = {}
    for match in found:
        training = match.point.identity, match.record.start.seed
        rival = by_training.setdefault(training, match)
        if rival is not match and match.worth > rival.worth:
            by_training[training] = match
    numbers = {Point(r.start.parameters, r.start.choices).identity: r.number for r in ledger}
    if space.trains_whole_grid:
        numbers = {point.identity: number for number, point in space.whole_grid.items()}
    for (identity, its_seed), match in by_training.items():
        if its_seed == seed and identity not in numbers and not space.trains_whole_grid:
            numbers[identity] = len(numbers) + 1
            yield Key(numbers[identity]), match
    for (identity, its_seed), match in by_training.items():
        key = Key(numbers.get(identity, 0), repeat=its_seed - seed)
        is_wanted = key.trial and space.finalists and 0 < key.repeat <= space.finalists.seeds
        # Every retraining is measured from its weights.
        if is_wanted and key not in ledger and match.saved_epochs >= len(match.record.reports) > 0:
            yield key, match


def _events(match: _Match, key: Key, space: Space) -> Iterator[Event]:
    record, own = match.record, key._asdict() | {"reused_from": match.run.folder.path.name}
    point = {"parameters": match.point.parameters, "choices": match.point.choices}
    first_rung = space.asha.min_epochs if space.asha and not key.repeat else math.inf
    yield record.start.model_copy(update=own | point)
    yield from (report.model_copy(update=own) for report in record.reports)
    if record.end and record.state == "failed":
        yield record.end.model_copy(update=own)
    elif record.end and record.state == "complete":
        # Left open, it is taken up from its checkpoint just to be scored under the new options.
        lacks_options = len(match.decodings) < len(space.decodings)
        if not (lacks_options and match.saved_epochs >= len(record.reports)):
            yield record.end.model_copy(update=own | {"decodings": match.decodings})
    elif len(record.reports) >= first_rung and not record.reports[-1].last:
        yield TrialPaused(**own)


def _curves(run: EarlierRun, records: list[TrialRecord]) -> list[Curve]:
    """By the earlier run's own measure. Its retrainings only repeat its best, if it searched."""
    settings = run.about.space
    watch = settings["asha"].get("watch", "") if settings["asha"] != "none" else "objective"
    vocabularies = {record.start.parameters.get("min_token_count") for record in records}
    watched = OBJECTIVES.get(watch) if len(vocabularies) == 1 else None
    rungs = Rungs(Asha(), watched or run.about.objective)
    telling = (
        record
        for record in records
        if not (record.key.repeat and len(run.ledger))
        and (record.state != "failed" or _diverged(record))
    )
    return [curve for curve in map(rungs.curve, telling) if curve.merits]


def _most_words(run: RunDescription) -> int:
    """Each epoch is scored with captions of up to this length."""
    lengths = run.space["decoding"].get("max_length", Decoding().max_length)
    return int(max(lengths) if isinstance(lengths, list) else lengths)

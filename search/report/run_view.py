"""A run, finished or not, as reports and `captune info` read it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, median

from data.errors import counted
from data.store.vocabulary import Vocabulary
from models.history import DecodingScore
from models.metrics.comparable import ScoredUnder, why_not_comparable
from models.metrics.registry import Metric
from search.console.output import duration, short
from search.console.scores import score_text
from search.console.table import Prose, Table
from search.record.description import DataRecord, RunDescription
from search.record.folder import RunFolder
from search.record.journal import EpochEnded, GuideMeasured, TrialEnded, TrialPaused, read_journal
from search.record.pinned_stores import store_of
from search.record.priors import Priors
from search.record.privacy import node_labels, redacted, without_folders, without_paths
from search.record.ranking import Candidate, rank_finalists
from search.record.rejected import RejectedConfig, read_rejected
from search.record.state import RunState, TrialRecord
from search.record.summary import Gallery, Summary
from search.record.verdicts import without_unfair_verdicts
from search.record.versions import changed_versions
from search.report.tables import differing

_DECODING_OPTIONS = {
    "temperature": "Temperature",
    "beam_width": "Beam width",
    "length_penalty": "Length penalty",
    "max_length": "Most words",
    "no_repeat_ngram": "No n-gram twice",
}
_ON_GUIDES = (
    "A pretrained model that stopped within its first epoch has no score. Its guide is its loss on "
    "a few validation photos, which compares only with other guides at the same epoch."
)


@dataclass(frozen=True)
class RunView:
    """A snapshot of a run, with the facts, sentences and tables that are derived from it.

    Reports are shared, so no text that it gives names a folder, a user or a host.
    """

    folder: RunFolder
    about: RunDescription
    run_state: RunState
    summary: Summary | None
    """None until the run has ended, and again once it has been continued."""

    @classmethod
    def of(cls, folder: RunFolder) -> "RunView":
        about, events = folder.description(), read_journal(folder.journal)
        summary = Summary.read_if_current(folder.path, len(events))
        summary = summary and without_unfair_verdicts(summary)
        return cls(folder, about, RunState(about.objective, events), summary)

    @cached_property
    def gallery(self) -> Gallery | None:
        return Gallery.read(self.folder.path) if self.summary else None

    @cached_property
    def rejected(self) -> list[RejectedConfig]:
        entries = read_rejected(self.folder.kept_out)
        return [e.model_copy(update={"reason": self.redacted(e.reason)}) for e in entries]

    @property
    def doubts(self) -> list[str]:
        """The warnings that say why scores on the run's data may mean little."""
        doubts = [without_paths(doubt, self._folders) for doubt in self.about.data.doubts]
        if why := self.why_not_ranked(self.run_state.trainings):
            doubts.append(
                f"The trials cannot all be ranked by {self.objective.label}: {why}. The charts and "
                f"the verdicts cover only those with the {self.leader_is}'s vocabulary."
            )
        return doubts

    def redacted(self, message: str) -> str:
        """A message from the run's own records, fit to be shared."""
        return redacted(message, self._folders, self._nodes)

    @cached_property
    def _folders(self) -> list[Path]:
        stores = (Path(store.path) for store in self.about.data.by_label.values())
        return [self.path, *filter(Path.is_absolute, stores)]

    @cached_property
    def _nodes(self) -> dict[str, str]:
        return node_labels(self.run_state)

    @property
    def path(self) -> Path:
        return self.folder.path.resolve()

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def objective(self) -> Metric:
        return self.run_state.objective

    @cached_property
    def leader(self) -> Candidate | None:
        """The search's winner, with the seeds behind its figures, or else the best so far."""
        if not self.summary:
            finalists, repeats = self.about.space["finalists"], self.run_state.retrainings
            begun = max((key.repeat for key in repeats), default=0)
            seeds = finalists["seeds"] if isinstance(finalists, dict) else begun
            return next(iter(rank_finalists(self.run_state, seeds, False)), None)
        if (best := self.summary.best_of_search) is None:
            return None
        records = {r.start.seed: r for r in self.run_state.trainings if r.number == best.trial}
        found = [records[seed.seed] for seed in best.seeds if seed.seed in records]
        return Candidate(found) if found else None

    @property
    def leader_is(self) -> str:
        """The word for the leader in this run's texts."""
        return self.summary.best_of_search_is if self.summary else "leader"

    @cached_property
    def decodings(self) -> list[DecodingScore]:
        """The leader's score under each decoding option, best first."""
        winner = self.summary.best_of_search if self.summary else self.leader
        return winner.decodings if winner else []

    @cached_property
    def compared(self) -> list[TrialRecord]:
        """The scored trainings that charts compare: the search's, or else the whole grid's."""
        records = list(self.run_state) or self.run_state.trainings
        return [record for record in records if record.score is not None and self.is_rival(record)]

    def is_rival(self, record: TrialRecord) -> bool:
        """Whether a training's score can be set against the leader's."""
        return not (self.leader and self.why_not_ranked([self.leader.records[0], record]))

    def why_not_ranked(self, records: list[TrialRecord]) -> str | None:
        """Why these trainings cannot be ranked by the objective, if they cannot."""
        scores = (self._scored_under[_threshold_of(record)] for record in records)
        return why_not_comparable(self.objective, scores)

    @cached_property
    def _scored_under(self) -> dict[int, ScoredUnder]:
        """The vocabulary at each `min_token_count`. Only the store can show that two are one."""
        thresholds = set(map(_threshold_of, self.run_state.trainings))
        may_differ = self.objective.depends_on_vocabulary and len(thresholds) > 1
        first = next(iter(self.about.data.by_label.values()))
        store = store_of(first, self.path) if may_differ else None
        return {n: ScoredUnder(Vocabulary.size_at(store, n) if store else n) for n in thresholds}

    @cached_property
    def varying(self) -> list[str]:
        """The parameters whose values differ between trainings."""
        return differing([record.start.parameters for record in self.run_state.trainings])

    @cached_property
    def searched(self) -> list[str]:
        """The parameters that were drawn with several values. Others vary only by following one."""
        return differing([record.start.drawn for record in self.run_state.trainings])

    def scores_by_compute(self) -> list[tuple[float, float, bool]]:
        """For each complete training: the run's seconds so far, its score, and whether it led."""
        spent, best = 0.0, None
        points = []
        for event in self.run_state.events:
            if isinstance(event, GuideMeasured | EpochEnded | TrialEnded) and not event.reused_from:
                spent += event.seconds
            record = self.run_state[event.key]
            is_shown = record.state == "complete" and not (event.repeat and len(self.run_state))
            if (
                event is record.end
                and is_shown
                and record.score is not None
                and self.is_rival(record)
            ):
                improved = best is None or self.objective.signed_score(record.score) > best
                best = self.objective.signed_score(record.score) if improved else best
                points.append((spent, record.score, improved))
        return points

    @cached_property
    def paused_count(self) -> int:
        """The paused trials that may still go on. Once there is a winner, they count as pruned."""
        return 0 if self.summary else self.run_state.paused_count()

    def state_of(self, record: TrialRecord) -> str:
        """A training's state as it is shown, in which "paused" is apart from "pruned"."""
        return "paused" if record.paused and self.paused_count else record.state

    def pauses_and_promotions(self) -> str:
        """A sentence on how often trials were paused and promoted, if any were."""
        pauses = Counter(e.trial for e in self.run_state.events if isinstance(e, TrialPaused))
        promotions = sum(len(record.promotions) for record in self.run_state)
        if not (pauses or promotions):
            return ""
        resumed = sum(count > self.run_state[trial].paused for trial, count in pauses.items())
        return (
            f"Its trials had {counted(pauses.total(), 'pause')} and "
            f"{counted(promotions, 'promotion')}; {resumed:,} of them went on after a pause."
        )

    def pruning_saved(self) -> str:
        """A few sentences on the epochs and the time that ASHA saved, as an estimate."""
        pruned = [record for record in self.run_state if record.state == "pruned"]
        if not pruned:
            return "ASHA has stopped no trial."
        # Early stopping would have ended them too, so they get the usual share of max_epochs.
        complete = (r for r in self.run_state if r.state == "complete" and r.max_epochs)
        shares = [record.progress / record.max_epochs for record in complete]
        usual = median(shares or [1])
        epochs = [max(0, usual * r.max_epochs - r.progress) for r in pruned]
        epoch_seconds = list(map(_seconds_of_an_epoch, pruned))
        saved = sum(n * seconds for n, seconds in zip(epochs, epoch_seconds, strict=True))
        spent = sum(record.seconds for record in self.run_state)
        held = "has held back" if self.paused_count else "stopped"
        saves = "So far that saves" if self.paused_count else "That saved"
        return (
            f"ASHA {held} {len(pruned):,} of {counted(len(self.run_state), 'trial')}. {saves} "
            f"about {counted(round(sum(epochs)), 'epoch')}, or {duration(saved)} of trial time: "
            f"{saved / max(saved + spent, 1e-9):.0%} of what the search would have cost without it."
        )

    def decoding_table(self) -> Table | None:
        """The winner's score under each option, like table 4 of Lister 2022."""
        if not (self.leader and self.decodings):
            return None
        entries = sorted(self.decodings, key=lambda entry: entry.decoding.sort_key)
        best = self.decodings[0]
        options = dict(_DECODING_OPTIONS)
        if not any(entry.decoding.no_repeat_ngram for entry in entries):
            del options["no_repeat_ngram"]
        rows = []
        for entry in entries:
            values = (short(getattr(entry.decoding, option)) for option in options)
            gap = (
                ""
                if entry is best
                else score_text(entry.score - best.score, 4, sign="+", beside=best.score)
            )
            rows.append([*values, score_text(entry.score, 4), gap])
        metric = self.objective.for_decodings.label
        headings = [*options.values(), metric, "Gap"]
        title = f"Validation {metric} of trial {self.leader.trial}, as a mean over its seeds."
        return Table(title, headings, rows, entries.index(best))

    def trials_table(self, records: list[TrialRecord], title: str) -> Table | None:
        note = _ON_GUIDES if any(map(_guide_of, records)) else ""
        return _table(title, self._columns(records), note) if records else None

    def retrainings_table(self) -> Table | None:
        """The retrainings, and once the run has ended their scores under a finalist's decoding."""
        records = list(self.run_state.retrainings.values())
        if not (records and self.summary and self.objective.judges_captions):
            return self.trials_table(records, "Retrainings.")
        name, label = self.objective.name, self.objective.label
        as_finalist = {
            (finalist.trial, seed.seed): score_text(seed.val[name], 4)
            for finalist in self.summary.finalists
            for seed in finalist.seeds
        }
        scores = [as_finalist.get((r.number, r.start.seed), "") for r in records]
        note = (
            f"{label} is under the decoding that is best for that one seed. A finalist keeps one "
            "decoding for all its seeds, so its scores can be lower. Their mean is the one in the "
            "finalists' table."
        )
        return _table("Retrainings.", self._columns(records, ["As a finalist", *scores]), note)

    def _columns(self, records: list[TrialRecord], *after_score: list[str]) -> list[list[str]]:
        """The columns of a table of trainings, each as its heading and then its cells."""

        def column(heading: str, cell: Callable[[TrialRecord], str]) -> list[str]:
            return [heading, *map(cell, records)]

        optional = [
            column("Guide", _guide_of),
            column("Parameters", lambda r: str(r.footprint.parameter_count or "")),
            column("Latency in ms", lambda r: str(r.footprint.latency_ms or "")),
            column("Promoted up to", lambda r: ", ".join(str(p.until_epoch) for p in r.promotions)),
            column("Reused from", lambda r: r.start.reused_from),
            column("Reason", lambda r: Prose(self.redacted(r.end.reason) if r.end else "")),
        ]
        return [
            column("Trial", lambda r: str(r.number)),
            column("Seed", lambda r: str(r.start.seed)),
            column("State", self.state_of),
            column("Epochs", lambda r: f"{r.progress:g}"),
            column(
                self.objective.label, lambda r: "" if r.score is None else score_text(r.score, 4)
            ),
            *after_score,
            column("Seconds", lambda r: f"{r.seconds:.1f}"),
            *([n, *(short(r.start.parameters.get(n, "")) for r in records)] for n in self.varying),
            column("Node", lambda r: self._nodes[r.reports[-1].node] if r.reports else ""),
            *(cells for cells in optional if any(cells[1:])),
        ]

    def provenance(self) -> dict[str, str]:
        """The data, seeds, hardware and versions behind the run, by their labels in the report."""
        about, data = self.about, self.about.data
        reports = [report for record in self.run_state.trainings for report in record.reports]
        machines = Counter(device for _, device in {(r.node, r.device) for r in reports})
        retrained = sorted({record.start.seed for record in self.run_state.retrainings.values()})
        asha = about.space["asha"]
        seeds = f"{about.seed} for the search"
        if retrained:
            seeds += f"; {', '.join(map(str, retrained))} for retrainings"
        facts = {
            "Data": f"{data.name}: " + ", ".join(f"{n:,} {s}" for s, n in data.images.items()),
            "Encoder": encoder_of(data),
            "Store hash": data.hash[:16],
            "Tokenizer": f"words, version {data.tokenizer}",
            "Sampler": about.space["sampler"],
            "ASHA": asha if asha == "none" else ", ".join(f"{k} {v}" for k, v in asha.items()),
            "Seeds": seeds,
            "Reused": self._reused(),
            "Hardware": "; ".join(f"{counted(n, 'node')} with {d}" for d, n in machines.items()),
            "Threads per trial": f"{fmean(r.threads for r in reports):.3g}" if reports else "",
            "Core time": duration(self.run_state.core_seconds),
            "Versions": ", ".join(f"{name} {version}" for name, version in about.versions.items()),
            "Later versions": "; ".join(self._changes_of_version()),
        }
        return {name: fact for name, fact in facts.items() if fact}

    def _reused(self) -> str:
        if not (earlier := Priors.read(self.folder.path).runs):
            return ""
        taken = sum(bool(record.start.reused_from) for record in self.run_state.trainings)
        names = ", ".join(Path(run).name for run in earlier)
        steering = sum(map(len, earlier.values()))
        return (
            f"{names}: {counted(taken, 'training')} taken over at no "
            f"cost. {counted(steering, 'other result')} only steered the search."
        )

    def _changes_of_version(self) -> Iterator[str]:
        before = self.about.versions
        for start in self.about.later_starts:
            if changed := changed_versions(before, start.versions):
                events = self.run_state.events[: start.journal_events]
                epochs = sum(isinstance(e, EpochEnded) and not e.result.interim for e in events)
                yield f"{changed}, after {counted(epochs, 'epoch')} of the run"
            before = start.versions


def encoder_of(data: DataRecord) -> str:
    """The name of each store's encoder. One that was read from a folder goes by its last name."""
    if len(data.stores) > 1:
        return "; ".join(f"{label}: {encoder_of(store)}" for label, store in data.stores.items())
    return without_folders(data.encoder or "not recorded")


def _seconds_of_an_epoch(record: TrialRecord) -> float:
    """With one validation, however many it had within an epoch."""
    if not record.reports:
        return record.guides[-1].training_seconds / record.progress if record.guides else 0
    training = sum(epoch.training_seconds for epoch in record.epochs) / record.progress
    return training + fmean(epoch.validation_seconds for epoch in record.epochs)


def _guide_of(record: TrialRecord) -> str:
    return score_text(record.guides[-1].loss) if record.guides and not record.reports else ""


def _threshold_of(record: TrialRecord) -> int:
    return int(record.start.parameters.get("min_token_count", 0))


def _table(title: str, columns: list[list[str]], note: str = "") -> Table:
    headings, *rows = map(list, zip(*columns, strict=True))
    return Table(title, headings, rows, note=note)

"""A run as it stands, finished or not, in the terms that a report needs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, median

from data.errors import counted
from models.scoring.metrics import Metric
from search.record.description import RunDescription
from search.record.folder import RunFolder
from search.record.journal import EpochEnded, TrialEnded, TrialPaused, read_journal
from search.record.ledger import Ledger, TrialRecord
from search.record.priors import Priors
from search.record.standings import Contender, standings
from search.record.summary import Gallery, Summary
from search.record.versions import changed_versions
from search.report.console import duration, short
from search.report.result_tables import differing
from search.report.table import Table


@dataclass(frozen=True)
class RunView:
    name: str
    about: RunDescription
    ledger: Ledger
    summary: Summary | None
    """None until the run has ended, and again once it has gone on."""
    gallery: Gallery | None
    priors: Priors

    @classmethod
    def of(cls, folder: RunFolder) -> "RunView":
        about, events, path = folder.description(), read_journal(folder.journal), folder.path
        summary = Summary.read_if_current(path, len(events))
        ledger = Ledger(about.objective, events)
        gallery = Gallery.read(path) if summary else None
        return cls(path.resolve().name, about, ledger, summary, gallery, Priors.read(path))

    @property
    def objective(self) -> Metric:
        return self.ledger.objective

    @cached_property
    def leader(self) -> Contender | None:
        """The winner, or the best so far."""
        finalists = self.about.space["finalists"]
        seeds = 0 if finalists == "none" else finalists["seeds"]
        over = bool(self.summary and self.summary.best.confirmed)
        return next(iter(standings(self.ledger, seeds, over)), None)

    @cached_property
    def compared(self) -> list[TrialRecord]:
        """The scored trainings that say what mattered: the search's, or else the whole grid's."""
        records = list(self.ledger) or self.ledger.trainings
        return [record for record in records if record.score is not None]

    @cached_property
    def varying(self) -> list[str]:
        return differing([record.start.parameters for record in self.ledger.trainings])

    def scores_by_compute(self) -> list[tuple[float, float, bool]]:
        """For each complete training: all trainings' seconds so far, its score, if it is a best."""
        spent, best = 0.0, None
        points = []
        for event in self.ledger.events:
            if isinstance(event, EpochEnded | TrialEnded) and not event.reused_from:
                spent += event.seconds
            record = self.ledger[event.key]
            counts = record.state == "complete" and not (event.repeat and len(self.ledger))
            if event is record.end and counts and record.score is not None:
                improved = best is None or self.objective.merit(record.score) > best
                best = self.objective.merit(record.score) if improved else best
                points.append((spent, record.score, improved))
        return points

    def state_of(self, record: TrialRecord) -> str:
        return "paused" if record.paused and not self.summary else record.state

    def pauses_and_promotions(self) -> str:
        pauses = Counter(e.trial for e in self.ledger.events if isinstance(e, TrialPaused))
        promotions = sum(len(record.promotions) for record in self.ledger)
        if not (pauses or promotions):
            return ""
        resumed = sum(count > self.ledger[trial].paused for trial, count in pauses.items())
        return (
            f"Its trials had {counted(pauses.total(), 'pause')} and "
            f"{counted(promotions, 'promotion')}; {resumed:,} of them went on after a pause."
        )

    def pruning_saved(self) -> str:
        pruned = [record for record in self.ledger if record.state == "pruned"]
        if not pruned:
            return "ASHA has stopped no trial."
        # Early stopping would have ended them too, so they get the usual share of max_epochs.
        shares = [len(r.reports) / r.max_epochs for r in self.ledger if r.state == "complete"]
        usual = median(shares or [1])
        epochs = [max(0, usual * r.max_epochs - len(r.reports)) for r in pruned]
        saved = sum(n * _epoch_seconds(r) for n, r in zip(epochs, pruned, strict=True))
        spent = sum(record.seconds for record in self.ledger)
        return (
            f"ASHA stopped {len(pruned):,} of {counted(len(self.ledger), 'trial')}. That saved "
            f"about {counted(round(sum(epochs)), 'epoch')}, or {duration(saved)} of trial time: "
            f"{saved / max(saved + spent, 1e-9):.0%} of what the search would have cost without it."
        )

    def decoding_table(self) -> Table | None:
        """The winner's score under each option, like table 4 of Lister 2022."""
        winner = self.summary.best if self.summary else self.leader
        if not winner or not winner.decodings:
            return None
        entries = sorted(winner.decodings, key=lambda entry: entry.decoding.sort_key)
        best = winner.decodings[0]
        rows = [
            [
                *map(short, entry.decoding.model_dump().values()),
                f"{entry.score:.4f}",
                "" if entry is best else f"{entry.score - best.score:+.4f}",
            ]
            for entry in entries
        ]
        metric = self.objective.for_decodings.label
        headings = ["Temperature", "Beam width", "Length penalty", "Most words", metric, "Gap"]
        title = f"Validation {metric} of trial {winner.trial}, as a mean over its seeds."
        return Table(title, headings, rows, entries.index(best))

    def trials_table(self, records: list[TrialRecord], title: str) -> Table | None:
        if not records:
            return None
        rows = [
            [str(r.number), str(r.start.seed), self.state_of(r), str(len(r.reports))]
            + ["" if r.score is None else f"{r.score:.4f}", f"{r.seconds:.1f}"]
            + [short(r.start.parameters.get(name, "")) for name in self.varying]
            + [r.reports[-1].node if r.reports else ""]
            for r in records
        ]
        headings = [
            "Trial",
            "Seed",
            "State",
            "Epochs",
            self.objective.label,
            "Seconds",
            *self.varying,
        ]
        headings.append("Node")
        where_any = {
            "Promoted up to": [
                ", ".join(str(p.until_epoch) for p in r.promotions) for r in records
            ],
            "Reused from": [record.start.reused_from for record in records],
            "Reason": [record.end.reason if record.end else "" for record in records],
        }
        for heading, cells in where_any.items():
            if any(cells):
                headings.append(heading)
                for row, cell in zip(rows, cells, strict=True):
                    row.append(cell)
        return Table(title, headings, rows)

    def provenance(self) -> dict[str, str]:
        about, data = self.about, self.about.data
        reports = [report for record in self.ledger.trainings for report in record.reports]
        machines = Counter(device for _, device in {(r.node, r.device) for r in reports})
        retrained = sorted({record.start.seed for record in self.ledger.retrainings.values()})
        asha = about.space["asha"]
        seeds = f"{about.seed} for the search"
        if retrained:
            seeds += f"; {', '.join(map(str, retrained))} for retrainings"
        facts = {
            "Data": f"{data.name}: " + ", ".join(f"{n:,} {s}" for s, n in data.images.items()),
            "Encoder": data.encoder or "not recorded",
            "Store hash": data.hash[:16],
            "Sampler": about.space["sampler"],
            "ASHA": asha if asha == "none" else ", ".join(f"{k} {v}" for k, v in asha.items()),
            "Seeds": seeds,
            "Reused": self._reused(),
            "Hardware": "; ".join(f"{counted(n, 'node')} with {d}" for d, n in machines.items()),
            "Threads per trial": f"{fmean(r.threads for r in reports):.3g}" if reports else "",
            "Core time": duration(self.ledger.core_seconds),
            "Versions": ", ".join(f"{name} {version}" for name, version in about.versions.items()),
        }
        facts["Later versions"] = "; ".join(self._changes_of_version())
        return {name: fact for name, fact in facts.items() if fact}

    def _reused(self) -> str:
        if not self.priors.runs:
            return ""
        taken = sum(bool(record.start.reused_from) for record in self.ledger.trainings)
        names = ", ".join(Path(run).name for run in self.priors.runs)
        steering = sum(map(len, self.priors.runs.values()))
        return (
            f"{names}: {counted(taken, 'training')} taken over at no "
            f"cost. {counted(steering, 'other result')} only steered the search."
        )

    def _changes_of_version(self) -> Iterator[str]:
        before = self.about.versions
        for start in self.about.later_starts:
            if changed := changed_versions(before, start.versions):
                events = self.ledger.events[: start.journal_events]
                epochs = sum(isinstance(event, EpochEnded) for event in events)
                yield f"{changed}, after {counted(epochs, 'epoch')} of the run"
            before = start.versions


def _epoch_seconds(record: TrialRecord) -> float:
    return fmean(epoch.seconds for epoch in record.epochs)

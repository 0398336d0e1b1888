"""A run that `--reuse` names, and which of its scores the present run would measure too."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from data.errors import InputError, first_few
from data.io.aliases import with_paths
from data.store.stores import UNLABELLED, Stores, label_in
from models.plugins import edited_files, is_custom, module_of, top_module
from models.settings import Value
from search.record.description import RunDescription
from search.record.folder import RunFolder
from search.record.journal import read_journal
from search.record.lengths import planned_parameters
from search.record.priors import Source
from search.record.state import RunState, TrialRecord
from search.record.summary import Summary
from search.trial.fingerprints import computes_otherwise, scores_otherwise, starts_otherwise


@dataclass(frozen=True)
class EarlierRun:
    """It is only read, and no architecture is imported that the present run does not name."""

    given_as: Path
    folder: RunFolder
    about: RunDescription
    run_state: RunState

    @classmethod
    def read(cls, path: Path) -> "EarlierRun":
        about, folder = RunFolder(path).description(), RunFolder(path.resolve())
        return cls(path, folder, about, RunState(about.objective, read_journal(folder.journal)))

    @cached_property
    def summary(self) -> Summary | None:
        """The summary that goes with its `model/`, even if the run has gone on since."""
        with suppress(InputError, OSError):  # Its journal is of use without one.
            return Summary.read(self.folder.path)
        return None

    @property
    def winning_parameters(self) -> dict[str, Value] | None:
        """Those of its winner or else its leader, at the length that the space gave them."""
        best, leader = self.summary and self.summary.best, self.run_state.leader()
        if best and not any(record.number == best.trial for record in self.run_state.trainings):
            return with_paths(best.parameters)
        trial = best.trial if best else leader.number if leader else None
        return planned_parameters(self.run_state, trial) if trial else None

    def as_source_of(self, out: Path) -> Source:
        return Source(
            id=self.about.id,
            name=self.folder.path.name,
            place=os.path.relpath(self.folder.path, out.resolve()),
            journal_events=len(self.run_state.events),
        )


@dataclass
class Overlap:
    """What an earlier run has in common with the run that `now` describes, on its `stores`."""

    run: EarlierRun
    now: RunDescription
    stores: Stores
    _by_architecture: dict[str, str | None] = field(default_factory=dict)
    _doubts_metric: bool = False

    @cached_property
    def difference(self) -> str | None:
        """Why none of its scores is one that this run would measure, if so."""
        run, objective = self.run, self.now.objective
        if not self._labels:
            return "it has other data"
        if run.about.objective != objective:
            return "it has another objective"
        if (length := run.about.max_length) != self.now.max_length:
            return f"its decoding.max_length is {length} (--set decoding.max_length={length})"
        if not objective.is_custom:
            return None
        # An unfinished run may have been stopped by its metric, and mending that must cost nothing.
        if self._edited and Summary.read_if_current(run.folder.path, len(run.run_state.events)):
            return f"{first_few(self._edited)} was edited"
        if scores_otherwise(run.folder, self.stores.first, is_edited=bool(self._edited)):
            return f"{objective.name} now gives other scores"
        return None

    @property
    def reasons(self) -> list[str]:
        """Why trainings that were asked about are not taken over."""
        doubt = f"{self.now.objective.name} may have changed" if self._doubts_metric else None
        reasons = [self.difference, doubt, *self._by_architecture.values()]
        return list(dict.fromkeys(filter(None, reasons)))

    def relabelled(self, parameters: dict[str, Value]) -> dict[str, Value] | None:
        """A configuration with its store under this run's label, if this run has that store."""
        if (label := self._labels.get(label_in(parameters))) is None:
            return None
        return with_label(parameters, label)

    def has_the_code_of(self, record: TrialRecord) -> bool:
        """Whether a training's metric and architecture are known to be this run's."""
        if self.now.objective.is_custom and not self._has_the_metric_of(record):
            self._doubts_metric = True
            return False
        if not is_custom(architecture := str(record.start.parameters["architecture"])):
            return True
        if architecture not in self._by_architecture:
            self._by_architecture[architecture] = self._change_in(architecture)
        return not self._by_architecture[architecture]

    def _has_the_metric_of(self, record: TrialRecord) -> bool:
        """Scores without their captions cannot be checked, so nothing may cast doubt on them."""
        if all(report.captions for report in record.reports):
            return True
        is_checked = all(start.checked_metric for start in self.run.about.later_starts)
        return is_checked and not (self._edited or record.start.reused_from)

    def _change_in(self, architecture: str) -> str | None:
        about = self.run.about
        if top_module(architecture) not in map(module_of, about.code):
            return f"it has no record of the code of {architecture}"
        if self._edited:
            return f"{first_few(self._edited)} was edited"
        stores = {theirs: self.stores[ours] for theirs, ours in self._labels.items()}
        records = [
            record
            for record in self.run.run_state.trainings
            if record.start.parameters["architecture"] == architecture
            and label_in(record.start.parameters) in stores
        ]
        if computes_otherwise(self.run.folder, records, stores):
            return f"{architecture} now computes something else"
        is_same_init = about.keeps_preset_weights == self.now.keeps_preset_weights
        if not is_same_init and starts_otherwise(records, stores):
            return f"only one of the runs keeps the weights that {architecture} sets in __init__"
        return None

    @cached_property
    def _edited(self) -> list[str]:
        return edited_files(self.run.about.code, self.now.code)

    @cached_property
    def _labels(self) -> dict[str, str]:
        """This run's label for each of the earlier run's, by what the stores hold."""
        ours, labels = self.now.data.by_label, {}
        for theirs, store in self.run.about.data.by_label.items():
            if same := [label for label in ours if ours[label].hash == store.hash]:
                labels[theirs] = theirs if theirs in same else same[0]
        return labels


def with_label(parameters: dict[str, Value], label: str) -> dict[str, Value]:
    """The parameters, with the store that has this label in place of their own."""
    rest = {name: value for name, value in parameters.items() if name != "features"}
    return rest if label == UNLABELLED else rest | {"features": label}

"""A search and its trainings as a tracking service's runs, made from the journal.

Only what a report could hold is in them: no path, user or host.
"""

import hashlib
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from data.io.aliases import with_aliases
from data.store.reader import Store
from models.settings import Value
from search.record.folder import RunFolder
from search.record.journal import EpochEnded, Event, GuideMeasured, JournalReader, Key
from search.record.privacy import without_folders
from search.record.state import RunState, TrialState
from search.record.summary import Summary
from search.report.run_view import RunView, encoder_of
from search.tracking.tracker import Outcome

State = TrialState | Literal["running"]
SAMPLE_COLUMNS = ("image", "caption", "reference")

_ATTACHED = ("report.html", "report.md", "best_config.yaml", Summary.name)
_LENGTHS = ("max_epochs", "self_critical_epochs")
# W&B's limit for a name, and MLflow's for a parameter's value. Its limit for a tag is higher.
_LONGEST_NAME, _LONGEST_TEXT = 128, 6000


class Point(BaseModel, frozen=True):
    """One validation of a training, or one measurement of its guide."""

    time: float
    epoch: float
    metrics: dict[str, float]
    samples: list[tuple[str, str, str]] = []
    """Rows of `SAMPLE_COLUMNS`."""


class TrackedRun(BaseModel, frozen=True):
    """All that a service should have of a training, or of the search itself."""

    kind: Literal["search", "trial", "retraining"]
    key: str
    """Tells it from the search's other runs."""
    name: str
    state: State
    started: float = Field(exclude=True)
    updated: float = Field(exclude=True)
    events: int
    """How many of the journal's events it sums up."""
    parameters: dict[str, Value]
    drawn: str = ""
    """A hash of a training's choices and seed.

    A journal that has lost its end may give the same key to another training.
    """
    tags: dict[str, str] = {}
    curve: list[Point] = []
    """It only ever grows, since neither service can take a point back."""
    results: dict[str, float] = {}
    """Empty while it runs."""
    files: list[Path] = Field([], exclude=True)

    @property
    def digest(self) -> str:
        """Equal digests mean that there is nothing new to send."""
        return _hash(self.model_dump_json(), *(file.name for file in self.files))


class Service(Protocol):
    """A client of MLflow or W&B."""

    place: str
    """Where people find the search. It is empty until that is known."""

    def send(self, run: TrackedRun) -> None:
        """Bring the service's run up to date. Sending one twice must add nothing."""

    def close(self) -> None:
        """Nothing more will be sent."""


class TrackedSearch:
    """Follows a run's journal, and makes a `TrackedRun` of the search or of any training."""

    def __init__(self, folder: RunFolder, store: Store) -> None:
        self._folder, self._about = folder, folder.description()
        self.id = self._about.id
        self.run_state = RunState(self._about.objective)
        self._journal = JournalReader(folder.journal)
        self._events: dict[Key, list[Event]] = defaultdict(list)
        self._references = dict(zip(store.image_names("val"), store.captions("val"), strict=True))

    def news(self) -> list[Event]:
        for event in (events := self._journal.news()):
            self.run_state.apply(event)
            self._events[event.key].append(event)
        return events

    @property
    def summary(self) -> Summary | None:
        return Summary.read_if_current(self._folder.path, len(self.run_state.events))

    def whole(self, outcome: Outcome) -> TrackedRun:
        """The search's own run. Once it is complete, it has the winner's scores and the report."""
        about, events, summary = self._about, self.run_state.events, self.summary
        state = "complete" if summary and outcome != "running" else outcome
        tags, results = {}, dict[str, float]()
        if state != "running":
            results |= {f"trials/{name}": n for name, n in self.run_state.counts().items()}
        if summary and state == "complete":
            tags = {"winner": summary.best.name, "certainty": summary.certainty}
            results["score"] = summary.best.score
            for split, figures in (("val", summary.best.val), ("test", summary.best.test)):
                results |= {f"winner/{split}_{name}": each.mean for name, each in figures.items()}
        attached = (self._folder.path / name for name in _ATTACHED)
        return TrackedRun(
            kind="search",
            key="search",
            name=_text(self._folder.path.name)[:_LONGEST_NAME],
            state=state,
            started=next((event.time for event in events if not event.reused_from), time.time()),
            updated=time.time(),
            events=len(events),
            parameters={
                "data": _text(about.data.name),
                "demo_data": about.data.demo,
                "encoder": _text(encoder_of(about.data)),
                "objective": about.objective.name,
                "sampler": about.space["sampler"],
                "seed": about.seed,
            },
            tags={name: _text(value) for name, value in tags.items()},
            results=_numbers(results),
            files=[file for file in attached if state in ("complete", "failed") and file.is_file()],
        )

    def training(self, key: Key, *, may_be_running: bool) -> TrackedRun:
        record, events = self.run_state[key], self._events[key]
        state: State = record.state
        if state == "unfinished" and may_be_running:
            state = "running"
        parameters = with_aliases(record.start.parameters) | {"seed": record.start.seed}
        if state in ("running", "unfinished") and not record.reports:
            # A time budget may still shorten it, and MLflow lets no parameter change.
            parameters = {name: v for name, v in parameters.items() if name not in _LENGTHS}
        tags = {"reused_from": record.start.reused_from}
        if end := record.end:
            view = RunView(self._folder, self._about, self.run_state, None)
            tags["reason"] = end.reason and view.redacted(end.reason)
            tags["decoding"] = str(end.decodings[0].decoding) if end.decodings else ""
        results = {
            "score": record.score,
            "seconds": record.seconds,
            "parameter_count": record.footprint.parameter_count,
            "latency_ms": record.footprint.latency_ms,
        }
        return TrackedRun(
            kind="retraining" if key.repeat else "trial",
            key=key.file_name,
            name=key.file_name,
            state=state,
            started=events[0].time,
            updated=events[-1].time,
            events=len(events),
            parameters={k: _text(v) if isinstance(v, str) else v for k, v in parameters.items()},
            drawn=_hash(sorted(record.start.choices.items()), record.start.seed),
            tags={name: _text(value) for name, value in tags.items() if value},
            curve=list(self._curve(events)),
            results={} if state == "running" else _numbers(results),
        )

    def _curve(self, events: Sequence[Event]) -> Iterator[Point]:
        """A training's measurements, without those that it repeated after losing its weights."""
        reached: dict[str, float] = {}
        for point in filter(None, map(self._point, events)):
            if new := {k: v for k, v in point.metrics.items() if point.epoch > reached.get(k, -1)}:
                reached |= dict.fromkeys(new, point.epoch)
                yield point.model_copy(update={"metrics": new})

    def _point(self, event: Event) -> Point | None:
        if isinstance(event, GuideMeasured):
            losses = {"loss/train": event.train_loss, "loss/guide": event.loss}
            return Point(time=event.time, epoch=event.epoch, metrics=_numbers(losses))
        if not isinstance(event, EpochEnded):
            return None
        epoch = event.result
        metrics = {
            "loss/train": epoch.train_loss if epoch.epoch else None,
            "loss/val": epoch.val_loss,
            f"val/greedy_{self._about.objective.name}": epoch.objective,
            "learning_rate": epoch.learning_rate if epoch.epoch else None,
            "self_critical/reward": epoch.reward,
        }
        samples = [
            (without_folders(image), caption, self._references[image][0])
            for image, caption in epoch.samples.items()
        ]
        return Point(time=event.time, epoch=epoch.epoch, metrics=_numbers(metrics), samples=samples)


def _numbers(metrics: Mapping[str, float | None]) -> dict[str, float]:
    """The metrics that have a value, under names that both services take."""
    return {
        re.sub(r"[^\w/]", "_", name): value
        for name, value in metrics.items()
        if value is not None and math.isfinite(value)
    }


def _text(text: str) -> str:
    """Text that both services take. A folder's name need not be valid Unicode."""
    return text.encode(errors="replace").decode()[:_LONGEST_TEXT]


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

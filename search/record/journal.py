"""The journal: a run's events as JSON lines, appended by one writer. All else derives from it."""

import base64
import json
import os
import re
import time
import zlib
from collections.abc import Sequence
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from data.errors import InputError, MachineError, first_problem
from models.history import DecodingScore, Epoch
from models.metrics.scores import Sentence
from models.probe_answer import ProbeAnswer
from models.settings import Epochs, Value, as_epochs
from search.record.distributions import parameter_of
from search.record.migrate import JournalMigration

FailureCause = Literal["diverged", "error", "worker_died"]


class Key(NamedTuple):
    """Names one training: a trial of the search, or a finalist's retraining."""

    trial: int
    repeat: int = 0
    """0 in the search, and from 1 for the retrainings of that trial's configuration."""

    def __str__(self) -> str:
        return f"trial {self.trial}" + (f" retraining {self.repeat}" if self.repeat else "")

    @property
    def file_name(self) -> str:
        return f"trial-{self.trial:04}" + (f"-retraining-{self.repeat}" if self.repeat else "")


class ModelProfile(BaseModel, frozen=True):
    """What a configuration's model costs to keep and to use. None is not known."""

    parameter_count: int | None = None
    latency_ms: float | None = None
    timed_on: str = ""
    """The model of the CPU."""


def by_parameter(choices: dict[str, Value]) -> dict[str, Value]:
    """What the sampler chose, whichever branch of a `by` it came from."""
    return {parameter_of(label): value for label, value in choices.items()}


class _Event(BaseModel):
    """Something that happened to one training."""

    event: str
    time: float = Field(default_factory=time.time)
    trial: int
    repeat: int = 0
    reused_from: str = ""
    """The name of the earlier run in which this happened, if it did."""

    @property
    def key(self) -> Key:
        return Key(self.trial, self.repeat)


class TrialStarted(_Event):
    """A training has begun. A second such event starts it over, since its weights were lost.

    `choices` are what the sampler drew, and `parameters` the values that they lead to.
    """

    event: Literal["trial_started"] = "trial_started"
    parameters: dict[str, Value]
    choices: dict[str, Value]
    seed: int
    footprint: ModelProfile | None = None

    @property
    def drawn(self) -> dict[str, Value]:
        return by_parameter(self.choices)

    @property
    def settled(self) -> dict[str, Value]:
        """Its parameters, and those that have no effect of their own but decide others."""
        return self.drawn | self.parameters


class TrialTimed(_Event):
    """Under a time budget, a training's first steps have shown how long it will take."""

    event: Literal["trial_timed"] = "trial_timed"
    training_seconds: float
    """For the steps of one epoch."""
    validation_seconds: float
    seconds: float
    """Spent on finding that out, beside the steps themselves."""


class GuideMeasured(_Event):
    """Within its first epoch, a pretrained model's loss was measured on a few validation photos.

    That is no score. It compares only with other guides on the same store, at the same `epoch`.
    """

    event: Literal["guide_measured"] = "guide_measured"
    epoch: Epochs
    loss: float
    train_loss: float
    training_seconds: float
    """For all of its steps so far."""
    seconds: float
    """Since its last report."""
    threads: int
    at_deadline: bool = Field(default=False, exclude_if=not_)


class EpochEnded(_Event):
    """A training was validated after an epoch or a part of one, on the worker that this names."""

    event: Literal["epoch_ended"] = "epoch_ended"
    result: Epoch
    last: bool
    """Whether training is over, by `max_epochs` or by early stopping."""
    seconds: float
    node: str
    device: str
    worker: int
    """The process id."""
    threads: int
    footprint: ModelProfile | None = None
    """Only where it says more than the trial's start did."""
    captions: str = ""
    """What a custom metric scored, from `pack_captions`, so that it can be asked again."""
    probe: ProbeAnswer | None = None
    """With a custom architecture's first epoch: how its network answered before any training."""
    at_deadline: bool = Field(default=False, exclude_if=not_)
    """Whether its worker has no time for another validation, though training is not over."""


class TrialPaused(_Event):
    """It has left its worker, and waits for a promotion that may never come."""

    event: Literal["trial_paused"] = "trial_paused"


class TrialPromoted(_Event):
    """A trial may train on past its rung. With no pause before it, it has kept its worker."""

    event: Literal["trial_promoted"] = "trial_promoted"
    until_epoch: Epochs


class TrialEnded(_Event):
    """A training is over, and will not be taken up again."""

    event: Literal["trial_ended"] = "trial_ended"
    state: Literal["complete", "pruned", "failed"]
    """A `pruned` trial is stopped for good. ASHA pauses trials instead, so none is written."""
    seconds: float = 0
    """Spent after the last epoch."""
    decodings: list[DecodingScore] = []
    """A complete trial's decoding options, best first."""
    cause: FailureCause | None = None
    """Why it failed, for code to act on. `reason` says the same for people."""
    reason: str = ""
    captions: str = ""
    """What a custom metric scored under the first of `decodings`, from `pack_captions`."""


def pack_captions(captions: Sequence[Sentence]) -> str:
    """Lists of tokens as JSON, compressed by zlib and in base64."""
    return base64.b64encode(zlib.compress(json.dumps(captions).encode())).decode()


def unpack_captions(packed: str) -> list[Sentence]:
    captions: list[Sentence] = json.loads(zlib.decompress(base64.b64decode(packed)))
    return captions


Report = TrialTimed | GuideMeasured | EpochEnded | TrialEnded
"""The events that come from a worker."""
Event = TrialStarted | Report | TrialPaused | TrialPromoted
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
_JSON: TypeAdapter[Any] = TypeAdapter(Any)
_CHECKED = re.compile(rb'(.*),"check":"[0-9a-f]{8}"}')


def read_journal(path: Path) -> list[Event]:
    return JournalReader(path).news()


class JournalReader:
    """Follows a journal. A last line that a crash or a live writer left open is passed over."""

    def __init__(self, path: Path) -> None:
        self._path, self._migrate = path, JournalMigration()
        self._bytes_read = self._lines_read = 0
        self._epochs: dict[Key, float | None] = {}  # None before a training's first validation

    def news(self) -> list[Event]:
        """The events since the last call."""
        content = whole_lines(self._path)[self._bytes_read :]
        self._bytes_read += len(content)
        return [self._parse(line) for line in content.splitlines()]

    def _parse(self, line: bytes) -> Event:
        """Read a line, and check its checksum, if it has one, and its place among the events."""
        self._lines_read += 1
        if (checked := _CHECKED.fullmatch(line)) and _with_check(checked[1] + b"}") != line:
            raise self._damaged("its checksum is wrong")
        try:
            event = _EVENT.validate_python(self._migrate(_JSON.validate_json(line)))
        except ValidationError as error:
            raise self._damaged(first_problem(error)) from error
        if isinstance(event, TrialStarted):
            if not event.repeat and event.trial > 1 and Key(event.trial - 1) not in self._epochs:
                raise self._damaged(f"trial {event.trial - 1} never started")
            self._epochs[event.key] = None
        elif event.key not in self._epochs:
            raise self._damaged(f"{event.key} never started")
        elif isinstance(event, EpochEnded):
            if event.result.epoch > as_epochs((self._epochs[event.key] or 0) + 1):
                raise self._damaged(f"{event.key} lacks an earlier epoch")
            self._epochs[event.key] = event.result.epoch
        elif isinstance(event, TrialEnded) and event.decodings and self._epochs[event.key] is None:
            raise self._damaged(f"{event.key} completes with no epoch")
        return event

    def _damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self._path}, line {self._lines_read} is damaged ({cause}). "
            "Restore the file, or delete that line and all after it to continue from there."
        )


class JournalWriter:
    """Appends events durably. Only the holder of the run's lock may make one."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, drop_torn_line(path)

    def append(self, *events: Event) -> None:
        with self._path.open("ab") as file:
            # A lock can fail: some hold on one node only, and a suspended process loses its lease.
            if file.tell() != self._size:
                raise MachineError(
                    f"Another process has written to {self._path}, so this one stops. "
                    "Once that has ended, the same command continues the run."
                )
            lines = (_with_check(_EVENT.dump_json(event)) + b"\n" for event in events)
            self._size += file.write(b"".join(lines))
            file.flush()
            os.fsync(file.fileno())


def _with_check(line: bytes) -> bytes:
    """A JSON object with its CRC-32 added as the last key."""
    return b'%s,"check":"%08x"}' % (line[:-1], zlib.crc32(line))


def whole_lines(path: Path) -> bytes:
    """The file's content, up to its last line break."""
    content = path.read_bytes() if path.is_file() else b""
    return content[: content.rfind(b"\n") + 1]


def drop_torn_line(path: Path) -> int:
    """Cut off a last line that a crash left unfinished. Returns the size that is left."""
    with path.open("ab") as file:
        return file.truncate(len(whole_lines(path)))

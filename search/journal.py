"""The journal: a run's events as JSON lines, appended by one writer. All else derives from it."""

import os
import time
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from data.errors import InputError, first_problem
from models.evaluation import DecodingScore
from models.training import Epoch
from search.space.values import Value


class _Event(BaseModel):
    event: str
    time: float = Field(default_factory=time.time)
    trial: int


class TrialStarted(_Event):
    event: Literal["trial_started"] = "trial_started"
    parameters: dict[str, Value]
    choices: dict[str, Value]
    seed: int


class EpochEnded(_Event):
    event: Literal["epoch_ended"] = "epoch_ended"
    result: Epoch
    last: bool
    """Whether training is over, by `max_epochs` or by early stopping."""
    seconds: float
    node: str
    worker: int
    """The process id."""
    threads: int


class TrialEnded(_Event):
    event: Literal["trial_ended"] = "trial_ended"
    state: Literal["complete", "pruned", "failed"]
    seconds: float = 0
    """Spent after the last epoch."""
    decodings: list[DecodingScore] = []
    """A complete trial's decoding options, best first."""
    reason: str = ""


Event = TrialStarted | EpochEnded | TrialEnded
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


def read_journal(path: Path) -> list[Event]:
    """The events so far. A last line that a crash or a live writer left open is passed over."""
    events: list[Event] = []
    started: set[int] = set()
    for number, line in enumerate(_whole_lines(path).splitlines(), start=1):
        try:
            event = _EVENT.validate_json(line)
        except ValidationError as error:
            raise _damaged(path, number, first_problem(error)) from error
        if isinstance(event, TrialStarted):
            started.add(event.trial)
        elif event.trial not in started:
            raise _damaged(path, number, f"trial {event.trial} never started")
        events.append(event)
    return events


class JournalWriter:
    """Appends events durably. Only the holder of the run's lock may make one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("ab") as file:
            file.truncate(len(_whole_lines(path)))

    def append(self, event: Event) -> None:
        with self._path.open("ab") as file:
            file.write(_EVENT.dump_json(event) + b"\n")
            file.flush()
            os.fsync(file.fileno())


def _whole_lines(path: Path) -> bytes:
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1]


def _damaged(path: Path, number: int, cause: str) -> InputError:
    return InputError(
        f"{path}, line {number} is damaged ({cause}). "
        "Restore the file, or delete that line and all after it to continue from there."
    )

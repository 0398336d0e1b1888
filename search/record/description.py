"""run.json: which search a run is, and what must stay the same when it continues."""

import hashlib
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    StrictFloat,
    StrictInt,
    field_validator,
)

from data.errors import InputError
from data.io.cache import cache_path
from data.store.reader import Store, is_store
from data.store.stores import UNLABELLED, Stores, label_in
from models.metrics.registry import OBJECTIVES, Metric, ObjectiveName
from models.plugins import edited_files
from models.settings import Decoding, Value
from search.record.distributions import Bounds, Distribution, from_plain

# These may change when a run continues, since they alter no trial that is already recorded.
_MAY_CHANGE = ("data", "trials", "startup_trials", "portfolio", "finalists", "asha.disk_gb")


class _Strict(BaseModel):
    """Refuses unknown keys, so that a misspelt one does not pass for one that was left out."""

    model_config = ConfigDict(extra="forbid")


class _Finalists(BaseModel):
    top: int | Literal["all"]
    seeds: int


class _SpaceAsRead(BaseModel):
    """The parts of a stored space that its readers rely on, checked without any custom module."""

    objective: ObjectiveName
    sampler: str
    asha: Literal["none"] | dict[str, Value]
    finalists: Literal["none", "auto"] | _Finalists
    limits: dict[Literal["parameter_count", "latency_ms"], StrictInt | StrictFloat] = {}
    parameters: dict[str, Annotated[Any, PlainValidator(from_plain)]]
    decoding: dict[str, float | Annotated[list[float], Field(min_length=1)]]


class DataRecord(_Strict):
    """Which data a run uses: one store, or several taken together."""

    name: str
    path: str
    """What `--data` takes on the user's machine: a path, or the name of a cached set."""
    hash: str
    demo: bool
    encoder: str | None
    images: dict[str, int]
    tokenizer: int = 1
    """The version of the tokenizer that split its captions."""
    doubts: list[str] = []
    """Warnings that say why scores on it may mean little."""
    metric_check: str | None = None
    """A hash of the scores that a custom metric gave to made-up captions of it."""
    metric_score: float | None = None
    """Their mean. Unlike the hash, it can be compared up to rounding."""
    stores: dict[str, "DataRecord"] = {}
    """Each store by label, if `features` chooses among them. Then `path` is the first one's."""

    @classmethod
    def of(cls, stores: Stores) -> "DataRecord":
        each = {label: cls._of_one(store) for label, store in stores.items()}
        first, *others = each.values()
        whole = {"stores": {} if UNLABELLED in each else each}
        if not others:
            return first.model_copy(update=whole)
        hashes = " ".join(sorted(record.hash for record in each.values()))
        together = {
            "name": "+".join(dict.fromkeys(record.name for record in each.values())),
            "hash": hashlib.sha256(hashes.encode()).hexdigest(),
            "demo": any(record.demo for record in each.values()),
            "encoder": "; ".join(f"{n}: {r.encoder or 'not recorded'}" for n, r in each.items()),
        }
        return first.model_copy(update=whole | together)

    @property
    def by_label(self) -> dict[str, "DataRecord"]:
        return self.stores or {UNLABELLED: self}

    def found_from(self, run: Path) -> "DataRecord":
        """The record with each store's path as it is after a move or a copy of the project.

        The old path's endings are tried in each folder around the run, the nearest first, and a
        store is known by its hash.
        """
        stores = {label: store.found_from(run) for label, store in self.stores.items()}
        path = next(iter(stores.values())).path if stores else self._place_near(run.resolve())
        return self.model_copy(update={"path": path, "stores": stores})

    def _place_near(self, run: Path) -> str:
        parts = Path(self.path).parts[1:] if Path(self.path).is_absolute() else ()
        for folder in run.parents:
            for place in (folder.joinpath(*parts[start:]) for start in range(len(parts))):
                with suppress(InputError, OSError):
                    if is_store(place) and Store(place).content_hash == self.hash:
                        return str(place)
        return self.path

    def used_by(self, parameters: Mapping[str, Value]) -> "DataRecord":
        return self.by_label[label_in(parameters)]

    def changes_in(self, now: "DataRecord") -> Iterator[str]:
        """How `now` differs. An added or removed label shows only as a change of `features`."""
        for label, store in now.by_label.items():
            if (before := self.by_label.get(label)) and before.hash != store.hash:
                yield f"the store {store.path} differs from the run's data, {before.name}"
        if bool(self.stores) != bool(now.stores):
            yield f"`data` had {'labels' if self.stores else 'one store, with no label'}"

    @classmethod
    def _of_one(cls, store: Store) -> "DataRecord":
        about = store.manifest
        cached = store.path == cache_path(about.name).resolve()
        return cls(
            name=about.name,
            path=about.name if cached else str(store.path),
            hash=store.content_hash,
            demo=about.demo,
            encoder=about.encoder.name,
            tokenizer=about.tokenizer,
            images={split: counts.images for split, counts in about.counts.items()},
        )


class Start(_Strict):
    """One command that took a run up again."""

    time: float
    journal_events: int
    """How many events the journal had by then. Those after them ran under `versions`."""
    versions: dict[str, str]
    checked_metric: bool = False
    """Whether a metric that scored otherwise than before would have been refused."""


class RunDescription(_Strict):
    """The content of run.json."""

    format_version: int
    space: dict[str, Any]
    """Resolved, with every default filled in."""
    defaults: dict[str, Any] = {}
    """The defaults that the run began with, and keeps."""
    bounds: dict[str, list[Bounds]] = {}
    """What custom architectures allow, for a report that may not import them."""
    seed: int
    data: DataRecord
    code: dict[str, str] = {}
    """The SHA-256 of each file of the custom architectures and metric, as the run began."""
    versions: dict[str, str]
    """The libraries of the first start."""
    later_starts: list[Start] = []
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    """What other runs know it by, wherever it is moved or copied."""
    keeps_preset_weights: bool = True
    """Whether `init` leaves alone the weights that a custom `__init__` has set."""

    @field_validator("space")
    @classmethod
    def _check_space(cls, space: dict[str, Any]) -> dict[str, Any]:
        _SpaceAsRead.model_validate(space)
        return space

    @field_validator("defaults")
    @classmethod
    def _check_defaults(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        for section in ("asha", "finalists", "parameters", "decoding", "fitted"):
            if not isinstance(defaults.get(section, {}), dict):
                raise ValueError(f"{section} is not a mapping")
        return defaults

    @property
    def objective(self) -> Metric:
        return OBJECTIVES[self.space["objective"]]

    @property
    def parameter_names(self) -> list[str]:
        return list(self.space["parameters"])

    @property
    def distributions(self) -> dict[str, Distribution]:
        return {name: from_plain(entry) for name, entry in self.space["parameters"].items()}

    @property
    def limits(self) -> dict[str, float]:
        return dict(self.space.get("limits", {}))

    @property
    def max_length(self) -> int:
        """Each epoch is scored with captions of up to this length."""
        lengths = self.space["decoding"].get("max_length", Decoding().max_length)
        return int(max(lengths) if isinstance(lengths, list) else lengths)

    def decoding_for_a_config(self, how: Decoding, chosen: Mapping[str, Value]) -> dict[str, Any]:
        """The `decoding` section of a config that trains `chosen` again and decodes it `how`.

        It also lists the run's longest `max_length`, where the weights depend on that.
        """
        length_matters = chosen.get("keep") == "objective" or chosen.get("self_critical_epochs")
        if length_matters and how.max_length < self.max_length:
            return how.model_dump() | {"max_length": [how.max_length, self.max_length]}
        return how.model_dump()

    @property
    def latest_versions(self) -> dict[str, str]:
        return self.later_starts[-1].versions if self.later_starts else self.versions

    def found_from(self, run: Path) -> "RunDescription":
        """The description with its stores' paths as they are now, for the run in that folder."""
        return self.model_copy(update={"data": self.data.found_from(run)})

    def continued_as(self, now: "RunDescription", journal_events: int) -> "RunDescription":
        """`now`, with this run's identity, its fingerprints and the record of its starts."""
        start = Start(
            time=time.time(),
            journal_events=journal_events,
            versions=now.versions,
            checked_metric=True,
        )
        metric = self.data.model_dump(include={"metric_check", "metric_score"}, exclude_none=True)
        kept = self.model_dump(include={"id", "keeps_preset_weights", "versions"}) | {
            "code": now.code | self.code,
            "data": now.data.model_copy(update=metric),
            "later_starts": [*self.later_starts, start],
        }
        return now.model_copy(update=kept)

    def changes_in(self, now: "RunDescription") -> list[str]:
        """What makes `now` another search than this one."""
        before, after = self._fixed_settings, now._fixed_settings
        # A key that the run predates counts as having had its default.
        before = flattened(now.defaults) | before
        earlier = [f"parameters.{name}" for name in self.parameter_names]
        earlier += [f"limits.{name}" for name in self.limits]
        changes = [
            f"{key} was {before.get(key, 'not set')}, and is now {after.get(key, 'gone')}"
            for key in dict.fromkeys([*after, *earlier])
            if before.get(key) != after.get(key) and key != "limits"
        ]
        changes += self.data.changes_in(now.data)
        return changes + [f"{file} was edited" for file in edited_files(self.code, now.code)]

    @property
    def _fixed_settings(self) -> dict[str, Any]:
        finalists = self.space["finalists"]
        whole_grid = isinstance(finalists, dict) and finalists["top"] == "all"
        whole = {"`finalists.top: all`": "on" if whole_grid else "off"}
        fixed = {
            key: value
            for key, value in flattened(self.space).items()
            if key not in _MAY_CHANGE and key.partition(".")[0] not in _MAY_CHANGE
        }
        return whole | fixed | {"--seed": self.seed}


def flattened(space: dict[str, Any]) -> dict[str, Any]:
    """A resolved space by the keys that `--set` takes. A section that is there is "on"."""
    flat: dict[str, Any] = {}
    for key, value in space.items():
        if isinstance(value, dict):
            flat |= {key: "on"} | {f"{key}.{name}": entry for name, entry in value.items()}
        else:
            flat[key] = value
    return flat

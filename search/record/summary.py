"""What a finished run records: summary.json, scores.json and gallery.json."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel

from data.io.aliases import with_aliases
from data.io.files import read_versioned, write_json
from models.history import DecodingScore
from models.metrics.registry import OBJECTIVES, Metric, ObjectiveName
from models.settings import Decoding, Value
from search.record.intervals import Difference, Figure, Sample
from search.record.migrate import RUN_VERSION, migrate_gallery
from search.record.privacy import without_folders
from search.record.state import TrialState

Group = Literal["best", "typical", "worst"]
_SharedValue = Annotated[Value, AfterValidator(with_aliases)]


class _File(BaseModel):
    """A JSON file in a run's folder."""

    name: ClassVar[str]
    migrate: ClassVar[Callable[[dict[str, Any]], dict[str, Any]]] = dict
    format_version: int = RUN_VERSION

    @classmethod
    def read(cls, run: Path) -> Self:
        remedy = "Give the run's command again, to have it written anew."
        return read_versioned(run / cls.name, cls, remedy, RUN_VERSION, cls.migrate)

    def write(self, run: Path) -> None:
        write_json(run / self.name, self.model_dump())


class SeedResult(BaseModel):
    """One training's scores."""

    seed: int
    threads: int
    epochs: int
    kept_epoch: int
    val: dict[str, float]
    test: dict[str, float]


class Result(BaseModel):
    """One configuration, over its seeds."""

    trial: int
    score: float
    """The mean of the objective on validation."""
    parameters: dict[str, _SharedValue]
    decoding: Decoding
    decodings: list[DecodingScore]
    parameter_count: int
    vocabulary_size: int
    val: dict[str, Figure]
    test: dict[str, Figure]
    """Empty for a finalist that lost, unless the whole grid was trained."""
    seeds: list[SeedResult]


class Finalist(Result):
    """A retrained configuration, and how it compares with the winner."""

    search_score: float | None
    against_winner: Difference | None
    """This one's validation objective minus the winner's."""
    verdict: Literal["winner", "worse", "cannot be told apart", "not comparable"]


class Best(Result):
    """The winner. The seed, threads and epoch are those of the model in `model/`."""

    state: TrialState
    confirmed: bool
    seed: int
    threads: int
    kept_epoch: int


class Contrast(BaseModel):
    """The scores with `value` minus those with `against`, all else being equal."""

    parameter: str
    value: _SharedValue
    against: _SharedValue
    held: dict[str, _SharedValue]
    """The other choices of a single pair. It is empty for the mean over all pairs."""
    pairs: int
    val: dict[str, Difference]
    test: dict[str, Difference]
    """Like `val`, it lacks any metric by which the two sides cannot be compared."""


class BestOnStore(BaseModel):
    """The best finalist on one of several stores, or else the best trial of the search."""

    features: str
    trial: int
    state: TrialState
    fresh_seeds: int
    """0 for a trial of the search."""
    val: Figure
    """The objective."""
    against_winner: Difference | None


class Summary(_File):
    """A run's answer: its winner, its finalists and how sure the choice is."""

    name = "summary.json"
    data: str
    demo: bool
    objective: ObjectiveName
    cut_short: bool
    journal_events: int
    """How far the journal had got. A longer one means that the run has gone on since."""
    trials: dict[TrialState, int]
    core_seconds: float
    certainty: str
    best: Best
    finalists: list[Finalist]
    contrasts: list[Contrast] = []
    encoders: list[BestOnStore] = []
    kept_out: int = 0

    @property
    def metric(self) -> Metric:
        return OBJECTIVES[self.objective]

    @classmethod
    def read_if_current(cls, run: Path, journal_events: int) -> Self | None:
        """The run's summary, unless it has none or has gone on since it was written."""
        summary = cls.read(run) if (run / cls.name).exists() else None
        return summary if summary and summary.journal_events == journal_events else None


class Fingerprint(BaseModel):
    """Hashes of a split, which tell whether two runs were scored on the same data."""

    images: str
    references: str


class WinnerScores(_File):
    """The winner's scores image by image, so that runs can be compared in pairs."""

    name = "scores.json"
    fingerprints: dict[str, Fingerprint]
    val: dict[str, Sample]
    test: dict[str, Sample]
    tokenizers: list[int] = []
    """The versions of the tokenizer that cut the store's captions as its own version did."""


class Looks(BaseModel):
    """An attention map over the photo for each word of its caption."""

    words: list[str]
    shares: list[list[list[float]]]
    """[words, rows, columns]"""
    photo_size: tuple[int, int]
    seen: tuple[float, float] | None
    """The shares of the photo's width and height that the map covers, about its centre."""


class Exhibit(BaseModel):
    """One photo of the gallery, with the model's captions and its references."""

    group: Group
    image: Annotated[str, AfterValidator(without_folders)]
    score: float
    caption: str
    by_temperature: dict[str, str]
    references: list[str]
    jpeg: str | None
    """In Base64."""
    looks: Looks | None = None


class Gallery(_File):
    """The test photos that the report shows, with all that it needs of the store for them."""

    name = "gallery.json"
    migrate = migrate_gallery
    metric: str
    exhibits: list[Exhibit]

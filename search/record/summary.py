"""What a finished run records: summary.json, scores.json and gallery.json."""

from collections.abc import Callable
from operator import not_
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, Field

from data.io.aliases import with_aliases
from data.io.files import read_versioned, write_json
from models.history import DecodingScore
from models.metrics.registry import OBJECTIVES, Metric, ObjectiveName
from models.settings import Decoding, Epochs, Value
from search.record.intervals import Difference, Figure, Sample
from search.record.migrate import RUN_VERSION, migrate_gallery
from search.record.privacy import without_folders
from search.record.state import TrialState, max_epochs_of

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
    epochs: Epochs
    kept_epoch: Epochs
    val: dict[str, float]
    test: dict[str, float]


class Result(BaseModel):
    """One configuration, over its seeds."""

    trial: int
    """0 for an earlier run's model, which is no trial of this one."""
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


class Origin(BaseModel):
    """The earlier run that trained a model which `--reuse` brought in."""

    run: str
    """Its folder's name."""
    trial: int
    store_hash: str
    config: dict[str, Any]
    """What that run's best_config.yaml has."""


class Best(Result):
    """The winner. The seed, threads and epoch are those of the model in `model/`.

    Its `parameters` have the lengths that were really trained.
    """

    state: TrialState
    confirmed: bool
    seed: int
    threads: int
    kept_epoch: Epochs
    planned_epochs: Epochs | None = None
    """The epochs that the space gave it, if it had fewer: it was shortened, or else `cut_off`."""
    cut_off: bool = False
    """Whether it stopped part of the way through its schedule."""
    reused_from: Origin | None = None

    @property
    def name(self) -> str:
        """What a sentence calls it."""
        return f"the model of {self.reused_from.run}" if self.reused_from else f"trial {self.trial}"

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    @property
    def on_its_length(self) -> str:
        """A sentence on a winner that has `planned_epochs`."""
        trained, planned = f"{max_epochs_of(self.parameters):g}", f"{self.planned_epochs:g}"
        if self.cut_off:
            return f"Its training was cut off at epoch {trained} of {planned}."
        return f"To fit the time budget, its epochs were shortened from {planned} to {trained}."


class Baseline(BaseModel):
    """What needs no search: the nearest photos' captions, an untrained model or an earlier one."""

    name: Literal["nearest", "zero_shot", "reused"]
    val: dict[str, Figure]
    test: dict[str, Figure]
    against_winner: Difference | None
    """Its validation `metric` minus the winner's, on the photos that both have.

    An earlier model is set against the one in `model/`, or if it is that, against the best seed of
    the search's own winner.
    """
    metric: str
    """The objective, or CIDEr in place of the loss."""
    images: dict[str, int]
    """How many it was scored on. An earlier model's figures leave out those that it had seen."""
    run: str | None = None
    delivered: bool = False
    prompt: str | None = Field(default=None, exclude_if=not_)
    """What the untrained model was asked."""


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
    baselines: list[Baseline] = []
    outdone: Best | None = None
    """The search's own winner, where `best` is an earlier run's model."""
    search_counts_as_seed: bool = False
    """Whether a trial's seeds include the search's own, and may be fewer than another's."""
    shortfalls: list[str] = []
    """Sentences on why the winner is of little use, and what would mend that."""

    @property
    def best_of_search(self) -> Best | None:
        """The winner of this run's own search, which `finalists` and `encoders` are set against."""
        return self.outdone if self.best.reused_from else self.best

    @property
    def best_of_search_is(self) -> str:
        """The word for it in texts."""
        return "leader" if self.best.reused_from else "winner"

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
    left_out: dict[str, list[int]] = {}
    """For an earlier run's model, the places in each split of the photos that the samples lack."""
    captions: dict[str, list[list[str]]] = {}
    """By split, each seed's captions, if there are several seeds. They let it be scored anew."""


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

"""Reading what `compare` is given: runs, folders of `captune train`, and results files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from data.captions.results import Results, read_named_results
from data.errors import InputError, first_problem
from data.io.ownership import json_with
from data.store.encoder import Encoder
from data.store.reader import Split, Store
from data.store.tokenizer import versions_alike
from models.metrics.comparable import ScoredUnder
from models.metrics.registry import CIDER
from models.settings import Decoding, Value
from search.record.description import DataRecord
from search.record.folder import RunFolder
from search.record.outputs import METRICS
from search.record.pinned_stores import store_of
from search.record.privacy import redacted, without_folders
from search.record.scores import names_digest, tokenizers_of
from search.record.summary import Gallery, Summary, WinnerScores
from search.report.run_view import RunView, encoder_of

HELD_OUT: tuple[Split, ...] = ("test", "val")
_REMEDY = "Restore it, or give the command that made its folder again."

_Content = TypeVar("_Content")


class Caption(BaseModel):
    """An entry of val_captions.json or test_captions.json."""

    image_id: str
    caption: str
    scores: dict[str, float]


@dataclass(eq=False)
class ResultsFile:
    """Captions from any system. Nothing is known of what that was trained on."""

    kind: ClassVar[str] = "results"
    name: str
    path: Path
    results: Results


@dataclass(eq=False)
class ComparedModel:
    """The model of a training, or the winner of a run.

    Attributes:
        data: Its store. Like `scores`, it is None for a training from before those were recorded.
        captions: By held-out split, those of the one seed that is in `model/`.
    """

    kind: ClassVar[str] = "training"
    name: str
    path: Path
    parameters: dict[str, Value]
    decoding: Decoding
    encoder: str
    parameter_count: int
    vocabulary_size: int
    demo: bool
    data: DataRecord | None
    scores: WinnerScores | None
    captions: dict[Split, list[Caption]]

    @cached_property
    def store(self) -> Store | None:
        """Its store, if that is to be found on this machine."""
        return store_of(self.data, self.path) if self.data else None

    @cached_property
    def every_parameter(self) -> dict[str, Value]:
        """With the defaults that it was trained under, which a run's summary leaves out."""
        recorded = json_with(self.path / "model" / "model.json", ("parameters",)) or {}
        return dict(recorded.get("parameters", {})) | self.parameters

    @property
    def doubts(self) -> list[str]:
        """The warnings that say why scores on its data may mean little."""
        return self.data.doubts if self.data else []

    @property
    def tokenizers(self) -> list[int]:
        """The versions of the tokenizer that give the words behind its recorded scores."""
        return self.scores.tokenizers if self.scores else []

    @property
    def scored_under(self) -> ScoredUnder:
        """What its scores depend on, besides the references and their words."""
        training = self.scores and self.scores.fingerprints["train"].references
        return ScoredUnder((training, self.vocabulary_size), function=self._metric_check)

    @property
    def _metric_check(self) -> str | None:
        return self.data.metric_check if self.data else None

    def captions_by_seed(self, split: Split) -> list[list[str]]:
        """Each seed's captions. An older run has kept only those of one."""
        recorded = self.scores.captions.get(split) if self.scores else None
        return recorded or [[entry.caption for entry in self.captions[split]]]


@dataclass(eq=False)
class ComparedRun(ComparedModel):
    """A finished run."""

    kind: ClassVar[str] = "run"
    view: RunView
    summary: Summary

    @property
    def trainings(self) -> int:
        """The configurations tried: the trials, or else those of the whole grid."""
        return sum(self.summary.trials.values()) or len(self.summary.finalists)

    @property
    def doubts(self) -> list[str]:
        return self.view.doubts

    @property
    def tokenizers(self) -> list[int]:
        """As recorded, or else as the store shows, or failing that the gallery's references."""
        if recorded := super().tokenizers:
            return recorded
        if self.store:
            return tokenizers_of(self.store)
        texts = [text for e in Gallery.read(self.path).exhibits for text in e.references]
        return versions_alike(texts, self.view.about.data.tokenizer)

    @property
    def _metric_check(self) -> str | None:
        return self.view.about.data.metric_check


Compared = ResultsFile | ComparedModel


def read_inputs(paths: Sequence[Path], encoding: str | None) -> list[Compared]:
    """What each path holds. `encoding` is that of any results file which is not Unicode."""
    if len(paths) < 2:
        raise InputError("Give two or more runs, trainings or results files to compare.")
    return [_read(path, name, encoding) for path, name in zip(paths, _names(paths), strict=True)]


def _read(path: Path, name: str, encoding: str | None) -> Compared:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return ResultsFile(name, path, read_named_results(path, encoding))
    if RunFolder(path).is_run:
        return _read_run(path, name)
    if json_with(path / METRICS, ("parameter_count", "kept_epoch")):
        return _read_training(path, name)
    if (path / "model.json").exists():
        raise InputError(
            f"{path} is a model, which holds no captions. Give the run or the training that it is "
            f"in, or the file of `captune caption {path} --data STORE > results.json`."
        )
    raise InputError(f"{path} is not a run, a folder of `captune train` or a results file.")


def _read_run(path: Path, name: str) -> ComparedRun:
    if (summary := (view := RunView.of(RunFolder(path))).summary) is None:
        raise InputError(f"{path} has not finished. Give its command again, to let it end.")
    best, scores = summary.best, WinnerScores.read(path)
    data = view.about.data.used_by(best.parameters)
    return ComparedRun(
        name=name,
        path=view.path,
        parameters=best.parameters,
        decoding=best.decoding,
        encoder=encoder_of(data),
        parameter_count=best.parameter_count,
        vocabulary_size=best.vocabulary_size,
        demo=summary.demo,
        data=data,
        scores=scores,
        captions=_read_captions(path, scores),
        view=view,
        summary=summary,
    )


class _Metrics(BaseModel):
    """What is needed of a training's metrics.json."""

    parameter_count: int
    vocabulary_size: int
    demo: bool
    decoding: Decoding
    store: DataRecord | None = None


class _Model(BaseModel):
    """What is needed of a model.json, whose own reader would load torch."""

    parameters: dict[str, Value]
    encoder: Encoder


def _read_training(path: Path, name: str) -> ComparedModel:
    metrics = _read_as(_Metrics, path / METRICS)
    model = _read_as(_Model, path / "model" / "model.json")
    scores = WinnerScores.read(path) if metrics.store else None
    return ComparedModel(
        name=name,
        path=path.resolve(),
        parameters=model.parameters,
        decoding=metrics.decoding,
        encoder=without_folders(model.encoder.name or "not recorded"),
        parameter_count=metrics.parameter_count,
        vocabulary_size=metrics.vocabulary_size,
        demo=metrics.demo,
        data=metrics.store,
        scores=scores,
        captions=_read_captions(path, scores),
    )


def _read_captions(folder: Path, scores: WinnerScores | None) -> dict[Split, list[Caption]]:
    """A model's captions, which must be in the order of its recorded `scores`."""
    captions = {}
    for split in HELD_OUT:
        captions[split] = _read_as(list[Caption], file := folder / f"{split}_captions.json")
        names = [entry.image_id for entry in captions[split]]
        if scores and scores.left_out.get(split):
            fits = len(names) == len(getattr(scores, split)[CIDER.name].by_image)
        else:
            fits = not scores or names_digest(names) == scores.fingerprints[split].images
        if not fits:
            raise InputError(f"{file} does not have the photos that were scored. {_REMEDY}")
    return captions


def _read_as(kind: type[_Content], file: Path) -> _Content:
    if not file.is_file():
        raise InputError(f"{file} is missing. {_REMEDY}")
    try:
        return TypeAdapter(kind).validate_json(file.read_bytes())
    except ValidationError as error:
        raise InputError(f"{file} is damaged ({first_problem(error)}). {_REMEDY}") from error


def _names(paths: Sequence[Path]) -> list[str]:
    """The paths' last parts. If some are alike, the paths, or numbers if those are private."""
    names = [(path.resolve() if path.is_dir() else path).name for path in paths]
    if len(set(names)) == len(names):
        return names
    typed = list(map(str, paths))
    if len(set(typed)) == len(typed) and all(t == without_folders(t) == redacted(t) for t in typed):
        return typed
    return [f"{name} ({number})" for number, name in enumerate(names, start=1)]

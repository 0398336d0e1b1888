"""Reading finished runs for `compare`, and refusing those whose scores do not compare."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from data.errors import InputError, counted
from data.store.reader import SPLITS, Split, Store
from data.store.tokenizer import versions_alike
from data.store.twins import leaked_rows
from models.metrics.comparable import ScoredUnder, why_not_comparable
from models.metrics.registry import CIDER
from search.record.description import DataRecord
from search.record.folder import RunFolder
from search.record.intervals import Sample, figures_of
from search.record.pinned_stores import store_of
from search.record.privacy import without_folders
from search.record.summary import Gallery, Summary, WinnerScores
from search.report.run_view import RunView

HELD_OUT: tuple[Split, ...] = ("test", "val")
# These words are in a run's warning of a store that holds one photo in two splits.
_LEAK = "another split"


@dataclass(frozen=True)
class ComparedRun:
    """A finished run, under the name that it has in the comparison."""

    name: str
    view: RunView
    summary: Summary
    scores: WinnerScores

    @property
    def data(self) -> DataRecord:
        """The winner's store."""
        return self.view.about.data.used_by(self.summary.best.parameters)

    @property
    def trainings(self) -> int:
        """The configurations tried: the trials, or else those of the whole grid."""
        return sum(self.summary.trials.values()) or len(self.summary.finalists)

    @cached_property
    def scored_under(self) -> ScoredUnder:
        """What the winner's scores depend on."""
        words = self.scores.fingerprints["train"].references, self.summary.best.vocabulary_size
        return ScoredUnder(words, self._tokenizers(), self.view.about.data.metric_check)

    def _tokenizers(self) -> list[int]:
        """As recorded, or else as the store shows, or failing that the gallery's references."""
        if self.scores.tokenizers:
            return self.scores.tokenizers
        if store := store_of(self.data, self.view.path):
            return tokenizers_of(store)
        exhibits = Gallery.read(self.view.path).exhibits
        return versions_alike(
            [text for e in exhibits for text in e.references], self.data.tokenizer
        )


def tokenizers_of(store: Store) -> list[int]:
    """The versions of the tokenizer that cut the store's captions as its own version did."""
    captions = [text for split in SPLITS for texts in store.captions(split) for text in texts]
    return versions_alike(captions, store.manifest.tokenizer)


def read_runs(paths: list[Path]) -> list[ComparedRun]:
    """The runs, which must have been scored on the same images and the same words."""
    if len({path.resolve() for path in paths}) != len(paths) or len(paths) < 2:
        raise InputError("Give two or more different runs to compare.")
    views = [RunView.of(RunFolder(path)) for path in paths]
    runs = []
    for path, name, view in zip(paths, _names(paths, views), views, strict=True):
        if view.summary is None:
            raise InputError(f"{path} has not finished. Give its command again, to let it end.")
        runs.append(ComparedRun(name, view, view.summary, WinnerScores.read(path)))
    for run in runs[1:]:
        _require_same_data(runs[0], run)
    if why := why_not_comparable(CIDER, (run.scored_under for run in runs)):
        raise InputError(
            f"The scores of these runs cannot be compared: {why}. Score each on one store with "
            "`captune evaluate RUN --data STORE`, or run them on stores of one version."
        )
    return runs


def without_seen_photos(runs: list[ComparedRun]) -> tuple[list[ComparedRun], str | None]:
    """The runs as scored on the held-out photos that none was trained on, and a sentence on that.

    All have the same held-out photos by name, but a store that was never searched for twins may
    hold one of them for training under another name, and an earlier run's model may have seen some.
    """
    seen = _seen_places(runs)
    if not any(seen.values()):
        return runs, None
    counts = " and ".join(counted(len(seen[split]), f"{split} photo") for split in HELD_OUT)
    if any(seen[split].issuperset(_scored_places(runs[0], split)) for split in HELD_OUT):
        raise InputError(
            f"These runs were trained on copies of {counts}, which leaves too few to compare on. "
            "Prepare the data again, which keeps copies in one split, and repeat the runs."
        )
    return [_without(run, seen) for run in runs], (
        f"Every score here leaves out {counts}, since a run was trained on copies of them. "
        "So the scores differ from those in the runs' reports."
    )


def _seen_places(runs: list[ComparedRun]) -> dict[Split, set[int]]:
    """For each held-out split, the places in it of photos with a twin in an earlier split."""
    seen: dict[Split, set[int]] = {
        split: {place for run in runs for place in run.scores.left_out.get(split, ())}
        for split in HELD_OUT
    }
    for run in (by_store := {run.data.hash: run for run in runs}).values():
        if store := store_of(run.data, run.view.path):
            for split, places in seen.items():
                is_seen = np.isin(store.rows(split), leaked_rows(store, split))
                places.update(np.flatnonzero(is_seen).tolist())
        elif len(by_store) > 1 and any(_LEAK in doubt.lower() for doubt in run.view.doubts):
            raise InputError(
                f"{run.name} was trained on copies of held-out photos, and only its store, "
                f"{run.data.path}, can tell which to leave out. Put that back."
            )
    return seen


def _scored_places(run: ComparedRun, split: Split) -> list[int]:
    """The place in the split of each photo that the run's samples have."""
    left_out = set(run.scores.left_out.get(split, ()))
    count = len(getattr(run.scores, split)[CIDER.name].by_image) + len(left_out)
    return [place for place in range(count) if place not in left_out]


def _without(run: ComparedRun, left_out: dict[Split, set[int]]) -> ComparedRun:
    samples: dict[str, dict[str, Sample]] = {}
    for split, places in left_out.items():
        seen = {n for n, place in enumerate(_scored_places(run, split)) if place in places}
        by_metric = getattr(run.scores, split).items()
        samples[split] = {metric: each.without(seen) for metric, each in by_metric}
    figures = {split: figures_of(by_metric) for split, by_metric in samples.items()}
    score = figures["val"][run.summary.objective].mean
    best = run.summary.best.model_copy(update={**figures, "score": score})
    summary = run.summary.model_copy(update={"best": best})
    return replace(run, summary=summary, scores=run.scores.model_copy(update=samples))


def _names(paths: list[Path], views: list[RunView]) -> list[str]:
    """The folders' names. If some are alike, the paths, or numbers where those would be private."""
    names, typed = [view.name for view in views], list(map(str, paths))
    if len(set(names)) == len(names):
        return names
    if all(text == without_folders(text) == views[0].redacted(text) for text in typed):
        return typed
    return [f"{name} ({number})" for number, name in enumerate(names, start=1)]


def _require_same_data(first: ComparedRun, other: ComparedRun) -> None:
    for split in HELD_OUT:
        ours, theirs = first.scores.fingerprints[split], other.scores.fingerprints[split]
        if ours != theirs:
            what = "images" if ours.images != theirs.images else "references"
            raise InputError(
                f"{first.name} and {other.name} have different {split} {what}, so their scores "
                "cannot be compared. Run both on stores made from the same captions and splits."
            )

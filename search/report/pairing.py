"""The photos of a comparison: those that all inputs have captioned, and none was trained on.

A model has captions only for its own held-out photos, so those that all have are nearly enough.
What remains to leave out are the copies that an older store has in two splits.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from data.captions.caption_set import CaptionedImage, ReadOptions
from data.errors import InputError, counted, first_few
from data.store.reader import SPLITS, Split, Store
from data.store.tokenizer import tokenize, tokenizer_for
from data.store.twins import leaks_in
from models.metrics.coco import rouge_l
from models.metrics.comparable import ScoredUnder, why_not_comparable
from models.metrics.registry import CIDER
from search.report.compared import Compared, ComparedModel, ResultsFile, read_inputs
from search.report.references import References

REASONS = {
    "seen": "A model was trained or chosen on them, or on copies",
    "earlier_split": "In an earlier split of the references, unless `--split-column none`",
    "not_shared": "Not captioned by all",
    "no_references": "Not in the references",
}
"""Why photos are left out, by their key in compare.json."""

FEWEST_PHOTOS = 2
"""With one, CIDEr is 0 and there is no interval."""

# These words are in a run's warning of a store that holds one photo in two splits.
_LEAK = "another split"
# With fewer photos, chance decides whether two sets of references seem to describe the same ones.
_FEWEST_TO_TELL = 5

_Places = dict[int, int]
"""For each photo's position in the references, its place among an input's captions."""


@dataclass(frozen=True)
class PairedSplit:
    """The photos on which one split is compared.

    Attributes:
        places: For each input, where these photos are among its captions.
        left_out: How many other photos some input has, by a key of `REASONS`.
        is_recorded: Whether all inputs have recorded scores on the same references and words.
    """

    photos: list[CaptionedImage]
    places: dict[Compared, list[int]]
    left_out: dict[str, int]
    is_recorded: bool

    @property
    def has_too_few(self) -> bool:
        """Whether pairing has left too few. A split that never had more is shown as it is."""
        return len(self.photos) < FEWEST_PHOTOS and bool(self.left_out)


class Pairing:
    """Inputs with their references, paired on the test split, and on validation if all have that.

    A results file's captions count as test captions.
    """

    def __init__(self, paths: Sequence[Path], source: Path | None, options: ReadOptions) -> None:
        self.inputs, self._keyed_by = read_inputs(paths, options.encoding), options.keyed_by
        self.models = [each for each in self.inputs if isinstance(each, ComparedModel)]
        self.files = [each for each in self.inputs if isinstance(each, ResultsFile)]
        if source:
            self.references = References.given(source, options, self.models)
        else:
            self.references = References.of_models(self.models)
        if not self._can_score("test"):
            raise InputError(self._why_references_are_needed())
        self.warnings: list[str] = []
        self._positions = {model: self.references.positions_of(model) for model in self.models}
        self._leaked = self._leaked_positions()
        self.splits: dict[Split, PairedSplit] = {"test": self._pair("test")}
        self._require_enough(self.splits["test"])
        if not self.files and self._can_score("val"):
            self.splits["val"] = self._pair("val")
            if self.splits["val"].has_too_few:
                del self.splits["val"]
        for split, paired in self.splits.items():
            if not paired.is_recorded:
                self._check_references(split, paired)

    def _is_recorded(self, split: Split) -> bool:
        recorded = [model.scores.fingerprints[split] for model in self.models if model.scores]
        return (
            not self.references.is_given
            and len(recorded) == len(self.inputs)
            and all(fingerprint == recorded[0] for fingerprint in recorded)
            and not why_not_comparable(
                CIDER, (ScoredUnder(tokenizers=model.tokenizers) for model in self.models)
            )
        )

    def _can_score(self, split: Split) -> bool:
        return bool(self.references.texts) or self._is_recorded(split)

    def _why_references_are_needed(self) -> str:
        if not self.models:
            return "Results files hold no references. Give a caption source with --references."
        return (
            "These cannot be compared by their recorded scores, and the store of "
            f"{first_few(model.name for model in self.models)} was not found. Give it, or any "
            "caption source with those photos, with --references."
        )

    def _pair(self, split: Split) -> PairedSplit:
        images, unknown = self.references.images, set[str]()
        places = {each: self._places(each, split, unknown) for each in self.inputs}
        shared = set.intersection(*map(set, places.values())) - self._leaked
        earlier = self._in_earlier_splits(shared) if self.files else set()
        seen = self._leaked.union(*(self._seen(m, split, places[m]) for m in self.models))
        kept = sorted(shared - earlier)
        reasons = Counter(
            "seen" if at in seen else "earlier_split" if at in earlier else "not_shared"
            for at in set().union(*places.values()).difference(kept)
        )
        reasons["no_references"] = len(unknown)
        return PairedSplit(
            photos=[images[at] for at in kept],
            places={each: [own[at] for at in kept] for each, own in places.items()},
            left_out={reason: reasons[reason] for reason in REASONS if reasons[reason]},
            is_recorded=self._is_recorded(split),
        )

    def _places(self, each: Compared, split: Split, unknown: set[str]) -> _Places:
        """Match an input's captions to the references. Adds those with none to `unknown`."""
        references = self.references
        if isinstance(each, ResultsFile):
            keys = list(each.results.captions)
            positions = each.results.positions_in(references.images, self._keyed_by, each.path)
        else:
            keys = [entry.image_id for entry in each.captions[split]]
            positions = self._positions[each]
        # A name without its folder may fit several of a model's photos, and so tells of none.
        fitting, places = Counter(positions.get(key) for key in keys), {}
        for place, key in enumerate(keys):
            if (at := positions.get(key)) is None or fitting[at] > 1 or self._is_bare(at):
                unknown.add(key)
            else:
                places[at] = place
        if not places and split == "test":
            raise InputError(self._why_none_is_known(each, keys))
        return places

    def _is_bare(self, position: int) -> bool:
        references = self.references
        captions = references.images[position].captions
        return bool(references.texts) and not any(map(references.tokenize, captions))

    def _why_none_is_known(self, each: Compared, keys: list[str]) -> str:
        references = self.references
        examples = (image.source_id or image.name for image in references.images[:2])
        return (
            f"{references.name} has none of the test images of {each.name}, so there is no photo "
            f"in common: those are {first_few(keys, 2)}, and it has {first_few(examples)}. If they "
            "are the same photos, give --references that have them under both ids and names."
        )

    def _in_earlier_splits(self, positions: set[int]) -> set[int]:
        """Those before the last split that any is in, on which a file's system may have learnt."""
        images = self.references.images
        ranks = {at: SPLITS.index(split) for at in positions if (split := images[at].split)}
        last = max(ranks.values(), default=SPLITS.index("test"))
        if SPLITS[last] != "test" and not self.models:
            self.warnings.append(
                f"These photos are in the {SPLITS[last]} split of {self.references.name}. A system "
                "that was trained or chosen on that has scores which are too good."
            )
        return {at for at, rank in ranks.items() if rank < last}

    def _seen(self, model: ComparedModel, split: Split, captioned: _Places) -> set[int]:
        """The photos that a model has no caption for because it was trained or chosen on them."""
        if model.store:
            splits = SPLITS[: SPLITS.index(split) + 1]
            names = [name for each in splits for name in model.store.image_names(each)]
        else:
            names = [entry.image_id for entry in model.captions["val"]]
        positions = self._positions[model]
        return {positions[name] for name in names if name in positions} - captioned.keys()

    def _leaked_positions(self) -> set[int]:
        """The held-out photos of which a store has a twin in an earlier split."""
        leaked: set[int] = set()
        by_store = {m.store.content_hash: m for m in self.models if m.store}
        for model in by_store.values():
            positions = self._positions[model]
            leaked.update(positions[n] for n in _leaked_names(model.store) if n in positions)
        if (store := self.references.store) and store.content_hash not in by_store:
            names = _leaked_names(store)
            leaked.update(at for at, i in enumerate(self.references.images) if i.name in names)
        hashes = {model.data and model.data.hash for model in self.models}
        for model in self.models if self.files or len(hashes) > 1 else ():
            if not model.store and any(_LEAK in doubt.lower() for doubt in model.doubts):
                raise InputError(
                    f"{model.name} was trained on copies of held-out photos, and only its store "
                    "can tell which to leave out. Put that back, or give it with --references."
                )
        return leaked

    def _require_enough(self, paired: PairedSplit) -> None:
        if paired.has_too_few:
            reasons = "".join(f" {REASONS[r]}: {n:,}." for r, n in paired.left_out.items())
            raise InputError(
                f"{first_few(each.name for each in self.inputs)} have "
                f"{counted(len(paired.photos), 'photo')} in common among their test images, which "
                f"is too few to compare on.{reasons} Let each caption the same new photos, as with "
                "`captune caption MODEL --data STORE > results.json`, and compare those files."
            )

    def _check_references(self, split: Split, paired: PairedSplit) -> None:
        """Refuse to choose between two sets of references, or to take a name for proof."""
        name = self.references.name
        for model in self.models:
            if not (other := list(self._with_other_references(model, split, paired))):
                continue
            photos = f"{len(other):,} of the {counted(len(paired.photos), 'photo')}"
            fault = f"{model.name} had other {split} references than {name} has for {photos}"
            if not self.references.is_given:
                raise InputError(
                    f"{fault}: {first_few(other)}. If those are the same photos, say which "
                    "references to score all on, with --references."
                )
            if self._has_other_photos(model, split, paired, set(other)):
                raise InputError(
                    f"{fault}, and the two have no more in common than by chance. So other photos "
                    f"seem to have the same names: {first_few(other)}. Give --references for the "
                    "photos that all have. If these are, compare the test_captions.json files."
                )
            self.warnings.append(f"{fault}. They are taken to be the same photos.")

    def _has_other_photos(
        self, model: ComparedModel, split: Split, paired: PairedSplit, doubted: set[str]
    ) -> bool:
        """Whether its store describes other things under the `doubted` names."""
        if not (store := model.store):
            return False
        doubted = doubted - self.references.known_by_content(store).keys()
        own = dict(zip(store.image_names(split), store.captions(split), strict=True))
        names = (model.captions[split][place].image_id for place in paired.places[model])
        photos = {n: photo for n, photo in zip(names, paired.photos, strict=True) if n in doubted}
        return len(photos) >= _FEWEST_TO_TELL and self.references.fit_by_chance(
            [own[name] for name in photos], list(photos.values())
        )

    def _with_other_references(
        self, model: ComparedModel, split: Split, paired: PairedSplit
    ) -> Iterator[str]:
        """Without its store, they show in that a caption no longer gets its recorded score."""
        entries = [model.captions[split][place] for place in paired.places[model]]
        if store := model.store:
            own = dict(zip(store.image_names(split), store.captions(split), strict=True))
            for entry, photo in zip(entries, paired.photos, strict=True):
                if _words(own[entry.image_id]) != _words(photo.captions):
                    yield entry.image_id
            return
        version = model.data.tokenizer if model.data else self.references.version
        cut = tokenizer_for(self.references.texts, version)
        truths = [list(filter(None, map(cut, photo.captions))) or [[]] for photo in paired.photos]
        scores = rouge_l([cut(entry.caption) for entry in entries], truths).per_image["rouge_l"]
        for entry, score in zip(entries, scores, strict=True):
            if not math.isclose(score, entry.scores.get("rouge_l", score), abs_tol=1e-6):
                yield entry.image_id


def _words(captions: list[str]) -> list[list[str]]:
    return sorted(filter(None, map(tokenize, captions)))


def _leaked_names(store: Store | None) -> set[str]:
    if not (store and (leaks := leaks_in(store))):
        return set()
    images = store.images()
    return {images[row][0] for leak in leaks for row in leak.held_out}

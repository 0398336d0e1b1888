"""The references of a comparison, and which of their photos each model's photo is."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from data.captions import read_captions
from data.captions.caption_set import CaptionedImage, ReadOptions
from data.captions.keys import Reading
from data.captions.names import NameIndex
from data.store.reader import Store, is_store
from data.store.tokenizer import VERSION, tokenize, tokenizer_for
from models.metrics import score_captions
from models.metrics.registry import CIDER
from search.report.compared import HELD_OUT, ComparedModel

# Two photos hardly ever have the same references by chance, if those have this many words.
_TELLING_WORDS = 12
# Captions that belong to their photos score several times what they would on other photos.
_LEAST_LEAD_OVER_CHANCE, _PHOTOS_TO_TELL = 1.5, 200


class References:
    """Photos with their captions, and the tokenizer by which all inputs are scored on them.

    Attributes:
        name: What a message calls them.
        store: The store that they are from, if any.
        is_given: Whether the user chose them.
    """

    def __init__(
        self,
        name: str,
        images: list[CaptionedImage],
        version: int,
        store: Store | None = None,
        *,
        is_given: bool = False,
    ) -> None:
        self.name, self.images, self.version = name, images, version
        self.store, self.is_given = store, is_given
        self.texts = [text for image in images for text in image.captions]
        self.tokenize = tokenizer_for(self.texts, version)

    @classmethod
    def given(
        cls, source: Path, options: ReadOptions, models: Iterable[ComparedModel]
    ) -> "References":
        """Those of a caption source. A model whose store it is takes it, wherever it has moved."""
        images = read_captions(source, options).images
        if not is_store(source):
            return cls(source.resolve().name, images, VERSION, is_given=True)
        store = Store(source)
        for model in models:
            if model.data and model.data.hash == store.content_hash:
                model.store = store
        return cls(store.manifest.name, images, store.manifest.tokenizer, store, is_given=True)

    @classmethod
    def of_models(cls, models: Sequence[ComparedModel]) -> "References":
        """Those of the first store with the newest tokenizer. If all are gone, the names alone."""
        if stores := [model.store for model in models if model.store]:
            store = max(stores, key=lambda each: each.manifest.tokenizer)
            about = store.manifest
            return cls(about.name, read_captions(store.path).images, about.tokenizer, store)
        names = dict.fromkeys(name for model in models for name in _held_out_names(model))
        data = next((model.data for model in models if model.data), None)
        name, version = (data.name, data.tokenizer) if data else ("", VERSION)
        return cls(name, list(map(CaptionedImage, names)), version)

    def words_of(self, captions: Iterable[str]) -> list[list[str]]:
        """A photo's references as they are scored, which leaves out any with no words."""
        return list(filter(None, map(self.tokenize, captions)))

    def fit_by_chance(self, captions: list[list[str]], photos: list[CaptionedImage]) -> bool:
        """Whether the captions that are meant for each photo fit it hardly better than another."""
        truths = [self.words_of(photo.captions) for photo in photos[:_PHOTOS_TO_TELL]]
        places = [at for at in range(len(truths)) for _ in captions[at]]
        written = [self.tokenize(text) for texts in captions[: len(truths)] for text in texts]
        as_paired, by_chance = (
            score_captions(written, [truths[at - shift] for at in places], [CIDER]).corpus
            for shift in (0, len(truths) // 2)
        )
        return as_paired[CIDER.name] < _LEAST_LEAD_OVER_CHANCE * by_chance[CIDER.name]

    def positions_of(self, model: ComparedModel) -> Reading:
        """The position here of each photo that a model has captioned, or that its store has.

        Two stores may name one photo differently, or give one name to different photos. So a name
        with other references gives way to the content, and once one has, no such name is trusted.
        """
        if not (store := model.store):
            return self._closest(self._named(_held_out_names(model)))
        captions = {name: texts for name, _, texts in store.images()}
        named = self._named(captions)
        sure = {n: at for n, at in named.items() if _alike(captions[n], self.images[at])}
        if len(sure) == len(captions):
            return sure
        taken = set(sure.values())
        by_content = self.known_by_content(store).items()
        known = {name: at for name, at in by_content if name not in sure and at not in taken}
        if any(named.get(name, at) != at for name, at in known.items()):
            return sure | known
        taken.update(known.values())
        return {n: at for n, at in self._closest(named).items() if at not in taken} | sure | known

    def known_by_content(self, store: Store) -> Reading:
        """The position here of each of a store's photos that is known whatever its name."""
        own = _telling_keys({name: texts for name, _, texts in store.images()}, store)
        here = ((name, self._by_content.get(key, "")) for key, name in own.items())
        return {name: self._by_name[ours] for name, ours in here if ours in self._by_name}

    def _closest(self, named: Reading) -> Reading:
        """Only a photo's one closest name. val/1.jpg fits test/1.jpg, but is another photo."""
        closeness = {name: self._index.find_with_closeness(name)[1] for name in named}
        best = {named[name]: closeness[name] for name in sorted(named, key=closeness.__getitem__)}
        closest = {name: at for name, at in named.items() if closeness[name] == best[at]}
        names_of = Counter(closest.values())
        return {name: at for name, at in closest.items() if names_of[at] == 1}

    def _named(self, names: Iterable[str]) -> Reading:
        exact = self._by_name
        found = ((n, exact[n] if n in exact else self._index.find(n)) for n in names)
        return {name: at for name, at in found if at is not None}

    @cached_property
    def _by_name(self) -> Reading:
        return {image.name: position for position, image in enumerate(self.images)}

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(image.name for image in self.images)

    @cached_property
    def _by_content(self) -> dict[Hashable, str]:
        captions = {image.name: image.captions for image in self.images}
        return _telling_keys(captions, self.store)


def _alike(captions: list[str], image: CaptionedImage) -> bool:
    return sorted(captions) == sorted(image.captions)


def _held_out_names(model: ComparedModel) -> list[str]:
    return [entry.image_id for split in HELD_OUT for entry in model.captions[split]]


def _telling_keys(captions: Mapping[str, list[str]], store: Store | None) -> dict[Hashable, str]:
    """The photos' names by whatever only one of them has: references, features or pixels."""

    def keys() -> Iterator[tuple[Hashable, str]]:
        for name, texts in captions.items():
            sentences = sorted(tuple(tokenize(text)) for text in texts)
            if sum(map(len, sentences)) >= _TELLING_WORDS:
                yield hash(tuple(sentences)), name
        if store:
            names = [name for name, _, _ in store.images()]
            for matrix in (m for m in (store.features, store.signatures) if m is not None):
                yield from zip((hash(row.tobytes()) for row in matrix), names, strict=True)

    every = list(keys())
    photos_with = Counter(key for key, _ in every)
    return {key: name for key, name in every if photos_with[key] == 1}

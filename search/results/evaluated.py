"""A saved model as `evaluate` scores it: with its seeds, and with the photos that it has seen."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from data.errors import InputError
from data.store.copies import Rows
from data.store.reader import Split, Store
from data.store.seen import SeenPhotos
from data.store.vocabulary import Vocabulary
from models.device.hardware import usable_cores, use_threads
from models.evaluation import Evaluator
from models.metrics.registry import CIDER, Metric
from models.saved.folder import read_description
from models.saved.model import Model, parts_of
from models.saved.seen import read_seen_photos
from search.record.card import CardContent, read_card
from search.record.pinned_stores import stores_named


class EvaluatedModel:
    """The one seed in a `model/` folder. A run's `Winner` adds its others.

    Attributes:
        title: What a sentence that begins with it calls it.
        objective: A custom one is scored too. Only a run can tell that its code is unchanged.
    """

    def __init__(self, model: Path) -> None:
        self.about = about = read_description(model)
        self.network, self.vocabulary = parts_of(Model(model))
        self._model, self.title, self.seeds = model, "The model", [about.seed]
        self.decoding, self.demo = about.decoding, about.demo
        self.objective: Metric = CIDER

    @cached_property
    def store_hash(self) -> str | None:
        """Of the store that it was trained on, if that was recorded."""
        return self._card.store_hash if self._card else None

    @cached_property
    def _card(self) -> CardContent | None:
        return read_card(self._model, self.about.seed, self.about.decoding)

    @cached_property
    def training_store(self) -> Store | None:
        """The store that it was trained on, if that is to be found."""
        stores = stores_named(self.about.data, self._model.resolve().parent, self.store_hash)
        return next(filter(self.was_trained_on, stores), None)

    def was_trained_on(self, store: Store) -> bool:
        """Without a hash, a store is known by its name, its words' ranks and its features' mean."""
        if self.store_hash:
            return store.content_hash == self.store_hash
        if store.manifest.name != self.about.data or not len(store.rows("train")):
            return False
        ours, theirs = self.network.feature_mean, store.training_feature_mean
        if ours is not None and ours.any():
            mean = ours.numpy(force=True)
            if mean.shape != theirs.shape or not np.allclose(mean, theirs, atol=1e-5):
                return False
        words = self.vocabulary.words
        return Vocabulary.from_store(store, 1).words[: len(words)] == words

    def seen_rows(self, store: Store, split: Split) -> Rows:
        """The rows to leave out of a store that it was not trained on."""
        return self._seen_photos(store).twins_in(store, split)

    def evaluators(self, store: Store, split: Split, left_out: Rows) -> Iterator[Evaluator]:
        """An evaluator for each seed. They share one network, so use each before the next."""
        # The same threads give the same rounding, and so exactly the recorded captions.
        if threads := self._card and self._card.threads:
            use_threads(min(threads, usable_cores()))
        yield Evaluator(self.network, self.vocabulary, store.without(left_out), split, *self.seeds)

    def own_store(self, store: Store) -> Store | None:
        """The store of its training: `store` itself, or one that is found elsewhere."""
        return store if self.was_trained_on(store) else self.training_store

    def _seen_photos(self, store: Store) -> SeenPhotos:
        """The photos that it was trained or chosen on. `store` may be its own, moved."""
        if recorded := read_seen_photos(self._model, self.about.files):
            return recorded
        if trained_on := self.own_store(store):
            return SeenPhotos.of(trained_on)
        raise InputError(
            "This model has no record of the photos that it was trained on, and its store is "
            f"{self._where_the_store_is_not}, so they cannot be left out. Put the store back. Or, "
            "if you know that these photos are new, use `captune caption` and `captune score`."
        )

    @property
    def _where_the_store_is_not(self) -> str:
        return f"not in the cache, nor a folder {self.about.data} in or just below this one"

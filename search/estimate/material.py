"""The data that steps are timed on: the search's own, or a stand-in for a set that is not here."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data.catalog import FEATURE_SIZE, PublicSet
from data.sources.caption_set import CaptionedImage
from data.store import SPLITS, Encoder, Split, SplitCounts, Store
from data.store_writer import write_store
from data.stores import Stores
from models.settings import Parameters

_CAPTIONS_EACH, _WORDS_EACH = 5, 11  # as in Flickr8k and COCO
_PHOTOS: dict[Split, int] = {"train": 400, "val": 64, "test": 1}


@dataclass(frozen=True)
class Material:
    stores: Stores
    counts: dict[Split, SplitCounts]
    """Those of the real data."""
    stands_in: bool = False

    @classmethod
    def of(cls, stores: Stores) -> "Material":
        return cls(stores, stores.first.manifest.counts)

    def for_timing(self, chosen: Parameters) -> tuple[Store, Parameters]:
        if self.stands_in:  # It has the vocabulary's size, but not its words' counts.
            return self.stores.first, chosen.model_copy(update={"min_token_count": 1})
        return self.stores[chosen.features], chosen


@contextmanager
def standing_in_for(public: PublicSet) -> Iterator[Material]:
    """A small store of random words and features, which cost as much as the set's own."""
    rng, size = np.random.default_rng(0), public.vocabulary_size
    splits = [split for split in SPLITS for _ in range(_PHOTOS[split])]
    frequencies = 1 / np.arange(1, size + 1)
    words = rng.choice(
        size, len(splits) * _CAPTIONS_EACH * _WORDS_EACH, p=frequencies / frequencies.sum()
    )
    words[:size] = np.arange(size)
    by_photo = words.reshape(len(splits), _CAPTIONS_EACH, _WORDS_EACH).tolist()
    images = [
        CaptionedImage(f"{row}.jpg", [" ".join(f"w{n}" for n in own) for own in captions], split)
        for row, (split, captions) in enumerate(zip(splits, by_photo, strict=True))
    ]
    features = rng.random((len(images), FEATURE_SIZE), np.float32)
    encoder = Encoder(name=None, feature_size=FEATURE_SIZE)
    counts = {
        split: SplitCounts(images=photos, captions=_CAPTIONS_EACH * photos)
        for split, photos in zip(SPLITS, public.photos_by_split, strict=True)
    }
    with tempfile.TemporaryDirectory() as scratch:
        store = write_store(Path(scratch, "s"), images, features, encoder, source="", demo=True)
        yield Material(Stores(store), counts, stands_in=True)

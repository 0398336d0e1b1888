"""The content of scores.json: a model's scores, with hashes of what they were measured on."""

import hashlib
import json
from collections.abc import Iterable

from data.store.reader import SPLITS, Store
from data.store.tokenizer import versions_alike
from search.record.intervals import Sample
from search.record.summary import Fingerprint, WinnerScores


def scores_on(store: Store, val: dict[str, Sample], test: dict[str, Sample]) -> WinnerScores:
    """The record of samples that were taken on the held-out splits of `store`."""
    fingerprints: dict[str, Fingerprint] = {
        split: Fingerprint(
            images=names_digest(store.image_names(split)),
            references=references_digest(store.captions(split)),
        )
        for split in SPLITS
    }
    tokenizers = tokenizers_of(store)
    return WinnerScores(fingerprints=fingerprints, tokenizers=tokenizers, val=val, test=test)


def tokenizers_of(store: Store) -> list[int]:
    """The versions of the tokenizer that cut the store's captions as its own version did."""
    captions = [text for split in SPLITS for texts in store.captions(split) for text in texts]
    return versions_alike(captions, store.manifest.tokenizer)


def names_digest(names: Iterable[str]) -> str:
    """A `Fingerprint`'s hash of a split's images."""
    return _digest(list(names))


def references_digest(references: Iterable[Iterable[str]]) -> str:
    """A `Fingerprint`'s hash of each image's references."""
    return _digest(list(map(sorted, references)))


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()

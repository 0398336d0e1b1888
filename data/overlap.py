"""Which photos of one store are also in another, whatever they are called there."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import PurePosixPath

import numpy as np

from data.store import Features, Split, Store

# One photo's vectors differ by less than this share of their length, in any precision.
_ROUNDING = 0.03


def shared_photos(store: Store, split: Split, other: Store, other_split: Split) -> list[str]:
    """Their names in `store`. Both stores come from one encoder.

    Any two of a name, a caption and a vector must agree, since each alone can recur. A vector that
    is equal to the bit is enough.
    """
    rows_with: dict[Hashable, list[int]] = defaultdict(list)
    for row, marks in _marks(other, other_split):
        for mark in marks:
            rows_with[mark].append(row)
    shared = []
    for name, (row, marks) in zip(store.image_names(split), _marks(store, split), strict=True):
        bits, stem, *captions = (rows_with.get(mark, []) for mark in marks)
        captioned_alike = set().union(*captions)
        candidates = other.features[list(captioned_alike.union(stem))]
        if bits or captioned_alike.intersection(stem) or _is_among(store.features[row], candidates):
            shared.append(name)
    return shared


def _marks(store: Store, split: Split) -> Iterator[tuple[int, list[Hashable]]]:
    photos = zip(store.image_names(split), store.captions(split), strict=True)
    for row, (name, captions) in zip(store.rows(split).tolist(), photos, strict=True):
        bits = hash(store.features[row].astype(np.float32).tobytes())
        yield row, [bits, ("name", PurePosixPath(name).stem), *captions]


def _is_among(vector: Features, others: Features) -> bool:
    own = vector.astype(np.float64)
    return bool((np.linalg.norm(others - own, axis=1) <= _ROUNDING * np.linalg.norm(own)).any())

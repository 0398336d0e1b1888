"""Twins: photos of which one gives away the other, and which so belong in one split.

They are copies, photos that share a long caption, and the photos of a group that the user names.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
import regex
from PIL import Image

from data.store.copies import Points, Rows, connected, find_copies, sketch
from data.store.reader import SPLITS, Features, Split, Store
from data.store.tokenizer import is_character, tokenize

SIGNATURE_NOISE = 2.5
"""How far saving a photo again, or at another size, usually moves its signature at most."""

_SIGNATURE_SIDE = 16
# In Flickr8k, different photos share captions of up to 11 words by chance.
_LONG_WORDS = 12
_REPORT_WORDS = 20
_MOST_SHARERS = 20
_IDEOGRAPH = regex.compile(r"\p{Han}")


class Tie(Enum):
    """What makes photos twins. The value says it of one of them, in a message."""

    COPY = "with a copy in"
    NEAR_COPY = "with a near copy in"
    GROUP = "whose group is in"
    REPORT = "whose long caption is in"
    SENTENCE = "with a sentence in"
    """A long caption that is one among several. Different photos may share it by chance."""


class Twins(NamedTuple):
    """Photos that are all twins of each other."""

    rows: list[int]
    tie: Tie


class Leak(NamedTuple):
    """The row of a photo that gives away its twins, and the rows of those."""

    row: int
    held_out: list[int]
    tie: Tie


# A source's validation photos are given up only on firm evidence, since its users compare by them.
_GIVE_WAY: dict[Tie, tuple[Split, ...]] = {Tie.NEAR_COPY: ("train",), Tie.SENTENCE: ()}


def signature(picture: Image.Image) -> Points:
    """What a photo looks like, whatever its size and format: a sketch of a tiny version of it."""
    tiny = picture.resize((_SIGNATURE_SIDE, _SIGNATURE_SIDE), Image.Resampling.BILINEAR)
    pixels = np.asarray(tiny, np.float32).reshape(1, -1)
    # Brightness and contrast count little, but enough to tell plain pictures apart.
    point: Points = sketch((pixels - 0.8 * pixels.mean()) / (pixels.std() + 10))[0]
    return point


def find_twins(
    captions: Sequence[Sequence[str]],
    features: Features,
    signatures: Points | None = None,
    groups: Sequence[str | None] = (),
) -> list[Twins]:
    """The sets of twins, which may overlap. Each argument has a row for each photo.

    Copies are told by `signatures` where there are any, so that all encoders get the same twins.
    """
    points, noise = (sketch(features), 0.0) if signatures is None else (signatures, SIGNATURE_NOISE)
    copies = find_copies(points, noise, _sharing(map(set, captions)))
    return [
        *(Twins(rows, Tie.COPY if is_sure else Tie.NEAR_COPY) for rows, is_sure in copies),
        *(
            Twins(rows, Tie.GROUP)
            for rows in _sharing([group] if group else [] for group in groups)
        ),
        *_caption_twins(captions),
    ]


def leaks(twins: Iterable[Twins], splits: Sequence[Split]) -> Iterator[Leak]:
    """Yield each photo that gives away a twin in a later split, with that twin."""
    for rows, tie in twins:
        for split in _GIVE_WAY.get(tie, ("train", "val")):
            later = SPLITS[SPLITS.index(split) + 1 :]
            if held_out := [row for row in rows if splits[row] in later]:
                yield from (Leak(row, held_out, tie) for row in rows if splits[row] == split)


def leaks_in(store: Store) -> list[Leak]:
    """The leaks of a store that was made before `prepare` looked for twins. Others have none."""
    if store.manifest.demo or store.manifest.twins_left_out is not None:
        return []
    _, splits, captions = zip(*store.images(), strict=True)
    return list(leaks(find_twins(captions, store.features), splits))


def leaked_rows(store: Store, split: Split) -> Rows:
    """The rows of the split's photos that have a twin in an earlier split."""
    leaked = {row for leak in leaks_in(store) for row in leak.held_out}
    return np.array([row for row in store.rows(split).tolist() if row in leaked], np.intp)


def long_captions(captions: Sequence[Sequence[str]]) -> list[dict[str, Tie]]:
    """Each photo's long captions, as their words, with the tie that sharing one makes.

    One that many photos share is boilerplate, and does not count. Where a photo has only
    sentences, all its captions together count as a report, since chance does not repeat those.
    """
    of_photos = [_long_ones(texts) for texts in captions]
    sharers, most = Counter(text for own in of_photos for text in own), _most_sharers(len(captions))
    of_photos = [{t: tie for t, tie in own.items() if sharers[t] <= most} for own in of_photos]
    for own, texts in zip(of_photos, captions, strict=True):
        if own and Tie.REPORT not in own.values():
            own["\n".join(sorted(texts))] = Tie.REPORT
    return of_photos


def _long_ones(captions: Sequence[str]) -> dict[str, Tie]:
    texts = {" ".join(words): _length(words) for words in map(tokenize, captions)}
    least_of_a_report = min(_REPORT_WORDS, sum(texts.values()) / 3)
    return {
        text: Tie.REPORT if length >= least_of_a_report else Tie.SENTENCE
        for text, length in texts.items()
        if length >= _LONG_WORDS
    }


def _length(tokens: list[str]) -> float:
    """Roughly the number of words, where the tokens of an unspaced script are characters."""
    if "".join(tokens).isascii():
        return len(tokens)
    return sum(0.6 if _IDEOGRAPH.match(t) else 0.3 if is_character(t) else 1 for t in tokens)


def _caption_twins(captions: Sequence[Sequence[str]]) -> Iterator[Twins]:
    """The photos that share a long caption.

    Stock sentences can link photo to photo across a whole set. Within so long a chain, photos are
    twins only if they share all of their long captions.
    """
    long = long_captions(captions)
    labels = connected(len(long), _sharing(long))
    sizes, most = Counter(labels), _most_sharers(len(long))
    for row, own in enumerate(long):
        if sizes[labels[row]] > most:
            long[row] = {"\n".join(sorted(own)): Tie.REPORT}
    reports = _sharing([text for text in own if own[text] is Tie.REPORT] for own in long)
    yield from (Twins(rows, Tie.REPORT) for rows in reports)
    yield from (Twins(rows, Tie.SENTENCE) for rows in _sharing(long))


def _most_sharers(photos: int) -> int:
    """The most photos that may share a caption of their own: fewer in a small set."""
    return min(_MOST_SHARERS, max(4, photos // 4))


def _sharing(keys_by_row: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """For each key that several rows have, those rows."""
    rows_with = defaultdict(list)
    for row, keys in enumerate(keys_by_row):
        for key in keys:
            rows_with[key].append(row)
    return [rows for rows in rows_with.values() if len(rows) > 1]

"""Finding copies and near copies among photos, from their features or from their pixels.

No fixed distance tells a copy from a look-alike: that depends on the encoder, and X-rays are all
nearer to each other than a snapshot is to its copy. So copies are photos that are far nearer to
each other than to any other photo, and than the set's photos usually are to their neighbours. This
is the ratio test of Lowe (2004).
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from data.store.reader import Features

Points = NDArray[np.float32]
"""[photos, width]"""
Rows = NDArray[np.intp]

NEIGHBOURS = 32
"""How many neighbours of a photo are looked at. Only exact copies can be more in number."""

_SKETCH_WIDTH = 128
# On Flickr8k this joins 0.2% to 0.4% of the photos, mostly shots from one series.
_LARGEST_RATIO = 0.64
_SURE_RATIO = 0.45
_RATIO_WITHIN_NOISE = 0.3
# The share of photos whose neighbour may pass the ratio test by chance.
_CHANCE = 2e-4
# The ratio is raised to this power where photos share a caption, which chance seldom does too.
_WITH_A_CAPTION = 1 / 3
# Vectors that differ by this share of the set's radius differ only by rounding.
_ROUNDING = 3e-4
# If most photos are in crowds of more than this, those are kinds of photo, and not copies, unless
# the crowds are many and plainly made of copies.
_CROWD, _MANY_CROWDS = 4, 10
# Two copies of a JPEG that were each saved again differ by up to this share of their features.
_SAVED_AGAIN = 0.13
_SAMPLE = 400
_NUMBERS_AT_ONCE = 2**22
# These keep squares and quotients within a float32.
_TINY, _LARGEST = 1e-20, 1e15


@dataclass(frozen=True)
class Spacing:
    """How far apart the photos of a set lie."""

    distance: float
    """The usual distance from a photo to its fourth neighbour, or the first past its copies."""
    ratio: float
    """A copy is nearer than this share of the distance to the next neighbour."""

    @classmethod
    def of(cls, points: Points, noise: float) -> "Spacing":
        """Measure it on a sample of `points`, no two of them equal. It is well beyond `noise`."""
        if len(points) < 3:
            return cls(float(np.abs(points).max()) or 1, _CHANCE)
        sample = np.arange(0, len(points), math.ceil(len(points) / _SAMPLE))
        _, distances = _nearest(_centred(points), sample)
        is_gap = _plain_gaps(points[sample], distances)
        past_copies = (distances[:, 1:] * is_gap)[:, : max(1, len(points) // _MANY_CROWDS - 1)]
        fourth = distances[:, min(_CROWD, 2 * len(points) // 3) - 1]
        usual = np.median(np.maximum(fourth, past_copies.max(axis=1)))
        distance = max(float(usual), noise / _RATIO_WITHIN_NOISE)
        # In d dimensions, a ratio under r has the chance r ** d. The steps between neighbours
        # give d (Levina and Bickel, 2004): rank * log(step) is exponential, with the mean 1 / d.
        steps = np.diff(np.log(distances + _TINY)) * np.arange(1, distances.shape[1]) * ~is_gap
        nearer_half = steps[:, : max(5, len(points) // 2 - 1)]
        inverse_dimension = np.quantile(nearer_half, 0.75) / math.log(4)
        return cls(distance, min(_LARGEST_RATIO, float(_CHANCE**inverse_dimension)))

    def ratios(self, distances: Points) -> Points:
        """[photos, neighbours]: each distance over the next one, given them in rising order.

        A crowd must stand out further, since it may be just a kind of photo.
        """
        following = np.pad(distances, ((0, 0), (0, 1)), "edge")[:, 1:]
        crowd = np.sqrt(np.maximum(1, np.arange(2, distances.shape[1] + 2) / _CROWD))
        ratios = crowd * distances / (np.minimum(following, self.distance) + _TINY)
        return ratios.astype(np.float32)

    def passes(self, ratios: Points, distances: Points, noise: float) -> NDArray[np.bool_]:
        """Whether the neighbours up to each one are copies. Within `noise`, chance matters less."""
        return (ratios < self.ratio) | ((distances < noise) & (ratios < _RATIO_WITHIN_NOISE))


def sketch(vectors: Features) -> Points:
    """A random projection of the vectors, which keeps their distances and is quick to compare."""
    width = vectors.shape[1]
    directions = np.eye(min(width, _SKETCH_WIDTH), dtype=np.float32)
    if width > _SKETCH_WIDTH:
        directions = random_directions(width, _SKETCH_WIDTH) / math.sqrt(_SKETCH_WIDTH)
    # In float32, threads round a row by its position, so equal vectors would get unequal sketches.
    parts = (vectors[rows].astype(np.float64) for rows in blocks(len(vectors), 2 * width))
    products = (part.clip(-_LARGEST, _LARGEST) @ directions for part in parts)
    return np.concatenate([product.astype(np.float32) for product in products])


@lru_cache(maxsize=4)
def random_directions(width: int, count: int) -> Points:
    """[width, count]. Stores and models hold results of them, so they must never change."""
    frozen = np.random.RandomState(0)  # numpy keeps only this generator's numbers for ever.
    return frozen.standard_normal((width, count)).astype(np.float32)


def distinct(points: Points) -> tuple[Points, Rows]:
    """The points without repeats, and the position of each given point among those."""
    as_bytes = np.ascontiguousarray(points).view(f"V{points.shape[1] * points.itemsize}").ravel()
    _, firsts, positions = np.unique(as_bytes, return_index=True, return_inverse=True)
    return points[firsts], positions


def telling_rows(sketches: Points) -> Rows:
    """The rows whose features may identify a photo: they are not zeros, nor a few class labels."""
    if np.isin(sketches, (0, 1)).all() and len(sketches) > _CROWD * len(distinct(sketches)[0]):
        return np.arange(0)
    return np.flatnonzero(sketches.any(axis=1))


def find_copies(
    sketches: Points, noise: float, with_one_caption: Iterable[Sequence[int]]
) -> Iterator[tuple[list[int], bool]]:
    """Yield the rows of photos that are copies of each other, and whether that is beyond doubt.

    `noise` is how far saving a photo again may move it, or 0 if that is unknown. A copy tends to
    come with its original's captions, so a few rows `with_one_caption` need stand out less.
    """
    telling = telling_rows(sketches)
    points, positions = distinct(sketches[telling])
    if len(points) < 2:
        return
    position_of = dict(zip(telling.tolist(), positions.tolist(), strict=True))
    suspects = {
        pair
        for rows in with_one_caption
        if len(rows) <= _CROWD
        for pair in permutations({position_of[row] for row in rows if row in position_of}, 2)
    }
    equal, near = _pairs(points, noise, suspects)
    labels = connected(len(points), equal)
    rows_of = defaultdict(list)
    for row, position in position_of.items():
        rows_of[labels[position]].append(row)
    if len(rows_of) > 1:
        yield from ((rows, True) for rows in rows_of.values() if len(rows) > 1)
    for one, other, is_sure in near:
        if labels[one] != labels[other]:
            yield rows_of[labels[one]] + rows_of[labels[other]], is_sure


def connected(count: int, sets: Iterable[Sequence[int]]) -> list[int]:
    """Label the numbers below `count`, so that those which `sets` connect have one label."""
    parents = list(range(count))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    for members in sets:
        for member in members[1:]:
            parents[root(member)] = root(members[0])
    return list(map(root, range(count)))


def _pairs(
    points: Points, noise: float, suspects: set[tuple[int, int]]
) -> tuple[list[tuple[int, int]], list[tuple[int, int, bool]]]:
    """The pairs of points that are equal but for rounding, and those that pass the ratio test."""
    spacing = Spacing.of(points, noise)
    points = _centred(points)
    rounding = _ROUNDING * float(np.median(np.linalg.norm(points, axis=1)))
    reach = max(spacing.ratio * spacing.distance, noise, 10 * rounding)
    close = [a for a, b in suspects if np.linalg.norm(points[a] - points[b]) < spacing.distance]
    rows = np.union1d(_with_a_neighbour_within(points, reach), np.array(close, np.intp))
    neighbours, distances = _nearest(points, rows)
    which, ranks = np.nonzero(distances <= rounding)
    equal = list(zip(rows[which].tolist(), neighbours[which, ranks].tolist(), strict=True))
    ratios = spacing.ratios(distances)
    nearest_to = dict(zip(rows.tolist(), neighbours, strict=True))
    near = []
    for index, rank in np.argwhere(spacing.passes(ratios, distances, noise)).tolist():
        row, others = int(rows[index]), neighbours[index, : rank + 1].tolist()
        # Copies are each other's nearest. A video's frames are not, and so make no chain.
        if all(
            other in nearest_to and {other, *nearest_to[other][: rank + 1]} == {row, *others}
            for other in others
        ):
            near += [(row, other, bool(ratios[index, rank] < _SURE_RATIO)) for other in others]
    for index, rank in np.argwhere(ratios[:, :_CROWD] < spacing.ratio**_WITH_A_CAPTION).tolist():
        pairs = [(int(rows[index]), other) for other in neighbours[index, : rank + 1].tolist()]
        if suspects.issuperset(pairs):
            near += [(*pair, False) for pair in pairs]
    return equal, near


def _plain_gaps(points: Points, distances: Points) -> NDArray[np.bool_]:
    """[photos, neighbours - 1]: whether a neighbour is plainly the last of a photo's copies."""
    sizes = np.linalg.norm(points, axis=1, keepdims=True)
    bounds = np.minimum(_RATIO_WITHIN_NOISE * distances[:, 1:], _SAVED_AGAIN * sizes)
    is_plain: NDArray[np.bool_] = distances[:, :-1] < bounds
    return is_plain


def _centred(points: Points) -> Points:
    """The points about their median, so that a large common part does not drown their distances."""
    centre = np.median(points[:: math.ceil(len(points) / _SAMPLE)], axis=0)
    return np.subtract(points, centre, dtype=np.float32)


def _with_a_neighbour_within(points: Points, reach: float) -> Rows:
    """The rows that have another point within `reach`. It compares each pair once, in tiles."""
    halves, ones = -np.square(points).sum(axis=1) / 2, np.ones(len(points), np.float32)
    # The product of these is minus half the squared distance.
    left, right = np.column_stack([points, halves, ones]), np.column_stack([points, ones, halves])
    closest = np.full(len(points), -np.inf, np.float32)
    tiles = blocks(len(points), 4 * math.isqrt(_NUMBERS_AT_ONCE))
    for number, rows in enumerate(tiles):
        for columns in tiles[number:]:
            products = left[rows] @ right[columns].T
            if columns == rows:
                np.fill_diagonal(products, -np.inf)
            np.maximum(closest[rows], products.max(axis=1), out=closest[rows])
            np.maximum(closest[columns], products.max(axis=0), out=closest[columns])
    return np.flatnonzero(closest > -(reach**2) / 2)


def _nearest(points: Points, rows: Rows) -> tuple[Rows, Points]:
    """The neighbours of each of `rows`, nearest first, and their distances: [rows, neighbours]."""
    count, halves = min(NEIGHBOURS, len(points) - 1), np.square(points).sum(axis=1) / 2
    neighbours = np.empty((len(rows), count), np.intp)
    distances = np.empty((len(rows), count), np.float32)
    for block in blocks(len(rows), max(len(points) // 4, NEIGHBOURS * _SKETCH_WIDTH)):
        own = points[rows[block]]
        farness = -own @ points.T
        farness += halves
        farness[np.arange(len(own)), rows[block]] = np.inf
        found = np.argpartition(farness, count - 1)[:, :count]
        # Products lose small distances to rounding, and differences do not.
        exact = np.linalg.norm(points[found] - own[:, None], axis=2)
        neighbours[block] = np.take_along_axis(found, exact.argsort(), axis=1)
        distances[block] = np.sort(exact)
    return neighbours, distances


def blocks(rows: int, width: int) -> list[slice]:
    """Cut `rows` into blocks that take little memory, if each row has `width` numbers."""
    size = max(1, _NUMBERS_AT_ONCE // width)
    return [slice(start, start + size) for start in range(0, rows, size)]

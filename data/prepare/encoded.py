"""The images of a store in the making, with all that must stay row for row with them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from data.captions.caption_set import CaptionedImage, LeftOut
from data.io.archives import Member
from data.io.photos import BrokenPhotoError, open_photo, thumbnail
from data.store.copies import Points
from data.store.encoder import Encoder
from data.store.grid import PatchesByRow
from data.store.reader import WATCHED_IMAGES, Features
from data.store.twins import signature

_Result = TypeVar("_Result")

# A JPEG decodes far faster at a reduced size, and this is ample for a signature.
_SIDE_TO_DECODE = 96


class Encoded:
    """Images and their features, whose rows are in the order of the images' names.

    `chosen` has the images by their names in the source, and in its order.
    """

    def __init__(
        self,
        chosen: Mapping[str, CaptionedImage],
        features: Features,
        encoder: Encoder,
        grid: PatchesByRow,
    ) -> None:
        self.images = sorted(chosen.values(), key=lambda image: image.name)
        rows = {image.name: row for row, image in enumerate(self.images)}
        self.source_order = {rows[image.name]: name for name, image in chosen.items()}
        self.features, self.encoder, self.grid = features, encoder, grid
        self.signatures: Points | None = None
        self.thumbnails: dict[str, bytes] = {}

    def read_signatures(self) -> None:
        """Set `signatures`, if every image has a photo that opens."""
        # The source's order is the quick way through a zip or a Parquet file.
        photos = {row: photo for row in self.source_order if (photo := self.images[row].photo)}
        if len(photos) == len(self.images):
            read = _read_all(photos, lambda photo: signature(open_photo(photo, _SIDE_TO_DECODE)))
            if read and len(read) == len(photos):
                self.signatures = np.stack([read[row] for row in sorted(read)])

    def read_thumbnails(self, left_out: LeftOut) -> dict[str, bytes]:
        """Small JPEGs by name, of the test images and of the first few validation images."""
        val = [row for row, image in enumerate(self.images) if image.split == "val"]
        test = [row for row, image in enumerate(self.images) if image.split == "test"]
        names = {row: self.images[row].name for row in sorted(val[:WATCHED_IMAGES] + test)}
        photos = {row: photo for row in names if (photo := self.images[row].photo)}
        jpegs = _read_all(photos, thumbnail)
        broken = [names[row] for row in photos if row not in jpegs]
        left_out.report("thumbnail", "of a broken photo", broken)
        at_hand = self.thumbnails | {names[row]: jpeg for row, jpeg in jpegs.items()}
        return {name: at_hand[name] for name in names.values() if name in at_hand}

    def leave_out(self, rows: Collection[int]) -> None:
        kept = [row for row in range(len(self.images)) if row not in rows]
        new = {row: new_row for new_row, row in enumerate(kept)}
        self.images = [self.images[row] for row in kept]
        self.source_order = {new[r]: name for r, name in self.source_order.items() if r in new}
        self.features = keep_rows(self.features, kept)
        self.grid = ((new[row], patches) for row, patches in self.grid if row in new)
        self.signatures = None if self.signatures is None else self.signatures[kept]


def keep_rows(features: Features, rows: Sequence[int]) -> Features:
    """The given rows, which rise. They move within `features`: a copy would double the memory."""
    for new_row, row in enumerate(rows):
        if new_row != row:
            features[new_row] = features[row]
    return features[: len(rows)]


def _read_all(
    photos: Mapping[int, Member], read: Callable[[Member], _Result]
) -> dict[int, _Result]:
    """`read` of each photo that is not broken, in threads."""

    def unless_broken(photo: Member) -> _Result | None:
        try:
            return read(photo)
        except BrokenPhotoError:
            return None

    with ThreadPoolExecutor() as pool:
        results = zip(photos, pool.map(unless_broken, photos.values()), strict=True)
        return {row: result for row, result in results if result is not None}

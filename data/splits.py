"""Making the splits that a source lacks, and subsets of it.

Images are picked by a hash of their name: a seeded shuffle in which row order has no say.
"""

import hashlib
import logging
from collections.abc import Sequence

from data.errors import InputError, counted
from data.names import without_extension
from data.sources.caption_set import CaptionedImage
from data.store import SPLITS, Split

log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1


def complete_splits(images: Sequence[CaptionedImage]) -> str:
    """Set splits in place so that none of train, val and test is empty. Says what that took."""
    change = ""
    training = sum(image.split == "train" for image in images) or len(images)
    share = max(1, round(training * _HELD_OUT_SHARE))
    given = {image.split for image in images}
    if len(given) <= 1:
        for image in images:
            image.split = "train"
        _carve(images, "test", share)
        _carve(images, "val", share)
        change = "The source does not divide its images, so they were split 80/10/10."
    elif "train" not in given:
        raise InputError(
            "The source has no train split. Add one, or pass --split-column none for new splits."
        )
    elif "test" not in given:
        for image in images:
            image.split = "test" if image.split == "val" else image.split
        _carve(images, "val", share)
        change = (
            "The source has no test split, so its validation split became the test split, "
            "and a new validation split was carved from train."
        )
    elif "val" not in given:
        _carve(images, "val", share)
        change = "The source has no validation split, so one was carved from train."
    if empty := [split for split in SPLITS if all(image.split != split for image in images)]:
        raise InputError(
            f"With {counted(len(images), 'usable image')}, the {empty[0]} split would be empty. "
            "Add images, so that train, val and test each get at least one."
        )
    if change:
        log.warning("%s", change)
    return change


def subset(images: Sequence[CaptionedImage], most: int | None) -> set[str]:
    """The names of `most` images, with each split's share kept and none of them emptied."""
    if most is None or most >= len(images):
        return {image.name for image in images}
    places: dict[str, float] = {}
    for split in {image.split for image in images}:
        shuffled = _shuffled([image for image in images if image.split == split], "subset")
        places |= {image.name: rank / len(shuffled) for rank, image in enumerate(shuffled)}
    log.info("Keeping %s of the %s images.", f"{most:,}", f"{len(images):,}")
    return set(sorted(places, key=lambda name: (places[name], name))[:most])


def _carve(images: Sequence[CaptionedImage], split: Split, count: int) -> None:
    training = _shuffled([image for image in images if image.split == "train"], "split")
    for image in training[: min(count, len(training) - 1)]:
        image.split = split


def _shuffled(images: list[CaptionedImage], seed: str) -> list[CaptionedImage]:
    def lot(image: CaptionedImage) -> bytes:
        return hashlib.sha256(f"{seed}/{without_extension(image.name)}".encode()).digest()

    return sorted(images, key=lambda image: (lot(image), image.name))

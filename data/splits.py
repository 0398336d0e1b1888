"""Giving every image a split, where the source left some to be made."""

import hashlib
import logging
from collections.abc import Sequence

from data.errors import InputError, counted
from data.sources.caption_set import CaptionedImage
from data.store import SPLITS, Split

log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1


def complete_splits(images: Sequence[CaptionedImage]) -> None:
    """Set splits in place so that none of train, val and test is empty."""
    share = max(1, round(len(images) * _HELD_OUT_SHARE))
    given = {image.split for image in images}
    if given <= {None, "train"}:
        for image in images:
            image.split = "train"
        _carve(images, "test", share)
        _carve(images, "val", share)
        log.warning("The source has no held-out splits, so the images were split 80/10/10.")
    elif "test" not in given:
        for image in images:
            image.split = "test" if image.split == "val" else image.split
        _carve(images, "val", share)
        log.warning(
            "The source has no test split, so its validation split became the test split, "
            "and a new validation split was carved from train."
        )
    elif "val" not in given:
        _carve(images, "val", share)
        log.warning("The source has no validation split, so one was carved from train.")
    if empty := [split for split in SPLITS if all(image.split != split for image in images)]:
        raise InputError(
            f"With {counted(len(images), 'usable image')}, the {empty[0]} split would be empty. "
            "Add images, so that train, val and test each get at least one."
        )


def _carve(images: Sequence[CaptionedImage], split: Split, count: int) -> None:
    """Move images out of train, chosen by a hash of the name so that row order has no say."""
    training = sorted(
        (image for image in images if image.split == "train"),
        key=lambda image: hashlib.sha256(image.name.encode()).digest(),
    )
    for image in training[: min(count, len(training) - 1)]:
        image.split = split

"""Which of a source's images go into a store. Whatever is left out is counted and named."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from data.errors import InputError, counted, first_few
from data.names import NameIndex, base_name, has_photo_extension
from data.sources.caption_set import CaptionedImage
from data.tokens import has_words

log = logging.getLogger(__name__)

# Past this share of missing images, the folder or file is probably another data set's.
_MOST_MISSING = 0.2


def report_skipped(noun: str, why: str, names: Sequence[str]) -> None:
    if names:
        log.warning("Skipped %s %s: %s.", counted(len(names), noun), why, first_few(names))


def usable(images: list[CaptionedImage]) -> list[CaptionedImage]:
    """The images that have a caption with words in it, and a split if any image has one."""
    if any(image.split for image in images):
        unlisted = [image.name for image in images if image.split is None]
        if unlisted and all(image.split != "train" for image in images):
            raise InputError(
                f"No image is in the train split, and {len(unlisted):,} are in no split at all. "
                "Add the list of training images, or pass --split-column none for new splits."
            )
        report_skipped("image", "in no split list", unlisted)
        images = [image for image in images if image.split]
    cleaned, wordless = [], []
    for image in images:
        captions = list(filter(has_words, image.captions))
        wordless += [image.name] * (len(image.captions) - len(captions))
        cleaned.append(replace(image, captions=captions))
    report_skipped("empty caption", "of", wordless)
    report_skipped("image", "with no caption", [i.name for i in cleaned if not i.captions])
    return [image for image in cleaned if image.captions]


def match_names(
    images: Sequence[CaptionedImage], names: Sequence[str], place: str, flag: str
) -> dict[str, int]:
    """For each image that `place` has, its position in `names`."""
    index = NameIndex(names)
    owners: dict[int, tuple[int, CaptionedImage]] = {}
    for image in images:
        position, closeness = index.find_with_closeness(image.name)
        if position is None:
            continue
        rival_closeness, rival = owners.get(position, (-1, image))
        if closeness == rival_closeness:
            splits = ""
            if rival.split != image.split:
                splits = f", in the {rival.split} and the {image.split} split"
            raise InputError(
                f"{rival.name} and {image.name} are both {names[position]} in {place}{splits}. "
                "Give each photo one name and one split."
            )
        if closeness > rival_closeness:
            owners[position] = closeness, image
    found = {image.name: position for position, (_, image) in owners.items()}
    missing = [image.name for image in images if image.name not in found]
    if len(missing) > _MOST_MISSING * len(images):
        raise InputError(
            f"{len(missing):,} of the {len(images):,} captioned images are missing from {place}, "
            f"or match several names there ({first_few(missing)}). "
            f"It has {first_few(names) or 'none'}. Check {flag}."
        )
    report_skipped("image", f"missing from {place}", missing)
    return found


def file_names(found_as: Mapping[str, str]) -> dict[str, str]:
    """Each image's name in the store: its file's name, with folders only where two would clash."""
    full = {n: found if has_photo_extension(found) else n for n, found in found_as.items()}
    uses = Counter(map(base_name, full.values()))
    return {n: base_name(path) if uses[base_name(path)] == 1 else path for n, path in full.items()}

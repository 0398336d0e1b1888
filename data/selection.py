"""Which of a source's images go into a store. Whatever is left out is counted and named."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from data.errors import InputError, first_few
from data.features import FeatureFile, are_places
from data.left_out import LeftOut, report_skipped
from data.names import NameIndex, base_name, has_photo_extension
from data.sources.caption_set import CaptionedImage, CaptionSet
from data.sources.keys import Readings, could_be_ids, settle
from data.tokens import has_words

__all__ = ["file_names", "match_features", "match_names", "report_skipped", "usable"]

log = logging.getLogger(__name__)

# Past this share of missing images, the folder or file is probably another data set's.
_MOST_MISSING = 0.2


def usable(images: list[CaptionedImage], left_out: LeftOut | None = None) -> list[CaptionedImage]:
    """The images that have a caption with words in it, and a split if any image has one."""
    left_out = left_out or LeftOut()
    if any(image.split for image in images):
        unlisted = [image.name for image in images if image.split is None]
        if unlisted and all(image.split != "train" for image in images):
            raise InputError(
                f"No image is in the train split, and {len(unlisted):,} are in no split at all. "
                "Add the list of training images, or pass --split-column none for new splits."
            )
        left_out.report("image", "in no split list", unlisted)
        images = [image for image in images if image.split]
    cleaned, wordless = [], []
    for image in images:
        captions = list(filter(has_words, image.captions))
        wordless += [image.name] * (len(image.captions) - len(captions))
        cleaned.append(replace(image, captions=captions))
    left_out.report("empty caption", "of", wordless)
    left_out.report("image", "with no caption", [i.name for i in cleaned if not i.captions])
    texts = (caption for image in cleaned for caption in image.captions)
    if len(cleaned) > 2 and (first := next(texts, None)) and all(text == first for text in texts):
        log.warning("Every caption is %r. If that is a prompt, check --caption-column.", first[:80])
    return [image for image in cleaned if image.captions]


def match_names(
    images: Sequence[CaptionedImage],
    names: Sequence[str],
    place: str,
    flag: str,
    left_out: LeftOut | None = None,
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
    _report_missing(images, found, names, place, flag, left_out or LeftOut())
    return found


def match_features(
    images: Sequence[CaptionedImage],
    source: CaptionSet,
    file: FeatureFile,
    place: str,
    keyed_by: str | None,
) -> tuple[dict[str, int], str]:
    """For each of `images` that `file` has, its row; and in words, how they were matched."""
    if not file.is_in_order and keyed_by != "names" and could_be_ids(file.names):
        readings = Readings.of(file.names, source.images, keyed_by)
        if keyed_by is None:
            _refuse_mere_counting(readings, file.names, place)
        if settle(readings, keyed_by, place) == "ids":
            rows = _rows_by_id(readings, file.names, place)
            found = {image.name: rows[image.name] for image in images if image.name in rows}
            flags = "--features and --id-column"
            _report_missing(images, found, file.names, place, flags, source.left_out)
            return found, f"{file.keys_from}, taken for the images' ids"
    found = match_names(images, file.names, place, "--features", source.left_out)
    if file.is_in_order:
        return found, f"rows in the order of {file.keys_from}"
    return found, f"{file.keys_from}, taken for the images' names"


def _rows_by_id(readings: Readings, keys: Sequence[str], place: str) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, key in enumerate(keys):
        if key in readings.ids:
            name = readings.images[readings.ids[key]].name
            if rows.setdefault(name, row) != row:
                raise InputError(
                    f"{keys[rows[name]]} and {key} in {place} are both {name}. Keep one."
                )
    return rows


def _refuse_mere_counting(readings: Readings, keys: Sequence[str], place: str) -> None:
    """0 to 11 for images that count from 1 to 12: nearly all match, and each wrongly."""
    matched, kind = max((len(readings.names), "names"), (len(readings.ids), "ids"))
    if are_places(keys) and 0 < matched < min(len(keys), len(readings.images)):
        what = "places, pass --feature-order captions"
        if any(str(i.feature_index) not in ("None", i.source_id) for i in readings.images):
            what = "imgids, pass --id-column imgid"
        raise InputError(
            f"The numbers in {place} run from 0 to {len(keys) - 1}, and only {matched:,} are "
            f"{kind} of images. If they are the images' {what}; or else --keyed-by {kind}."
        )


def _report_missing(
    images: Sequence[CaptionedImage],
    found: Mapping[str, int],
    names: Sequence[str],
    place: str,
    flag: str,
    left_out: LeftOut,
) -> None:
    missing = [image.name for image in images if image.name not in found]
    if len(missing) > _MOST_MISSING * len(images):
        raise InputError(
            f"{len(missing):,} of the {len(images):,} captioned images are missing from {place}, "
            f"or match several names there ({first_few(missing)}). "
            f"It has {first_few(names) or 'none'}. Check {flag}."
        )
    left_out.report("image", f"missing from {place}", missing)


def file_names(found_as: Mapping[str, str]) -> dict[str, str]:
    """Each image's name in the store: its file's name, with folders only where two would clash."""
    full = {n: found if has_photo_extension(found) else n for n, found in found_as.items()}
    uses = Counter(map(base_name, full.values()))
    return {n: base_name(path) if uses[base_name(path)] == 1 else path for n, path in full.items()}

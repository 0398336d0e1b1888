"""Choosing a store's images: matching them to photos or features, and taking a subset.

Whatever is left out is counted and named.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from data.captions.caption_set import CaptionedImage, CaptionSet, LeftOut
from data.captions.keys import Readings, choose_key_type
from data.captions.names import NameIndex, base_name, has_photo_extension, without_extension
from data.errors import InputError, first_few
from data.features.vectors import FeatureFile, are_row_numbers
from data.prepare.splits import draw
from data.store.tokenizer import has_words

log = logging.getLogger(__name__)

# Past this share of missing images, the folder or file is probably another data set's.
_MOST_MISSING = 0.2


def usable(images: list[CaptionedImage], left_out: LeftOut) -> list[CaptionedImage]:
    """The images that have a caption with words in it, and a split if any image has one."""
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
    return [image for image in cleaned if image.captions]


def match_names(
    images: Sequence[CaptionedImage], names: Sequence[str], place: str, flag: str, left_out: LeftOut
) -> dict[str, int]:
    """Map the name of each image that `place` has to its position in `names`.

    Of two images that match one name the closer wins, and a tie is an error. `flag` is the option
    that the user should check if too many are missing.
    """
    index = NameIndex(names)
    claims: dict[int, tuple[int, CaptionedImage]] = {}
    for image in images:
        position, closeness = index.find_with_closeness(image.name)
        if position is None:
            continue
        rival_closeness, rival = claims.get(position, (-1, image))
        if closeness == rival_closeness:
            splits = ""
            if rival.split != image.split:
                splits = f", in the {rival.split} and the {image.split} split"
            raise InputError(
                f"{rival.name} and {image.name} are both {names[position]} in {place}{splits}. "
                "Give each photo one name and one split."
            )
        if closeness > rival_closeness:
            claims[position] = closeness, image
    found = {image.name: position for position, (_, image) in claims.items()}
    _report_missing(images, found, names, place, flag, left_out)
    return found


def match_features(
    images: Sequence[CaptionedImage],
    source: CaptionSet,
    file: FeatureFile,
    place: str,
    keyed_by: str | None,
) -> tuple[dict[str, int], str]:
    """Map the name of each image that `file` has to its row, and say how they were matched."""
    could_be_ids = not file.is_in_order and not all(map(has_photo_extension, file.names))
    if could_be_ids and keyed_by != "names":
        readings = Readings.of(file.names, source.images, keyed_by)
        if keyed_by is None:
            _refuse_row_numbers(readings, file.names, place)
        if choose_key_type(readings, keyed_by, place) == "ids":
            rows = _rows_by_id(readings, file.names, place)
            found = {image.name: rows[image.name] for image in images if image.name in rows}
            flags = "--features and --id-column"
            _report_missing(images, found, file.names, place, flags, source.left_out)
            return found, f"{file.keys_from}, taken for the images' ids"
    found = match_names(images, file.names, place, "--features", source.left_out)
    if file.is_in_order:
        return found, f"rows in the order of {file.keys_from}"
    return found, f"{file.keys_from}, taken for the images' names"


def select(
    images: list[CaptionedImage], found_as: Mapping[str, str], most: int | None, left_out: LeftOut
) -> dict[str, CaptionedImage]:
    """The images to store: up to `most` of those that were found, renamed after their files.

    A name keeps its folders only where two would clash. The result and `found_as` are both keyed by
    the images' names in the source.
    """
    full = {name: file if has_photo_extension(file) else name for name, file in found_as.items()}
    uses = Counter(map(base_name, full.values()))
    names = {n: base_name(path) if uses[base_name(path)] == 1 else path for n, path in full.items()}
    renamed = {i.name: replace(i, name=names[i.name]) for i in images if i.name in names}
    kept = _subset(list(renamed.values()), most)
    left_out.add("image", "beyond --max-images", [n for n in names.values() if n not in kept])
    return {name: image for name, image in renamed.items() if image.name in kept}


def _subset(images: Sequence[CaptionedImage], most: int | None) -> set[str]:
    """The names of `most` images, with each split's share kept and none of them emptied."""
    if most is None or most >= len(images):
        return {image.name for image in images}
    quantiles: dict[str, float] = {}
    for split in {image.split for image in images}:
        names = [image.name for image in images if image.split == split]
        names.sort(key=lambda name: (draw(without_extension(name), "subset"), name))
        quantiles |= {name: rank / len(names) for rank, name in enumerate(names)}
    log.info("Keeping %s of the %s images.", f"{most:,}", f"{len(images):,}")
    return set(sorted(quantiles, key=lambda name: (quantiles[name], name))[:most])


def _rows_by_id(readings: Readings, keys: Sequence[str], place: str) -> dict[str, int]:
    """Map each image's name to the row whose key is its id. Refuses two rows for one image."""
    rows: dict[str, int] = {}
    for row, key in enumerate(keys):
        if key in readings.ids:
            name = readings.images[readings.ids[key]].name
            if rows.setdefault(name, row) != row:
                raise InputError(
                    f"{keys[rows[name]]} and {key} in {place} are both {name}. Keep one."
                )
    return rows


def _refuse_row_numbers(readings: Readings, keys: Sequence[str], place: str) -> None:
    """Refuse keys that run from 0 and match only some images, since they may be row numbers.

    With keys 0 to 11 for images that count from 1 to 12, nearly all match, and each wrongly.
    """
    matched, kind = max((len(readings.names), "names"), (len(readings.ids), "ids"))
    if are_row_numbers(keys) and 0 < matched < min(len(keys), len(readings.images)):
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
    """Report the images that were not found, or raise an error if they are too many."""
    missing = [image.name for image in images if image.name not in found]
    if len(missing) > _MOST_MISSING * len(images):
        raise InputError(
            f"{len(missing):,} of the {len(images):,} captioned images are missing from {place}, "
            f"or match several names there ({first_few(missing)}). "
            f"It has {first_few(names) or 'none'}. Check {flag}."
        )
    left_out.report("image", f"missing from {place}", missing)

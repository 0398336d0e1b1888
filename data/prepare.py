"""From a caption source and a features file to a store. Nothing is left out silently."""

import logging
from dataclasses import replace
from pathlib import Path

from data.errors import InputError, counted, first_few
from data.features import read_features
from data.names import NameIndex
from data.sources import read_captions
from data.sources.caption_set import CaptionedImage
from data.splits import complete_splits
from data.store import Encoder, Store, is_store
from data.store_writer import check_destination, write_store
from data.tokens import tokenize

log = logging.getLogger(__name__)

# Past this share of images without features, the file is probably for another data set.
_MOST_MISSING = 0.2


def prepare(source: Path, features_file: Path, out: Path, encoder: str | None = None) -> Store:
    check_destination(out)
    caption_set = read_captions(source)
    images = _with_words(_in_a_split(caption_set.images))
    if not images:
        raise InputError(f"{source} holds no captions with words in them. Check the source.")
    names, features = read_features(features_file)
    rows = _feature_rows(images, names, features_file)
    images = sorted((image for image in images if image.name in rows), key=lambda i: i.name)
    complete_splits(images)
    return write_store(
        out,
        images,
        features[[rows[image.name] for image in images]],
        Encoder(name=encoder, feature_size=features.shape[1]),
        source=f"{caption_set.form}: {source.resolve().name}; features: {features_file.name}",
        demo=is_store(source) and Store(source).manifest.demo,
    )


def _in_a_split(images: list[CaptionedImage]) -> list[CaptionedImage]:
    if all(image.split is None for image in images):
        return images
    _report_skipped("image", "in no split list", [i.name for i in images if i.split is None])
    return [image for image in images if image.split is not None]


def _with_words(images: list[CaptionedImage]) -> list[CaptionedImage]:
    cleaned, wordless = [], []
    for image in images:
        captions = [caption for caption in image.captions if tokenize(caption)]
        wordless += [image.name] * (len(image.captions) - len(captions))
        cleaned.append(replace(image, captions=captions))
    _report_skipped("empty caption", "of", wordless)
    _report_skipped("image", "with no caption", [i.name for i in cleaned if not i.captions])
    return [image for image in cleaned if image.captions]


def _feature_rows(images: list[CaptionedImage], names: list[str], file: Path) -> dict[str, int]:
    index = NameIndex(names)
    owners: dict[int, str] = {}
    missing = []
    for image in images:
        row = index.find(image.name)
        if row is None:
            missing.append(image.name)
        elif row in owners:
            raise InputError(
                f"The captioned images {owners[row]} and {image.name} both match {names[row]} "
                f"in {file}. Give each photo one name, the same in both files."
            )
        else:
            owners[row] = image.name
    if len(missing) > _MOST_MISSING * len(images):
        raise InputError(
            f"{file} has no features for {len(missing):,} of the {len(images):,} captioned images "
            f"({first_few(missing)}); its own names begin {first_few(names)}. "
            "Check that --features belongs to these captions."
        )
    _report_skipped("image", f"absent from {file.name}", missing)
    return {name: row for row, name in owners.items()}


def _report_skipped(noun: str, why: str, names: list[str]) -> None:
    if names:
        log.warning("Skipped %s %s: %s.", counted(len(names), noun), why, first_few(names))

"""Making the splits that a source lacks, and keeping twins from crossing any of them.

A photo's split comes from a hash of its group, its long caption or its name, so that adding photos
moves no other. Twins whose hashes disagree follow the earliest among them: one that the store being
replaced has, or else the source's first.
"""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import digits
from typing import cast

from data.captions.caption_set import CaptionedImage, LeftOut
from data.captions.names import base_name, without_extension
from data.errors import InputError, counted
from data.store.copies import connected
from data.store.reader import SPLITS, Split, Store
from data.store.twins import Tie, Twins, leaks, long_captions

log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1
# A smaller set holds out one photo for each split. Others need two, since with one CIDEr is 0.
_TINY_SET = 15
_AROUND_THE_LAST_DIGIT = re.compile(r"(.*)([0-9])([^0-9]*)", re.DOTALL)


@dataclass
class Division:
    """How a source was divided."""

    carved: list[Split] = field(default_factory=list)
    """The splits that were carved out of train."""
    left_out: set[int] = field(default_factory=set)
    """The rows of the photos that would have given away a twin in another split."""
    changes: list[str] = field(default_factory=list)
    """What was done, in sentences for the user."""


def draw(text: str, purpose: str) -> float:
    """A number from 0 to 1 that is as good as random, but depends on nothing but its arguments."""
    return int.from_bytes(hashlib.sha256(f"{purpose}/{text}".encode()).digest()[:8]) / 2**64


def divide(
    images: Sequence[CaptionedImage],
    order: Mapping[int, str],
    twins: Sequence[Twins],
    replaced: Store | None,
    left_out: LeftOut,
) -> Division:
    """Set the images' splits in place, so that each split has some and no twins are in two.

    `order` maps the images' rows, in the source's order, to their names in the source.
    """
    division = Division()
    given = {image.split for image in images}
    if len(given) <= 1:
        for image in images:
            image.split = "train"
        division.carved = ["test", "val"]
        division.changes += ["The source does not divide its images, so they were split 80/10/10."]
    elif "train" not in given:
        raise InputError(
            "The source has no train split. Add one, or pass --split-column none for new splits."
        )
    else:
        _mend_given_splits(images, twins, division, left_out)
    if division.carved:
        training = {
            row: name
            for row, name in order.items()
            if images[row].split == "train" and row not in division.left_out
        }
        _carve(images, training, twins, _earlier_splits(replaced, division), division, left_out)
    for change in division.changes:
        log.warning("%s", change)
    return division


def _mend_given_splits(
    images: Sequence[CaptionedImage], twins: Sequence[Twins], division: Division, left_out: LeftOut
) -> None:
    """Make sure of a test split, leave out what leaks, and see whether val must be carved."""
    change = "The source has no validation split, so one was carved from train."
    if all(image.split != "test" for image in images):
        for image in images:
            image.split = "test" if image.split == "val" else image.split
        change = (
            "The source has no test split, so its validation split became the test split, "
            "and a new validation split was carved from train."
        )
    splits = [cast(Split, image.split) for image in images]
    names = defaultdict(list)
    for row, (twin, *_), tie in leaks(twins, splits):
        if row not in division.left_out:
            division.left_out.add(row)
            names[splits[row], tie].append(f"{images[row].name} like {images[twin].name}")
    for (split, tie), pairs in names.items():
        held_out = "a held-out split" if split == "train" else "the test split"
        left_out.report(f"{split} image", f"{tie.value} {held_out}", pairs)
    remaining = {split for row, split in enumerate(splits) if row not in division.left_out}
    if "train" not in remaining:
        raise InputError(
            "Every training image is a copy of a validation or test image, or shares its long "
            "caption or its group. Pass --split-column none for splits that keep those together."
        )
    if "val" not in remaining:
        if "val" in splits:
            change = "No validation image is left, so a new split was carved from train."
        division.carved = ["val"]
        division.changes += [change]


def _earlier_splits(replaced: Store | None, division: Division) -> dict[str, Split]:
    """The split of each photo in the store being replaced, if it was carved in the same way."""
    if replaced is None or replaced.manifest.carved != division.carved:
        return {}
    wanted = ("train", *division.carved)
    return {without_extension(name): s for name, s, _ in replaced.images() if s in wanted}


def _carve(
    images: Sequence[CaptionedImage],
    training: Mapping[int, str],
    twins: Sequence[Twins],
    earlier: Mapping[str, Split],
    division: Division,
    left_out: LeftOut,
) -> None:
    """Move about a tenth of the `training` rows to each carved split."""
    draws, settled = {}, {}
    long = long_captions([images[row].captions for row in training])
    for (row, name), texts in zip(training.items(), long, strict=True):
        # Twins that share the key agree on their split, whichever of them comes first.
        key = images[row].group or min(texts, default=None) or without_extension(name)
        draws[row] = _draw_in_blocks(key)
        stored = without_extension(images[row].name)
        # A name gains its folders when a photo with the same name is added.
        if split := earlier.get(stored) or earlier.get(base_name(stored)):
            settled[row] = split
    tenths = {} if len(training) < _TINY_SET else dict(enumerate(division.carved))
    wishes = {row: tenths.get(int(draws[row] / _HELD_OUT_SHARE), "train") for row in training}
    splits = _follow_twins(settled | {r: s for r, s in wishes.items() if r not in settled}, twins)
    bridges = [row for row in training if row not in splits]
    division.left_out.update(bridges)
    left_out.report("image", "with twins in two splits", [images[row].name for row in bridges])
    groups = _groups(sorted(splits, key=draws.__getitem__), twins, len(images))
    _fill_small_splits(groups, splits, settled, division.carved)
    for row, split in splits.items():
        images[row].split = split
    if joined := [group for group in groups if len(group) > 1]:
        photos, sets = counted(sum(map(len, joined)), "image"), counted(len(joined), "group")
        division.changes += [
            f"{photos} are copies or share a long caption or a group, and were kept together, "
            f"in {sets}."
        ]
    if moved := sum(row in splits and splits[row] != split for row, split in settled.items()):
        division.changes += [
            f"Of the earlier store, {counted(moved, 'image')} had to change split."
        ]


def _draw_in_blocks(key: str) -> float:
    """As `draw`, but ten keys that differ only in their last digit fall in ten different tenths.

    With these permuted blocks, even a small set of numbered photos has its share in each split.
    So none of them must fill a split, only to leave it when the set grows.
    """
    own = draw(key, "split")
    if not (parts := _AROUND_THE_LAST_DIGIT.fullmatch(key)):
        return own
    block = (draw(f"{parts[1]}{digit}{parts[3]}", "split") for digit in digits)
    return (sum(other < own for other in block) + own) / len(digits)


def _follow_twins(wishes: Mapping[int, Split], twins: Sequence[Twins]) -> dict[int, Split]:
    """Give each row, in turn, the split of its earlier twins, or else the one that it wishes.

    A row with twins in two splits gets none, since joining those would move an earlier photo.
    """
    sets_of = defaultdict(list)
    for number, (rows, _) in enumerate(twins):
        for row in rows:
            sets_of[row].append(number)
    splits: dict[int, Split] = {}
    split_of_set: dict[int, Split] = {}
    for row, wish in wishes.items():
        placed = [number for number in sets_of[row] if number in split_of_set]
        firm = [split_of_set[number] for number in placed if twins[number].tie is not Tie.SENTENCE]
        if len(set(firm)) <= 1:
            splits[row] = [*firm, *(split_of_set[number] for number in placed), wish][0]
            for number in sets_of[row]:
                split_of_set.setdefault(number, splits[row])
    return splits


def _groups(rows: Sequence[int], twins: Sequence[Twins], count: int) -> list[list[int]]:
    """`rows`, gathered into the groups that twins connect, in the order of their first members."""
    kept = set(rows)
    labels = connected(count, ([row for row in each.rows if row in kept] for each in twins))
    groups = defaultdict(list)
    for row in rows:
        groups[labels[row]].append(row)
    return list(groups.values())


def _fill_small_splits(
    groups: Sequence[list[int]],
    splits: dict[int, Split],
    settled: Mapping[int, Split],
    carved: Sequence[Split],
) -> None:
    """Move groups to the splits that chance has left too small, as happens only in tiny sets.

    New photos go before `settled` ones, which move only to a split that would be empty.
    """
    least = 1 if len(splits) < _TINY_SET else 2
    for split in ("train", *carved):
        while (size := list(splits.values()).count(split)) < least:
            sizes = Counter(splits.values())
            spare = [
                group
                for group in groups
                if splits[group[0]] != split
                and sizes[splits[group[0]]] - len(group) >= (least if size else 1)
                and not (size and any(row in settled for row in group))
            ]
            if not spare:
                break
            chosen = min(spare, key=lambda g: (g[0] in settled, -sizes[splits[g[0]]]))
            splits.update(dict.fromkeys(chosen, split))
    if empty := [s for s in SPLITS if s in ("train", *carved) and s not in splits.values()]:
        images = counted(len(splits), "usable image")
        if len(groups) < len(splits):
            images += f" in only {counted(len(groups), 'group')} of copies, long captions or groups"
        raise InputError(
            f"With {images}, the {empty[0]} split would be empty. "
            "Add images, so that train, val and test each get at least one."
        )

"""The stores of one search, which differ only in their features."""

import logging
from collections.abc import Iterator, Mapping
from itertools import combinations

from data.errors import InputError, counted, first_few
from data.store.reader import CAPTIONS, TOKENS, Split, Store

log = logging.getLogger(__name__)

UNLABELLED = ""
"""The label of a search's only store, where the space has no parameter `features`."""

_Photos = dict[str, tuple[Split, list[str]]]
"""Each photo's split and captions, in the order of a store's rows."""

_FEW = 0.005


class Stores(Mapping[str, Store]):
    """The stores of one search, by the labels that the parameter `features` takes.

    They must hold the same photos and captions, and may differ only in their features.
    """

    def __init__(self, stores: Store | Mapping[str, Store]) -> None:
        self._by_label = {UNLABELLED: stores} if isinstance(stores, Store) else dict(stores)
        for (label, store), (other_label, other) in combinations(self.items(), 2):
            if difference := _difference(label, store, other_label, other):
                raise InputError(
                    f"The stores {label} ({store.path}) and {other_label} ({other.path}) may "
                    f"differ only in their features, but {difference}. Prepare both from the same "
                    "source and with the same flags, apart from those for the encoder. Or give one "
                    "store as the source of the other, which keeps its splits."
                )
            if store.content_hash == other.content_hash:
                log.warning("The stores %s and %s hold the same features.", label, other_label)

    def __getitem__(self, label: str) -> Store:
        return self._by_label[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_label)

    def __len__(self) -> int:
        return len(self._by_label)

    @property
    def first(self) -> Store:
        """One of the stores, for reading what they share: names, splits, captions and tokens."""
        return next(iter(self.values()))

    def used_by(self, parameters: Mapping[str, object]) -> Store:
        return self[label_in(parameters)]


def label_in(parameters: Mapping[str, object]) -> str:
    """The label of the store that a trial with these parameters reads."""
    return str(parameters.get("features", UNLABELLED))


def _difference(label: str, store: Store, other_label: str, other: Store) -> str | None:
    """Describe the first way, features aside, in which two stores differ, if there is one."""
    ours, theirs = store.manifest, other.manifest
    # Only equal bytes settle it: two versions of Arrow may write one content in two ways.
    are_copies = all(ours.files[name] == theirs.files[name] for name in (CAPTIONS, TOKENS))
    photos, others = ({}, {}) if are_copies else (_photos(store), _photos(other))
    compared = _without_twins_of(other, photos), _without_twins_of(store, others)
    if photos and (found := _difference_in_photos(label, compared[0], other_label, compared[1])):
        return found
    # The first version of the tokenizer restores no apostrophes.
    if (ours.tokenizer == 1) != (theirs.tokenizer == 1):
        return (
            f"{label} has version {ours.tokenizer} of the tokenizer, and {other_label} has version "
            f"{theirs.tokenizer}"
        )
    other_rows = {name: row for row, name in enumerate(others)}
    for row, name in enumerate(photos):
        if name in others and (
            store.tokens.captions_of(row) != other.tokens.captions_of(other_rows[name])
        ):
            return f"their tokenizers cut the captions of {name} differently"
    return None


def _difference_in_photos(
    label: str, ours: _Photos, other_label: str, theirs: _Photos
) -> str | None:
    """Describe the first difference in the photos' names, splits, captions or order."""
    sides = (label, ours, other_label, theirs), (other_label, theirs, label, ours)
    for bare, photos, full, others in sides:
        # Captions may name photos without extensions, which only photos or features can supply.
        if set(photos) == {name.rpartition(".")[0] for name in others}:
            return (
                f"the photos of {bare} are named without their extensions, which it gets if its "
                f"source is the store of {full}"
            )
    for whose, photos, _, others in sides:
        if only := [name for name in photos if name not in others]:
            return f"their photos differ: only {whose} has {first_few(only)}"
    for part, what in enumerate(("splits", "captions")):
        if names := [name for name in ours if ours[name][part] != theirs[name][part]]:
            return (
                f"their {what} differ for {counted(len(names), 'photo')}: {names[0]} has "
                f"{ours[names[0]][part]!r} in {label}, and {theirs[names[0]][part]!r} in "
                f"{other_label}"
            )
    for row, (name, other_name) in enumerate(zip(ours, theirs, strict=True), start=1):
        if name != other_name:
            return (
                f"their photos come in another order: number {row:,} is {name} in {label}, and "
                f"{other_name} in {other_label}"
            )
    return None


def _photos(store: Store) -> _Photos:
    return {name: (split, captions) for name, split, captions in store.images()}


def _without_twins_of(other: Store, photos: _Photos) -> _Photos:
    """The photos, less the training photos that `other` left out as twins, if those are few.

    Two files of features disagree on a few near copies, which is no reason to refuse a search.
    """
    theirs = other.manifest.twins_left_out or ()
    twins = {name for name in theirs if name in photos and photos[name][0] == "train"}
    if len(twins) > _FEW * len(photos):
        return photos
    return {name: photo for name, photo in photos.items() if name not in twins}

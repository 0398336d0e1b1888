"""Which image a key stands for: 8 may be the photo 8.tif, or the one whose id is 8.

Keys are what features, results and split lists call the images.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from data.captions.caption_set import CaptionedImage
from data.captions.names import NameIndex, base_name, without_extension
from data.errors import InputError

Reading = dict[str, int]
"""The position of each key's image, for the keys that have one."""


@dataclass(frozen=True)
class Readings:
    """The two ways to match a file's keys to `images`: as names, and as ids."""

    images: Sequence[CaptionedImage]
    names: Reading
    ids: Reading
    """The keys read as ids. One that is neither a number nor an id is read as a name here too."""

    @classmethod
    def of(
        cls, keys: Iterable[str], images: Sequence[CaptionedImage], keyed_by: str | None = None
    ) -> "Readings":
        """Match `keys` both ways. An id that two images share, as in joined files, matches none."""
        index, names, ids = NameIndex(image.name for image in images), {}, {}
        by_id: dict[str, int | None] = {}
        for position, image in enumerate(images):
            if image.source_id is not None:
                plain_id = _unpadded(image.source_id)
                by_id[plain_id] = None if plain_id in by_id else position
        written = {image.source_id for image in images}
        for key in keys:
            named, word = index.find(key), base_name(key)
            if named is not None:
                names[key] = named
            # A key with the same leading zeros as a photo's name is that name, and no id, unless
            # the source pads its ids that way too.
            is_name = named is not None and _unpadded(word) != word == _stem(images[named])
            is_name = is_name and word not in written and keyed_by != "ids"
            identified = None if is_name else by_id.get(key, by_id.get(_unpadded(word)))
            if identified is None and (is_name or not word.isdecimal()):
                identified = named
            if identified is not None:
                ids[key] = identified
        return cls(images, names, ids)

    @property
    def conflict(self) -> str | None:
        """An example of how the two readings differ, if they do."""
        for key, position in self.ids.items():
            if self.names.get(key, position) != position:
                by_id, by_name = (self.images[at].name for at in (position, self.names[key]))
                return f"{key} is the id of {by_id}, and the name of {by_name}"
        named = {at: key for key, at in self.names.items() if self.ids.get(key) != at}
        for key, position in self.ids.items():
            if key not in self.names and position in named:
                image = self.images[position].name
                return f"{image} is {key} by its id, and {named[position]} by its name"
        return None


def choose_key_type(readings: Readings, keyed_by: str | None, label: str) -> str:
    """Whether the keys are `ids` or `names`: `keyed_by`, or else the one that matches more.

    If both match about as many keys and they conflict, the user must say.
    """
    fewer, more = sorted((len(readings.ids), len(readings.names)))
    if keyed_by is None and 2 * fewer >= more and (conflict := readings.conflict):
        raise InputError(
            f"The numbers in {label} could be ids or names: {conflict}. "
            "Say which, with --keyed-by ids or --keyed-by names."
        )
    return keyed_by or ("ids" if len(readings.ids) > len(readings.names) else "names")


def _unpadded(word: str) -> str:
    return word.lstrip("0") or "0" if word.isdecimal() else word


def _stem(image: CaptionedImage) -> str:
    return without_extension(base_name(image.name))

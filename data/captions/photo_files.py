"""Finding the files in a folder or zip that are the captioned photos."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from data.captions.names import NameIndex, base_name, has_photo_extension, without_extension
from data.errors import InputError, first_few
from data.io.archives import Member, list_members
from data.io.photo_formats import (
    HEIF_EXTENSIONS,
    OPENING_BYTES,
    READ,
    unread_format_named,
    unread_format_of,
)

# Past this share of photos in formats that cannot be read, the rest do not stand for the set.
_MOST_UNREAD = 0.2
_MOST_FILES_INSPECTED = 50


def photos_in(place: Path, wanted: Iterable[str] | None = None) -> list[Member]:
    """The photos in a folder or zip, in any format. `wanted` are the names that captions give.

    Cameras and converters leave one photo in two formats. Then the one that cannot be read is left
    out, and so is a HEIC beside another format, if `wanted` has no name for it alone.
    """
    members = list_members(place)
    photos = [member for member in members if has_photo_extension(member.name)]
    if not photos:  # DICOM files often have no extension.
        are_photos = any(map(_unread_format, members[:_MOST_FILES_INSPECTED]))
        return list(filter(_unread_format, members)) if are_photos else []
    photos = _without_twins(photos, {p.name for p in photos if unread_format_named(p.name)})
    spare = {photo.name for photo in photos if photo.suffix[1:] in HEIF_EXTENSIONS}
    if wanted is None or not spare:
        return photos
    found = map(NameIndex(photo.name for photo in photos).find, wanted)
    return _without_twins(photos, spare - {photos[at].name for at in found if at is not None})


def require_readable(photos: Sequence[Member]) -> None:
    """Refuse photos of which many are in a format that captune cannot read."""
    unread = {photo.label: name for photo in photos if (name := _unread_format(photo))}
    if len(unread) > _MOST_UNREAD * len(photos):
        formats = " or ".join(name for name, _ in Counter(unread.values()).most_common())
        raise InputError(
            f"{len(unread):,} of the {len(photos):,} photos are {formats} ({first_few(unread)}), "
            f"which captune cannot read. It reads {READ}. Convert them to PNG or JPEG: their "
            "names in the captions can stay as they are."
        )


def _unread_format(file: Member) -> str | None:
    if has_photo_extension(file.name):
        return unread_format_named(file.name)
    return unread_format_of(file.opening(OPENING_BYTES))


def _without_twins(photos: list[Member], spare: set[str]) -> list[Member]:
    """`photos` without those of `spare` that differ from one of the others only in format."""
    if not spare:
        return photos
    others = {_stem(photo) for photo in photos if photo.name not in spare}
    return [photo for photo in photos if photo.name not in spare or _stem(photo) not in others]


def _stem(photo: Member) -> str:
    return without_extension(base_name(photo.name)).casefold()

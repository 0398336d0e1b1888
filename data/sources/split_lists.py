"""Files like Flickr_8k.trainImages.txt or val.txt, which list a split's images."""

import logging
import re
from collections.abc import Iterable

from data.errors import counted, first_few
from data.members import Member
from data.names import NameIndex
from data.sources.caption_set import CaptionSet, ReadOptions, assign_split, split_named_in
from data.sources.records import looks_like_name
from data.text import filled_lines, read_text

log = logging.getLogger(__name__)

_NAME = re.compile(
    r"(flickr.*[._-])?(train|val|valid|validation|dev|test)[._-]?(images|ids|list|split)?\.txt",
    re.IGNORECASE,
)


def is_split_list(file: Member, options: ReadOptions) -> bool:
    """Whether the file has such a name, and holds names alone, where captions could be."""
    if not _NAME.fullmatch(file.path.name):
        return False
    lines = [line for _, line in filled_lines(read_text(file, options.encoding))]
    return 2 * sum(looks_like_name(line) or " " not in line for line in lines) >= len(lines)


def apply_split_lists(found: CaptionSet, files: Iterable[Member], options: ReadOptions) -> None:
    """Set splits from those of `files` that are lists, unless the source gave its own."""
    images = found.images
    if options.ignores_splits or any(image.split for image in images):
        return
    index = None
    for file in (file for file in files if is_split_list(file, options)):
        index = index or NameIndex(image.name for image in images)
        split, uncaptioned = split_named_in(file.path.stem), []
        for number, name in filled_lines(read_text(file, options.encoding)):
            if (position := index.find(name)) is None:
                uncaptioned.append(name)
            else:
                assign_split(images[position], split, f"{file.label}, line {number}")
        if uncaptioned:
            how_many, names = counted(len(uncaptioned), "image"), first_few(uncaptioned)
            log.warning("Skipped %s of %s with no captions: %s.", how_many, file.label, names)

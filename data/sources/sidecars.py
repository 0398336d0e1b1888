"""A text file for each photo, named after it, with a caption on each line."""

from collections.abc import Sequence

from data.members import Member
from data.sources.caption_set import SPLIT_WORDS, CaptionSet, ReadOptions
from data.text import filled_lines, read_text


def read(files: Sequence[Member], options: ReadOptions) -> CaptionSet:
    found = CaptionSet("a text file for each photo")
    for file in files:
        captions = [line for _, line in filled_lines(read_text(file, options.encoding))]
        folders = (SPLIT_WORDS.get(folder.lower()) for folder in file.path.parent.parts)
        name = file.name.rpartition(".")[0]
        found.add(name, captions, file.label, next(filter(None, folders), None))
    return found

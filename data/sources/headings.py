"""The names that people give their fields. They are compared as lower-case letters alone."""

import re
from collections.abc import Sequence

from data.sources.caption_set import SPLIT_WORDS, ReadOptions
from data.sources.cells import is_photo
from data.store import Split

# In each of these three, the first found wins.
IMAGES = (
    *("filename", "imagename", "imagefile", "imagefilename", "imagepath", "image", "images", "img"),
    *("imgname", "imgpath", "photo", "picture", "file", "filepath", "path", "cocourl", "imageid"),
    *("imgid", "photoid", "imagekey", "name", "key", "id"),
)
IDS = ("cocoid", "imageid", "imgid", "photoid", "id", "key")
SPLITS = ("split", "subset", "set", "partition")

CAPTION = re.compile("(caption|comment|sentence|description|text|alttext|raw)s?")
ANSWER = re.compile("(response|answer|output|completion|assistant|conversation|message)s?")
PROMPT = re.compile("(prompt|instruction|question|user)s?")


def letters(heading: object) -> str:
    return "".join(filter(str.isalpha, str(heading).casefold()))


def names_captions(heading: str) -> bool:
    return any(kind.fullmatch(letters(heading)) for kind in (CAPTION, ANSWER, PROMPT))


def split_flagged_by(heading: object) -> Split | None:
    """The split of a True/False column such as `train` or `is_valid`."""
    return SPLIT_WORDS.get(re.sub("^(is|in|split)|(set|split|image)$", "", letters(heading)))


def is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether a row names both an image column and a caption column."""
    words = [cell.strip().casefold() for cell in cells if cell.strip() and not is_photo(cell)]
    # A digit makes `img01` a photo's name, where it only numbers `caption1`.
    images = (letters(word) in IMAGES and not re.search(r"\d", word) for word in words)
    asked_image, asked_caption = (
        {text, text.partition(".")[0]}
        for text in ((f or "").casefold() for f in (options.image_column, options.caption_column))
    )
    return (any(images) or not asked_image.isdisjoint(words)) and any(
        names_captions(word) or {word, word.rstrip("0123456789_- ")} & (asked_caption - {""})
        for word in words
    )

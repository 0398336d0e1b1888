"""What every caption reader fills, and the options that settle what a reader cannot tell."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from data.errors import InputError
from data.left_out import LeftOut
from data.members import Member
from data.names import without_extension
from data.store import Split

MOST_CAPTION_CHARACTERS = 10_000
MOST_NAME_CHARACTERS = 2_000

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class NotCaptionsError(InputError):
    """The file is in no known form, as opposed to being a caption file with a fault."""


@dataclass(frozen=True)
class ReadOptions:
    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    encoding: str | None = None
    match: str | None = None
    """A glob that picks the caption files in a folder or zip, or a workbook's sheets."""
    id_column: str | None = None
    keyed_by: str | None = None
    """Whether the numbers in features, results or split lists are `ids` or `names`."""

    @property
    def ignores_splits(self) -> bool:
        return (self.split_column or "").strip().lower() == "none"


@dataclass(slots=True)
class CaptionedImage:
    name: str
    captions: list[str] = field(default_factory=list)
    split: Split | None = None
    source_id: str | None = None
    """The id by which a results file may refer to the image, where the source gives one."""
    feature_index: int | None = None
    """The image's place in a feature matrix that has no names: Karpathy's `imgid`."""
    photo: Member | None = None
    has_text_id: bool = False
    """Whether the source has "7" and not 7, which COCO's tools tell apart."""


class CaptionSet:
    """Images in the order in which the source first names them."""

    def __init__(self, form: str) -> None:
        self.form = form
        self.by_name: dict[str, CaptionedImage] = {}
        self.fields: dict[str, str] = {}
        """What was taken for the photo, the caption, the split and the id, in the user's words."""
        self.left_out = LeftOut()

    @property
    def images(self) -> list[CaptionedImage]:
        return list(self.by_name.values())

    def skip(self, noun: str, why: str, name: str) -> None:
        self.left_out.add(noun, why, [name])

    def name_for(self, name: str, photo: Member | None) -> str:
        """`name`, or one of its own for a photo whose name another one has."""
        earlier = self.by_name.get(name)
        if not (photo and earlier and earlier.photo and earlier.photo.version != photo.version):
            return name
        stem = without_extension(name)
        return f"{stem}-{photo.version[:8]}{name[len(stem) :]}"

    def add(
        self, name: str, captions: Iterable[str], where: str, split: Split | None = None
    ) -> CaptionedImage:
        """Add captions to an image, new or known. `where` names the place for an error."""
        name = _valid_unicode(name.strip())
        if not name or len(name) > MOST_NAME_CHARACTERS:
            problem = f"is over {MOST_NAME_CHARACTERS:,} characters long" if name else "is missing"
            raise InputError(f"{where}: the image's name {problem}. Mend or remove the entry.")
        image = self.by_name.get(name) or self.by_name.setdefault(name, CaptionedImage(name))
        for caption in captions:
            if len(caption) > MOST_CAPTION_CHARACTERS:
                raise InputError(
                    f"{where}: a caption of {name} has {len(caption):,} characters, over the "
                    f"limit of {MOST_CAPTION_CHARACTERS:,}. Shorten it, or look for a lost quote."
                )
            image.captions.append(_on_one_line(caption))
        assign_split(image, split, where)
        return image


def assign_split(image: CaptionedImage, split: Split | None, where: str) -> None:
    if split and image.split and split != image.split:
        raise InputError(
            f"{where}: {image.name} is in both the {image.split} and the {split} split. "
            "Remove it from one of them, or pass --split-column none to have new splits made."
        )
    image.split = image.split or split


def read_split(value: object, where: str) -> Split | None:
    word = "" if value is None else str(value).strip().lower()
    if word and (split := split_named_in(word)):
        return split
    if word:
        raise InputError(
            f"{where}: the split {word[:40]!r} is not train, val or test. Mend it, or pass "
            "--split-column none to have new splits made."
        )
    return None


def split_named_in(name: str) -> Split | None:
    """The split that a name like 'captions_val2014' or 'Flickr_8k.devImages' speaks of."""
    if name in SPLIT_WORDS:
        return SPLIT_WORDS[name]
    words = (
        word.lower().removesuffix("images") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    )
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def _on_one_line(caption: str) -> str:
    if caption.isprintable():
        return caption.strip()
    return " ".join(filter(None, map(str.strip, _valid_unicode(caption).splitlines())))


def _valid_unicode(text: str) -> str:
    """JSON can spell half a surrogate pair, which no file can hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()

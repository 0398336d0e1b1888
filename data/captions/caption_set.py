"""The set of captioned images that every reader returns, its options, and merging several sets."""

import logging
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from data.captions.names import fuller_names, without_extension
from data.errors import InputError, counted, first_few
from data.io.archives import Member
from data.store.reader import Split

log = logging.getLogger(__name__)

_MOST_CAPTION_CHARACTERS = 10_000
_MOST_NAME_CHARACTERS = 2_000

REPEATED = "that a record repeats"
"""One of the reasons why a caption is left out."""

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_SHARD_OR_SPLIT = re.compile(
    "|".join([r"\d+-of-\d+(-[0-9a-f]+)?", r"\d+(?=\.parquet)", *sorted(SPLIT_WORDS, reverse=True)]),
    re.IGNORECASE,
)


class NotCaptionsError(InputError):
    """The file is in no known form, as opposed to being a caption file with a fault."""


@dataclass(frozen=True)
class ReadOptions:
    """The user's flags for reading a source. Whatever is None is inferred from its content."""

    image_column: str | None = None
    caption_column: str | None = None
    split_column: str | None = None
    encoding: str | None = None
    match: str | None = None
    """A glob that picks the caption files in a folder or zip, or a workbook's sheets."""
    id_column: str | None = None
    keyed_by: str | None = None
    """Whether the numbers in features, results or split lists are `ids` or `names`."""
    group_column: str | None = None
    """The field whose equal values keep photos in one split."""

    @property
    def ignores_splits(self) -> bool:
        return (self.split_column or "").strip().lower() == "none"


@dataclass(slots=True)
class CaptionedImage:
    """One image of a source, with its captions and whatever else the source says of it."""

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
    group: str | None = None
    """Its value of --group-column."""

    def assign_split(self, split: Split | None, where: str) -> None:
        """Put the image in `split`, if one is given. Refuses an image that is in another."""
        if split and self.split and split != self.split:
            raise InputError(
                f"{where}: {self.name} is in both the {self.split} and the {split} split. "
                "Remove it from one of them, or pass --split-column none to have new splits made."
            )
        self.split = self.split or split

    def assign_group(self, group: str | None, where: str) -> None:
        """Put the image in `group`, if one is given. Refuses an image that is in another."""
        if group and self.group and group != self.group:
            raise InputError(
                f"{where}: {self.name} is in two groups, {self.group[:40]!r} and {group[:40]!r}. "
                "Give --group-column a field that has one value for each photo."
            )
        self.group = self.group or group


class CaptionSet:
    """The captioned images of a source, in the order in which it first names them.

    `form` is the kind of source, in words for the user.
    """

    def __init__(self, form: str) -> None:
        self.form = form
        self.by_name: dict[str, CaptionedImage] = {}
        self.fields: dict[str, str] = {}
        """What was taken for the photo, caption, split, id and group, in the user's words."""
        self.left_out = LeftOut()

    @property
    def images(self) -> list[CaptionedImage]:
        return list(self.by_name.values())

    def skip(self, noun: str, why: str, name: str) -> None:
        self.left_out.add(noun, why, [name])

    def name_for(self, name: str, photo: Member | None) -> str:
        """`name`, with a hash added if a different photo already has that name."""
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
        if not name or len(name) > _MOST_NAME_CHARACTERS:
            problem = f"is over {_MOST_NAME_CHARACTERS:,} characters long" if name else "is missing"
            raise InputError(f"{where}: the image's name {problem}. Mend or remove the entry.")
        image = self.by_name.get(name) or self.by_name.setdefault(name, CaptionedImage(name))
        for caption in captions:
            # A model's thoughts may be long, and are no part of its caption.
            if len(caption.rpartition("</think>")[2]) > _MOST_CAPTION_CHARACTERS:
                raise InputError(
                    f"{where}: a caption of {name} has {len(caption):,} characters, over the "
                    f"limit of {_MOST_CAPTION_CHARACTERS:,}. Shorten it, or look for a lost quote."
                )
            image.captions.append(caption)
        image.assign_split(split, where)
        return image

    def absorb(self, image: CaptionedImage, name: str, where: str) -> None:
        """Add another set's image, or one under another spelling, to the image called `name`."""
        known = self.add(name, [], where, image.split)
        known.assign_group(image.group, where)
        if len(image.captions) > 1 and sorted(image.captions) == sorted(known.captions):
            self.left_out.add("caption", REPEATED, [name] * len(image.captions))
        else:
            known.captions += image.captions
        if known.source_id is None:
            known.source_id, known.has_text_id = image.source_id, image.has_text_id
        known.feature_index = (
            image.feature_index if known.feature_index is None else known.feature_index
        )
        known.photo = known.photo or image.photo

    def join_spellings(self, label: str) -> None:
        """Make one image of those whose names are one photo's: `img01`, `./img01.jpg`."""
        for name, fuller in fuller_names(self.by_name).items():
            if len(fuller) > 1:
                raise InputError(
                    f"{label} has captions for {name}, which could be {' or '.join(fuller[:2])}. "
                    "Give it the photo's whole name."
                )
            self.absorb(self.by_name.pop(name), fuller[0], label)


class LeftOut:
    """The images, captions and rows of a source that do not go into the store, with the reasons."""

    def __init__(self) -> None:
        self.names: dict[tuple[str, str], list[str]] = {}
        """The names, keyed by what was left out and why, as in ("image", "with no caption")."""

    def add(self, noun: str, why: str, names: Sequence[str]) -> None:
        if names:
            self.names.setdefault((noun, why), []).extend(names)

    def report(self, noun: str, why: str, names: Sequence[str]) -> None:
        """Add the names and warn of them at once, since an error or a long wait may come next."""
        self.add(noun, why, names)
        report_skipped(noun, why, names)

    def report_all(self) -> None:
        for (noun, why), names in self.names.items():
            report_skipped(noun, why, names)

    def __str__(self) -> str:
        kinds = (
            f"{counted(len(names), noun)} {why} ({first_few(names, 1)})"
            for (noun, why), names in self.names.items()
        )
        return "\n".join(kinds) or "nothing"


def report_skipped(noun: str, why: str, names: Sequence[str]) -> None:
    if names:
        log.warning("Skipped %s %s: %s.", counted(len(names), noun), why, first_few(names))


def read_split(value: object, where: str) -> Split | None:
    """The split that a cell names, or None if it is blank. Refuses any other word."""
    word = "" if value is None else str(value).strip().lower()
    if not word:
        return None
    if split := split_named_in(word):
        return split
    raise InputError(
        f"{where}: the split {word[:40]!r} is not train, val or test. Mend it, or pass "
        "--split-column none to have new splits made."
    )


def split_named_in(name: str) -> Split | None:
    """The split that a name like 'captions_val2014' or 'Flickr_8k.devImages' speaks of."""
    if name in SPLIT_WORDS:
        return SPLIT_WORDS[name]
    words = (
        word.lower().removesuffix("images") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    )
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def merge_sets(parts: Mapping[str, CaptionSet], label: str, options: ReadOptions) -> CaptionSet:
    """Merge the sets of several files or sheets, which differ by split or by shard.

    `parts` are keyed by their paths in the folder, or by their sheets' names. A part that has no
    splits takes one from its key.
    """
    found = CaptionSet(next(iter(parts.values())).form)
    for name, part in parts.items():
        path = PurePosixPath(name)
        named = next(filter(None, map(split_named_in, [path.stem, *path.parts[-2::-1]])), None)
        if options.ignores_splits or len(parts) == 1 or any(i.split for i in part.images):
            named = None
        # Hugging Face's metadata files name photos from their own folder.
        prefix = f"{path.parent}/" if path.stem == "metadata" and path.parent.name else ""
        for image in part.images:
            unique_name = found.name_for(prefix + image.name, image.photo)
            found.absorb(
                replace(image, split=image.split or named), unique_name, f"{label}, {name}"
            )
        for (noun, why), names in part.left_out.names.items():
            found.left_out.add(noun, why, names)
        fields = part.fields | ({"split": f"the names {first_few(parts)}"} if named else {})
        for role, name in fields.items():
            if name not in (earlier := found.fields.get(role, "")).split(" or "):
                found.fields[role] = " or ".join(filter(None, [earlier, name]))
    return found


def merge_one_set(parts: Mapping[str, CaptionSet], label: str, options: ReadOptions) -> CaptionSet:
    """As `merge_sets`, but refuse parts whose names differ by more than a split or a shard."""
    families = {family_of(name): name for name in parts}
    if len({family.lower() for family in families}) == 1:
        families = _folders_that_share_photos(parts)
    if len({family.lower() for family in families}) > 1:
        example = shlex.quote(re.sub(r"\*[*-]*", "*", next(iter(families))))
        raise InputError(
            f"{label} holds more than one set of captions: {first_few(families.values(), 5)}. "
            f"Pick one with --match, as in --match {example}."
        )
    return merge_sets(parts, label, options)


def family_of(name: str) -> str:
    """A glob of a file's name, which the files of its other splits and shards share."""
    return _SHARD_OR_SPLIT.sub("*", PurePosixPath(name).name)


def _folders_that_share_photos(parts: Mapping[str, CaptionSet]) -> dict[str, str]:
    """A glob and a file for two folders, such as en/ and de/, that caption the same photo."""
    first_seen: dict[str, tuple[str, str]] = {}
    for name, part in parts.items():
        glob = _SHARD_OR_SPLIT.sub("*", name)
        # Hugging Face's metadata files name photos from their own folder.
        for image in part.images if PurePosixPath(name).stem != "metadata" else ():
            other_glob, other = first_seen.setdefault(image.name, (glob, name))
            if other_glob != glob and not image.photo:
                return {other_glob: other, glob: name}
    return {}


def _valid_unicode(text: str) -> str:
    """Replace lone surrogates, which JSON can spell but UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()

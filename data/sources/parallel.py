"""Parallel text, as Multi30k has it: line n of each caption file goes with line n of a list."""

import re
import shlex
from collections.abc import Sequence

from data.errors import InputError, first_few
from data.members import Member
from data.sources.caption_set import CaptionSet, ReadOptions, split_named_in
from data.sources.cells import is_prose
from data.sources.parts import matches
from data.sources.split_lists import names_in
from data.text import read_text, split_lines

FORM = "parallel text files"

# .txt, or a language's code, before which a caption's number may come: val.1.en
_TEXT_SUFFIX = re.compile(r"\.(txt|lst|list|[a-z]{2})")
_NOT_TEXT = (".md", ".py", ".sh", ".gz", ".xz", ".pt", ".db")
_NAMES_OR_CAPTIONS = re.compile(
    r"images?|imgs?|photos?|(file)?names?|files?|ids|list|captions?|caps|\.txt$|\.\d(?=\.|$)|[._-]"
)
_MOST_FILES = 200


def read(members: Sequence[Member], options: ReadOptions) -> dict[str, CaptionSet]:
    """A set for each list of names that has caption files, by a name that tells its split."""
    texts = [m for m in members if _TEXT_SUFFIX.fullmatch(m.suffix) and m.suffix not in _NOT_TEXT]
    if len(texts) > _MOST_FILES:
        return {}
    lists = [file for file in texts if names_in(file, options)]
    groups: dict[Member, list[Member]] = {}
    for file in texts:
        is_asked = not options.match or matches(file.name, options.match)
        if file not in lists and is_asked and (names := _list_for(file, lists)):
            lines = list(filter(None, _lines(file, options)))
            if 2 * sum(map(is_prose, lines)) > len(lines):
                groups.setdefault(names, []).append(file)
    return {names.name: _read(names, files, options) for names, files in groups.items()}


def _list_for(file: Member, lists: list[Member]) -> Member | None:
    """The list whose name begins the file's: val_images.txt for val.1.en."""
    own = _stem(file)
    if own.startswith(("readme", "licen")):
        return None
    split = split_named_in(file.path.name)
    fitting = [
        names
        for names in lists
        if own.startswith(_stem(names)) and split_named_in(names.path.name) == split
    ]
    return max(
        fitting, key=lambda n: (len(_stem(n)), n.path.parent == file.path.parent), default=None
    )


def _stem(file: Member) -> str:
    return _NAMES_OR_CAPTIONS.sub("", file.path.name.lower())


def _read(names: Member, files: list[Member], options: ReadOptions) -> CaptionSet:
    kinds = {re.sub(r"\d+", "*", file.path.name): file for file in files}
    if len(kinds) > 1:
        first, *others = kinds.values()
        # It must pick this kind of file in every split.
        is_apart = any(other.path.parent != first.path.parent for other in others)
        endings = (f"*{first.suffix}", "*" + "".join(first.path.suffixes))
        globs = [f"{first.path.parent}/{ending}" for ending in endings] if is_apart else endings
        fitting = (glob for glob in globs if not any(matches(o.name, glob) for o in others))
        example = next(fitting, next(iter(kinds)))
        raise InputError(
            f"{names.label} has more than one set of parallel captions: "
            f"{first_few(file.name for file in kinds.values())}. "
            f"Pick one with --match, as in --match {shlex.quote(example)}."
        )
    found, listed = CaptionSet(FORM), _lines(names, options)
    for file in files:
        captions = _lines(file, options)
        if len(captions) != len(listed):
            raise InputError(
                f"{file.label} has {len(captions):,} lines, but {names.name} has {len(listed):,}. "
                "Give parallel files the same number, so that line n of each is the same photo's."
            )
        for number, (name, caption) in enumerate(zip(listed, captions, strict=True), start=1):
            if name or caption:
                found.add(name, [caption], f"{names.label}, line {number}")
    found.fields = {"photo": names.name, "caption": first_few(file.name for file in files)}
    return found


def _lines(file: Member, options: ReadOptions) -> list[str]:
    """A blank line counts, or every later caption would move to the photo before it."""
    return [line.strip() for line in split_lines(read_text(file, options.encoding).rstrip())]

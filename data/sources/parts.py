"""One caption set from several files or sheets, which differ by split or by shard."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import PurePosixPath

from data.errors import InputError, first_few
from data.sources.caption_set import SPLIT_WORDS, CaptionSet, ReadOptions, split_named_in

_PART_OF_A_NAME = re.compile(
    "|".join([r"\d+-of-\d+(-[0-9a-f]+)?", r"\d+(?=\.parquet)", *sorted(SPLIT_WORDS, reverse=True)]),
    re.IGNORECASE,
)


def matches(name: str, glob: str) -> bool:
    return fnmatch(name, glob) or fnmatch(name.rpartition("/")[2], glob)


def joined(parts: Mapping[str, CaptionSet], label: str, options: ReadOptions) -> CaptionSet:
    """`parts` are keyed by their paths in the folder, or by their sheets' names."""
    found = CaptionSet(next(iter(parts.values())).form)
    for name, part in parts.items():
        path = PurePosixPath(name)
        named = next(filter(None, map(split_named_in, [path.stem, *path.parts[-2::-1]])), None)
        if options.ignores_splits or len(parts) == 1 or any(i.split for i in part.images):
            named = None
        # Hugging Face's metadata files name photos from their own folder.
        prefix = f"{path.parent}/" if path.stem == "metadata" and path.parent.name else ""
        for image in part.images:
            own_name = found.name_for(prefix + image.name, image.photo)
            known = found.add(own_name, [], f"{label}, {name}", image.split or named)
            found.by_name[known.name] = replace(
                image, name=known.name, split=known.split, captions=known.captions + image.captions
            )
        for (noun, why), names in part.left_out.names.items():
            found.left_out.add(noun, why, names)
        fields = part.fields | ({"split": f"the names {first_few(parts)}"} if named else {})
        for role, field in fields.items():
            if field not in (earlier := found.fields.get(role, "")).split(" or "):
                found.fields[role] = " or ".join(filter(None, [earlier, field]))
    return found


def require_one_set(names: Iterable[str], label: str) -> None:
    families = {_PART_OF_A_NAME.sub("*", PurePosixPath(name).name): name for name in names}
    if len({family.lower() for family in families}) > 1:
        example = shlex.quote(re.sub(r"\*[*-]*", "*", next(iter(families))))
        raise InputError(
            f"{label} holds more than one set of captions: {first_few(families.values(), 5)}. "
            f"Pick one with --match, as in --match {example}."
        )

"""Refusing a source whose texts are not captions, or cannot be references of one another."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

import regex

from data.captions.caption_set import CaptionSet
from data.captions.chat import is_request
from data.captions.names import has_photo_extension
from data.errors import InputError
from data.store.tokenizer import tokenize

_Item = TypeVar("_Item")

_MOST_TO_LOOK_AT = 1_000
_FEW_IMAGES = 50
FEWEST_WORDS = 3
"""Texts that usually have fewer words may be labels."""

# What stands where no caption was written: a stock word, or DreamBooth's one prompt for a subject.
_PLACEHOLDER = re.compile(
    r"\W*(?:(?:an? |no |the |your )?(?:image|photo|picture|caption|description|text|alt text)"
    r"(?: yet| here| available| provided)?|placeholder|untitled|unknown|todo|tbd|lorem ipsum.*"
    r"|.*\b(?:sks|ohwx|tok)\b.*)\W*",
    re.IGNORECASE,
)
_SPEAKS_OF_THE_TASK = re.compile(r"\b(?:this|the) (?:image|photo|picture)|caption|descri|:$", re.I)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
PHOTOS, ADDRESSES = "photos' names", "web addresses or paths"
_QUESTIONS = "questions or instructions"
_KINDS = {
    kind: re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {
        "numbers": r"(?=\D*\d)(?:[\W\d_]|(?<=\d)e(?=[-+]\d))+",
        ADDRESSES: r"(?:\w+://|www\.|data:\w+/|/|[a-z]:\\)\S+",
        "dates": rf"(?=.*\d{{4}})(?:[\W\d]|{_MONTH}|{_DAY}|st|nd|rd|th|[ap]m|utc|gmt|t|z)++",
        "ids": r"(?=\D*\d)[!-~]+",
        "True or False": r"true|false|yes|no",
        "boxes with labels": r"(?!an? )[a-z_ -]{1,40}(?:[\s,;]++-?\d++(?:\.\d+)?){4,}+.*",
    }.items()
}
_LETTER, _LATIN = regex.compile(r"\p{L}"), regex.compile(r"\p{Latin}")


def check_captions(found: CaptionSet, label: str, is_asked_for: bool) -> None:
    """Refuse texts that cannot be the photos' captions.

    `is_asked_for` is whether --caption-column chose them, as it may for number plates or dates.
    """
    images = [image for image in found.images if any(image.captions)]
    texts = [caption for image in images for caption in image.captions if caption]
    taken = f"{label} ({found.fields.get('caption')})"
    if len(images) > 2:
        _refuse_one_text(texts, len(images), taken)
    if is_asked_for:
        return
    field = found.fields["caption"].partition(",")[0]
    # In a field that is called `caption`, "red circle" is a short caption and no label.
    fewest_words = 2 if "caption" in field.casefold() else FEWEST_WORDS
    if kind := other_kind_of(texts) or _as_labels(texts, len(images), fewest_words):
        raise InputError(
            f"{taken} has {kind}, and no captions. Give a source with captions, or name their "
            "column with --caption-column, which takes any text."
        )
    several = _spread([image.captions for image in images if len(image.captions) > 1])
    mixed = [pair for own in several if (pair := _in_two_scripts(own))]
    if len(mixed) > 2 and 2 * len(mixed) > len(several):
        one, other = mixed[0]
        raise InputError(
            f"{taken} gives its photos captions in several languages, such as {one[:40]!r} and "
            f"{other[:40]!r}, which cannot be references of one another. Keep one language, or "
            "add a `language` field and pick one with --caption-column."
        )


def _refuse_one_text(texts: list[str], images: int, taken: str) -> None:
    """Refuse a prompt or a placeholder that stands for most captions, and one text for all.

    A few photos may really share their one caption, as in a set that only tries the commands out.
    """
    [(text, uses)] = Counter(texts).most_common(1)
    is_usual, is_all = 2 * uses > len(texts), uses == len(texts)
    if (is_usual and (is_request(text) or _PLACEHOLDER.fullmatch(text))) or (
        is_all and (images > _FEW_IMAGES or _SPEAKS_OF_THE_TASK.search(text))
    ):
        share = "Every caption" if is_all else "The usual caption"
        raise InputError(
            f"{share} of {taken} is {text[:80]!r}, as a prompt or a placeholder would be. "
            "Give a source that describes each photo, or choose a field with --caption-column."
        )


def other_kind_of(
    texts: Sequence[str], among: Sequence[str] = (PHOTOS, _QUESTIONS, *_KINDS)
) -> str | None:
    """What most of the texts are, with an example, if not captions: "numbers, such as '7'"."""
    texts = _spread([text for text in texts if text])
    others = [(kind, text) for text in texts if (kind := _kind_of(text)) in among]
    if 2 * len(others) <= len(texts):
        return None
    kind, example = others[0]
    return f"{kind}, such as {example[:60]!r}"


def _as_labels(texts: list[str], images: int, fewest_words: int) -> str | None:
    """As `other_kind_of`, for a few short texts that sort the images into classes."""
    classes = set(texts)
    if not 1 < len(classes) <= images / 2:
        return None
    words = [tokenize(text) for text in classes]
    short = sum(len(own) < fewest_words and own[:1] not in (["a"], ["an"]) for own in words)
    return f"labels, such as {texts[0][:60]!r}" if 2 * short > len(classes) else None


def _kind_of(text: str) -> str | None:
    if " " not in text and has_photo_extension(text):
        return PHOTOS
    if is_request(text):
        return _QUESTIONS
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(text)), None)


def _in_two_scripts(captions: list[str]) -> tuple[str, str] | None:
    """A caption in Latin letters and one that is mostly in others, if there are both.

    One in between is neither, since other scripts borrow Latin names, and English may quote a sign.
    """
    if all(map(str.isascii, captions)):
        return None
    shares = {
        text: len(_LATIN.findall(text)) / letters
        for text in captions
        if (letters := len(_LETTER.findall(text)))
    }
    latin = next((text for text, share in shares.items() if share >= 0.8), None)
    other = next((text for text, share in shares.items() if share < 0.5), None)
    return (latin, other) if latin and other else None


def _spread(items: list[_Item]) -> list[_Item]:
    return items[:: 1 + len(items) // _MOST_TO_LOOK_AT]

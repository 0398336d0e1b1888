"""Which of a photo's records are its references: not repeats, nor answers to other questions."""

import re
from collections import Counter
from collections.abc import Iterable
from math import gcd
from typing import NamedTuple

from data.captions.caption_set import REPEATED, LeftOut
from data.errors import InputError, first_few

_PHOTO = r"(?:th(?:e|is) )?(?:image|photo|picture|scene|snapshot|\S*\d\S*)"
_ASKS_FOR_A_CAPTION = re.compile(
    r"caption|d[eé]scri|décri|beschreib|opisz|опиши|描述|説明|summar|alt.?text|narrat"
    r"|interpretation|overview|(?:account|explanation) of|visual content|elaborate|key elements"
    rf"|analy[sz]e {_PHOTO} in|(?:going on|happening) in {_PHOTO}\W*$|is {_PHOTO} about"
    r"|(?:one|single|a) (?:short )?(?:sentence|line)"
    rf"|(?:about|explain|analy[sz]e) {_PHOTO}\W*$|what (?:do|can) you see|what (?:does )?{_PHOTO} "
    rf"(?:show|depict)|what(?: is|'s) (?:in (?:it|{_PHOTO})|(?:shown|depicted|happening|going on"
    rf"|this|it)(?: here| in {_PHOTO})?\W*$)"
)
_ASKS_FOR_ELSE = re.compile(
    r"^\W*(?:v?qa|refer|grounding|ocr|detection|identify)\b|bounding box|coordinates|\bregion\b"
    r"|single word|\btranslate\b"
)
_QUESTION = re.compile(r"[?\uff1f]|^(?:what|where|who|which|why|when|how|is|are|does|do|count)\b")


class Entry(NamedTuple):
    """What one record says of its photo."""

    captions: tuple[str, ...]
    language: str = ""
    question: str = ""
    """What was asked, if the captions are a model's or a person's answer."""
    number: str = ""
    """The caption's number among its photo's, if the source gives one."""

    @property
    def key(self) -> tuple[str, ...]:
        """What an entry has in common with one that repeats it."""
        return (self.number, *sorted(self.captions))


Entries = dict[str, list[Entry]]
"""Each photo's entries, by its name."""


def is_other_question(question: str) -> bool:
    """Whether a prompt clearly asks for something other than a caption."""
    question = question.casefold()
    if _ASKS_FOR_ELSE.search(question):
        return True
    return bool(_QUESTION.search(question)) and not _ASKS_FOR_A_CAPTION.search(question)


def require_one_language(entries: Entries, field: str, label: str) -> None:
    """Refuse a photo with captions in several languages. `field` is where the captions are."""
    for name, own in entries.items():
        if len({entry.language for entry in own if entry.language and any(entry.captions)}) > 1:
            every = Counter(e.language for own in entries.values() for e in own if e.language)
            languages = [language for language, _ in every.most_common()]
            raise InputError(
                f"{label} has captions in the languages {first_few(languages, 10)}, and those of "
                f"{name} would be references of one another. Choose one language, as in "
                f"--caption-column {field}.{languages[0]}."
            )


def without_other_answers(
    entries: Entries, label: str, left_out: LeftOut, is_asked_for: bool
) -> Entries:
    """Leave out the answers to questions that do not ask for a caption.

    Prompts often vary in wording alone, so they are told apart by what they ask for. Where that is
    unclear, a photo may have only one. `is_asked_for` is whether --caption-column chose them.
    """
    questions = dict.fromkeys(entry.question for own in entries.values() for entry in own)
    if len(questions) < 2:
        return entries
    others = set(filter(is_other_question, questions))
    if len(others) == len(questions):
        if not is_asked_for:
            raise InputError(
                f"{label} holds answers to questions such as {_quoted(questions)}, and no "
                "captions. Give a source with captions, or name their field with --caption-column."
            )
        others = set()
    kept = {}
    for name, own in entries.items():
        kept[name] = [entry for entry in own if entry.question not in others]
        left_out.add("answer", "to another question", [name] * (len(own) - len(kept[name])))
        asked = dict.fromkeys(entry.question for entry in kept[name] if entry.question)
        if len(asked) > 1 and not all(_ASKS_FOR_A_CAPTION.search(q.casefold()) for q in asked):
            raise InputError(
                f"{label} has answers to different questions about {name}: {_quoted(asked)}. They "
                "would be references of one another. Keep only the records that ask for a caption."
            )
    return kept


def without_repeats(entries: Entries, left_out: LeftOut) -> dict[str, list[str]]:
    """Each photo's captions, less those that are there only because a record repeats another.

    Two annotators may write the same sentence, and both count. So a lone caption is a repeat only
    if the whole file repeats itself, as with a row for each object in a photo. A list always is.
    """
    several = [own for own in entries.values() if len(own) > 1]
    is_repetitive = len(several) > 2 and all(_times_repeated(own) > 1 for own in several)
    captions: dict[str, list[str]] = {}
    for name, own in entries.items():
        if len(own) > 1 and (is_repetitive or any(len(entry.captions) > 1 for entry in own)):
            given = sum(len(entry.captions) for entry in own)
            own = _first_uses(own, _times_repeated(own) if is_repetitive else 1)
            repeats = given - sum(len(entry.captions) for entry in own)
            left_out.add("caption", REPEATED, [name] * repeats)
        captions[name] = [caption for entry in own for caption in entry.captions]
    return captions


def _times_repeated(entries: list[Entry]) -> int:
    """How many times over the entries say the same: 2 for a, b, a, b, and 1 for a, a, b."""
    return gcd(*Counter(entry.key for entry in entries).values())


def _first_uses(entries: list[Entry], times: int) -> list[Entry]:
    """The first of each list of captions, and the first 1/`times` of each lone caption's uses."""
    uses, seen, kept = Counter(entry.key for entry in entries), Counter[tuple[str, ...]](), []
    for entry in entries:
        seen[entry.key] += 1
        if seen[entry.key] <= (1 if len(entry.captions) > 1 else uses[entry.key] // times):
            kept.append(entry)
    return kept


def _quoted(questions: Iterable[str]) -> str:
    return first_few((repr(question[:60]) for question in questions), 2)

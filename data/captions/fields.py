"""Which field of a file's records is the photo, the caption, the split, the id and the group.

Flags come first, then the fields' names, then what a sample of the records holds.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from data.captions.caption_set import SPLIT_WORDS, NotCaptionsError, ReadOptions
from data.captions.cells import (
    FieldPath,
    Record,
    cells_at,
    dotted,
    image_name,
    is_number,
    is_photo,
    is_prose,
    is_yes,
    is_yes_or_no,
    language_name,
    looks_like_name,
)
from data.captions.chat import is_request
from data.captions.checks import FEWEST_WORDS
from data.captions.headings import (
    ANSWER,
    CAPTION,
    IDS,
    IMAGES,
    LABEL,
    LANGUAGES,
    METADATA,
    PROMPT,
    QUESTIONS,
    SPLITS,
    TASKS,
    letters,
    names_captions,
)
from data.captions.names import base_name
from data.captions.references import is_other_question
from data.captions.sample import Sample
from data.errors import InputError, first_few
from data.store.reader import Split
from data.store.tokenizer import tokenize


@dataclass(frozen=True)
class Fields:
    """The paths at which a file's records hold the photo, captions, split, id and group."""

    image: FieldPath
    captions: list[FieldPath]
    lists_words: bool
    """Whether a list in a caption field is one caption's words, and not several captions."""
    split: FieldPath | None
    split_flags: dict[FieldPath, Split]
    """In place of `split`: True/False fields, and the split that each stands for."""
    id: FieldPath | None
    group: FieldPath | None
    language: FieldPath | None
    wanted_language: str | None
    """The language that --caption-column picks. Records in any other are left out."""
    question: FieldPath | None
    """Where a record says what was asked, if its caption is an answer."""


def choose_fields(records: Sequence[Record], options: ReadOptions, label: str) -> Fields:
    """Choose the fields from a sample of the records. An ambiguous choice is left to the user."""
    sample = Sample(records, label, options.group_column)
    images = _image_fields(sample, options.image_column)
    language = next(iter(_first_known(sample.free, LANGUAGES)), None)
    typed, wanted = _field_and_language(sample, options.caption_column, language)
    captions = _caption_fields(sample, typed, images)
    if not images or not captions:
        raise NotCaptionsError(
            f"{label} has no column of {'captions' if images else 'image names'} that captune can "
            f"tell among {sample.listed}. Name them with --image-column and --caption-column."
        )
    for what, several, count in (
        ("image", images, len(images)),
        ("caption", captions, len(set(map(_family, captions)))),
    ):
        if count > 1:
            raise InputError(
                f"{label}: the {what}s could be in any of the columns "
                f"{first_few(map(dotted, several), 10)}. Choose with --{what}-column."
            )
    _refuse_other_text(sample, captions[0], is_asked_for=bool(typed))
    split, flags = (
        (None, {}) if options.ignores_splits else _split_fields(sample, options.split_column)
    )
    lists_words = all(map(sample.lists_words, captions))
    source_id = _id_field(sample, options.id_column, images[0])
    group = sample.one_asked(options.group_column, "group") if options.group_column else None
    question = _question_field(sample, captions)
    return Fields(
        images[0], captions, lists_words, split, flags, source_id, group, language, wanted, question
    )


def is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether a row names both an image column and a caption column."""
    words = [cell.strip().casefold() for cell in cells if cell.strip() and not is_photo(cell)]
    # An image's heading has no digit, since `img01` is a photo's name. A caption's may: `caption1`.
    images = (letters(word) in IMAGES and not re.search(r"\d", word) for word in words)
    asked_image, asked_caption = (
        {text, text.partition(".")[0]}
        for text in ((f or "").casefold() for f in (options.image_column, options.caption_column))
    )
    return (any(images) or not asked_image.isdisjoint(words)) and any(
        names_captions(word) or {word, word.rstrip("0123456789_- ")} & (asked_caption - {""})
        for word in words
    )


def _split_flagged_by(heading: object) -> Split | None:
    """The split of a True/False column such as `train` or `is_valid`."""
    return SPLIT_WORDS.get(re.sub("^(is|in|split)|(set|split|image)$", "", letters(heading)))


def _image_fields(sample: Sample, typed: str | None) -> list[FieldPath]:
    """The fields that could name the photo. `typed` is the value of --image-column."""
    paths = sample.asked(typed, "image") if typed else sample.free
    if photos := sample.mostly(is_photo, paths):
        # Label Studio names each photo twice, with and without its folder. Keep the longer name.
        by_length = sorted(photos, key=lambda path: len(str(sample.values(path)[0])))
        distinct = {tuple(base_name(image_name(v)) for v in sample.values(p)): p for p in by_length}
        return _first_known(photos, IMAGES) or [p for p in photos if p in distinct.values()]
    found = _first_known(paths, IMAGES) or sample.mostly(looks_like_name, paths)
    return found or (paths if typed else [])


def _caption_fields(sample: Sample, typed: str | None, images: list[FieldPath]) -> list[FieldPath]:
    """The fields that could hold the captions. `typed` is the value of --caption-column.

    Fields with a caption's or an answer's heading come first, if their text varies. Otherwise all
    fields of prose are returned, so that the caller asks the user if there are several.
    """
    if typed and len(asked := sample.asked(typed, "caption")) == 1:
        return asked
    others = asked if typed else [path for path in sample.free if path not in images]
    # A nested `type` only describes the text beside it, as in {"type": "text", "text": ...}.
    others = [path for path in others if path[1:][-1:] != ("type",)]
    prose = sample.mostly(is_prose, others)
    texts = prose + [path for path in others if path not in prose and sample.lists_words(path)]
    plain = [path for path in others if not sample.mostly(is_number, [path])]
    named = _named(CAPTION, plain, texts)
    if not any("caption" in _family(path) for path in named):
        named += [path for path in _named(ANSWER, prose, prose) if path not in named]
    prompts = _named(PROMPT, plain, texts)
    named = [path for path in named if path not in prompts]
    repeated = [path for path in texts if images and sample.repeats(path, images[0])]
    if varied := {_family(path) for path in named if path not in repeated}:
        return [path for path in named if _family(path) in varied]
    # Text that repeats, or a prompt, is the caption only if no other text could be.
    fallback = named or [path for path in prompts if path not in repeated]
    rest = [path for path in prose or texts if path not in (*named, *prompts)]
    if fallback:
        rivals = [path for path in rest if path in prose and path not in repeated]
        return fallback + [path for path in rivals if "negat" not in _family(path)]
    return rest or (others if typed else [])


def _field_and_language(
    sample: Sample, typed: str | None, language: FieldPath | None
) -> tuple[str | None, str | None]:
    """Part --caption-column into a field and a value of `language`: `caption.en`, or just `en`."""
    if not typed or not language or sample.matching(typed):
        return typed, None
    field, _, wanted = typed.strip().rpartition(".")
    known = {language_name(value) for value in sample.values(language)}
    # The sample may lack a rare language, which a field's name before it marks as one all the same.
    if language_name(wanted) in known or (field and sample.matching(field)):
        return field or None, language_name(wanted)
    return typed, None


def _refuse_other_text(sample: Sample, path: FieldPath, *, is_asked_for: bool) -> None:
    """Refuse a field that is the best there is, but holds labels, boxes or the like."""
    values, heading = sample.values(path), letters(path[-1])
    cells = (cell for record in sample.records for cell in cells_at(record, path))
    lengths = [len(cell) for cell in cells if isinstance(cell, list)]
    kind = None
    if lengths and sample.mostly(_is_json_number, [path]):
        kind = "lists of numbers"
    elif not is_asked_for and sample.lists_words(path) and median(lengths) <= FEWEST_WORDS:
        kind = "lists of labels"
    elif is_asked_for or not values or any(CAPTION.fullmatch(letters(key)) for key in path[:1]):
        return
    elif METADATA.fullmatch(heading):
        kind = "other facts"
    elif LABEL.fullmatch(heading) and median(len(tokenize(str(v))) for v in values) < FEWEST_WORDS:
        kind = "labels"
    if kind:
        raise NotCaptionsError(
            f"{sample.label} has no captions that captune can tell: {dotted(path)} holds {kind}, "
            f"such as {str(values[0])[:60]!r}. Give a file with captions, or name their column "
            f"with --caption-column, among {sample.listed}."
        )


def _is_json_number(cell: object) -> bool:
    return isinstance(cell, int | float)


def _question_field(sample: Sample, captions: list[FieldPath]) -> FieldPath | None:
    """The field that says what each record asked: its task, or else its question."""
    others = [path for path in sample.free if path not in captions]
    for path in _first_known([path for path in others if len(path) == 1], TASKS):
        if any(is_other_question(str(value)) for value in sample.values(path)):
            return path
    if any("caption" in _family(path) or CAPTION.fullmatch(_family(path)) for path in captions):
        return None  # A question beside a caption is about the photo, and not what was answered.
    worded = sample.mostly(lambda cell: is_prose(cell) or is_request(str(cell)), others)
    return next(iter(_first_known(worded, QUESTIONS)), None)


def _named(
    name: re.Pattern[str], paths: list[FieldPath], texts: list[FieldPath]
) -> list[FieldPath]:
    """The paths whose keys match `name` best: at the first key, and then at the last.

    So `sentences.raw` beats `sentences.tokens`, which beats `meta.text`. A path with a key that
    does not match must be among `texts`.
    """
    marks = {path: [bool(name.fullmatch(letters(key))) for key in path] for path in paths}
    ranks = {
        path: (mark[0], mark[-1])
        for path, mark in marks.items()
        if all(mark) or (any(mark) and path in texts)
    }
    return [path for path, rank in ranks.items() if rank == max(ranks.values())]


def _split_fields(
    sample: Sample, typed: str | None
) -> tuple[FieldPath | None, dict[FieldPath, Split]]:
    """The field that names each record's split, or else the True/False fields for each split."""
    paths = sample.asked(typed, "split") if typed else sample.free
    if known := _first_known([p for p in paths if len(p) == 1], SPLITS):
        return known[0], {}
    named = {path: split for path in paths if (split := _split_flagged_by(path[-1]))}
    flags = {p: split for p, split in named.items() if all(map(is_yes_or_no, sample.values(p)))}
    if any(map(sample.values, flags)) and (
        typed or len(flags) > 1 or _is_plausible_split(sample, flags)
    ):
        return None, flags
    words = sample.mostly(lambda cell: str(cell).strip().lower() in SPLIT_WORDS, paths)
    return next(iter(paths if typed else words), None), {}


def _is_plausible_split(sample: Sample, flags: dict[FieldPath, Split]) -> bool:
    """Whether a lone flag leaves most rows for training. If not, `valid` may be about quality."""
    [(path, split)] = flags.items()
    share = sum(map(is_yes, sample.values(path))) / len(sample.records)
    return share >= 0.5 if split == "train" else share <= 0.5


def _id_field(sample: Sample, typed: str | None, image: FieldPath) -> FieldPath | None:
    """The field of the image's id, if there is one. `typed` is the value of --id-column."""
    if typed:
        return None if typed.strip().lower() == "none" else sample.asked(typed, "id")[0]
    for parent in (image[:-1], ()):  # An id beside the photo's name is most likely the photo's.
        filled = [path for path in sample.free if path[:-1] == parent and sample.values(path)]
        bare = [path for path in filled if not any(map(is_photo, sample.values(path)))]
        if known := _first_known(bare, IDS):
            return known[0]
    return None


def _family(path: FieldPath) -> str:
    """A name that fields share if they differ only by a number, as caption_0 and caption_1 do."""
    return letters(dotted(path))


def _first_known(paths: Sequence[FieldPath], known: Sequence[str]) -> list[FieldPath]:
    """The field with the best of the `known` names. One at the top goes before any inside it."""
    names = {path: (_family(path), letters(path[-1])) for path in paths}
    return [p for part in (0, 1) for word in known for p in paths if names[p][part] == word][:1]

"""Sidecars: a text file or a JSON file for each photo, named after it.

A text file holds a caption on each line, or else one caption in paragraphs or wrapped lines.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from data.captions.caption_set import SPLIT_WORDS, CaptionSet, ReadOptions
from data.captions.cells import parse_cell
from data.captions.chat import answer_in
from data.captions.markup import without_list_marks
from data.captions.names import has_photo_extension, without_extension
from data.captions.records import RecordReader
from data.captions.sample import SAMPLE_SIZE
from data.errors import InputError, first_few
from data.io.archives import Member
from data.io.text import filled_lines, parse_json, read_texts
from data.store.reader import SPLITS, Split
from data.store.tokenizer import tokenize

TEXT_SUFFIXES = (".txt", ".caption", ".captions", ".cap")

_FILE_NAME, _TEXT_FILE = "the file's name", "the text file"
# The values of --caption-column that say what a caption is in a text file.
_UNITS = ("line", "file")

_BULLET = r"[ \t]*(?:[-*•]|\d{1,2}[.)])[ \t]"
# A heading, bold type, a list after other text, HTML's paragraphs, or a JSON object.
_STRUCTURE = re.compile(
    rf"^#{{1,6}} |\*\*\S|^(?!{_BULLET})[ \t]*+\S.*+\n(?:[ \t]*\n)*+{_BULLET}"
    r"|^<(?:p|ul|div|h\d)>$|</(?:p|h\d)>\s*+<|\A(?:\{\s*+\"|```)",
    re.MULTILINE,
)
_FULL_STOPS = tuple(".!?。")
_UNFINISHED = re.compile(r"(?:,|\b(?:a|an|the|of|and|with|its|their|is|are))$")
_HEADED_LINE = re.compile(r"^([^\W\d]+(?: [^\W\d]+)?): ", re.MULTILINE)
_TWO_SENTENCES = re.compile(r"[a-z]{3}[.!?] +[A-Z]|。.")


def find_sidecars(files: list[Member], members: list[Member]) -> tuple[list[Member], list[Member]]:
    """The text files and the JSON files that are named after a photo, or that come in pairs."""
    photos = {without_extension(m.name) for m in members if has_photo_extension(m.name)}
    texts = [file for file in files if file.suffix in TEXT_SUFFIXES]
    records = [file for file in files if file.suffix == ".json"]
    shared = set(map(without_suffix, texts)).intersection(map(without_suffix, records))
    pairs = shared if len(shared) > len(SPLITS) else set()

    def is_for_a_photo(file: Member) -> bool:
        name = without_suffix(file)
        return without_extension(name) in photos or name in pairs or file.suffix == ".caption"

    return list(filter(is_for_a_photo, texts)), list(filter(is_for_a_photo, records))


def read_sidecars(
    texts: list[Member], records: list[Member], label: str, options: ReadOptions
) -> CaptionSet:
    """Read the captions from `texts`, or from `records` if a flag names one of their fields."""
    if records and (not texts or options.caption_column not in (None, *_UNITS)):
        return _read_records(records, {}, label, options)
    found = _read_texts(texts, label, options)
    if not (records and options.group_column):
        return found
    captions = {image.name: image.captions for image in found.images}
    return _read_records(records, captions, label, replace(options, caption_column=_TEXT_FILE))


def without_suffix(file: Member) -> str:
    return file.name.rpartition(".")[0]


def _read_texts(files: list[Member], label: str, options: ReadOptions) -> CaptionSet:
    if len(set(map(without_suffix, files))) < len(files):
        suffixes = sorted({file.suffix for file in files})
        raise InputError(
            f"{label} has more than one text file for a photo: {first_few(suffixes)}. "
            f"Pick one kind with --match, as in --match '*{suffixes[0]}'."
        )
    texts = {
        file: "\n".join(answer_in(text, file.label).replace("\r\r", "\r").strip().splitlines())
        for file, text in zip(files, read_texts(files, options.encoding), strict=True)
    }
    unit = options.caption_column if options.caption_column in _UNITS else None
    is_whole = unit == "file" if unit else _hold_one_caption_each(texts)
    found = CaptionSet("a text file for each photo")
    for file, text in texts.items():
        if is_whole or (not unit and _STRUCTURE.search(text)):
            captions = [text]
        elif isinstance(listed := parse_cell(text), list):
            captions = list(map(str, listed))
        else:
            captions = [line for _, line in filled_lines(without_list_marks(text))]
        found.add(without_suffix(file), captions, file.label, _split_of(file))
    caption = "each file's text" if is_whole else "each line"
    found.fields = {"photo": _FILE_NAME, "caption": caption, "split": "the folders' names"}
    return found


def _hold_one_caption_each(texts: dict[Member, str]) -> bool:
    """Whether a file's lines make one caption, going by all such files. Refuses if unsure."""
    several = {file: text for file, text in texts.items() if "\n" in text}
    whole = [file for file, text in several.items() if _STRUCTURE.search(text) or _is_wrapped(text)]
    if 2 * len(whole) > len(several):
        return True
    unclear = list({*whole, *(file for file, text in several.items() if _has_parts(text))})
    if 4 * len(unclear) > len(several):
        raise InputError(
            f"{min(file.label for file in unclear)} may hold one caption in paragraphs or wrapped "
            "lines, or a caption on each line. Say which, with --caption-column file or "
            "--caption-column line."
        )
    return False


def _is_wrapped(text: str) -> bool:
    """Whether the lines break within sentences, and only where the next word would not fit."""
    lines = [line.strip() for line in text.split("\n")]
    width = max(map(len, lines))
    breaks = [(a, b) for a, b in pairwise(lines) if a and b and not a.endswith(_FULL_STOPS)]
    if any(_UNFINISHED.search(a) and not a.endswith(b[-1]) and b[0].islower() for a, b in breaks):
        return True
    is_punctuated = text[0].isupper() and text.endswith(_FULL_STOPS)
    are_full = all(len(a) + 1 + len(b.split()[0]) > width for a, b in breaks)
    return is_punctuated and are_full and any(b[0].islower() for _, b in breaks)


def _has_parts(text: str) -> bool:
    """Whether the lines or paragraphs look like parts of a whole, and not like rival captions."""
    lengths = [len(tokenize(line)) for _, line in filled_lines(without_list_marks(text))]
    if min(lengths) == 1 < max(lengths) / 4 or len(set(_HEADED_LINE.findall(text))) > 1:
        return True
    first, *others = re.split(r"\n\s*\n", text)
    if not others:
        return False
    words = {word for word in tokenize(first) if len(word) > 3 or not word.isascii()}
    return bool(_TWO_SENTENCES.search(text)) or words.isdisjoint(tokenize(" ".join(others)))


def _read_records(
    files: Sequence[Member], captions: dict[str, list[str]], label: str, options: ReadOptions
) -> CaptionSet:
    """Read JSON sidecars. Any `captions` from the text files become one more of their fields."""
    records = []
    for file, text in zip(files, read_texts(files, options.encoding), strict=True):
        content, name = parse_json(text, file.label), without_suffix(file)
        record = content if isinstance(content, dict) else {"caption": content}
        beside = {_TEXT_FILE: captions.get(name)} if captions else {}
        records.append(record | {_FILE_NAME: name} | beside)
    named = replace(options, image_column=_FILE_NAME, id_column=options.id_column or "none")
    reader = RecordReader("a JSON file for each photo", records[:SAMPLE_SIZE], named, label)
    for file, record in zip(files, records, strict=True):
        if (image := reader.add(record, file.name)) and not image.split:
            image.assign_split(_split_of(file), file.label)
    found = reader.finish()
    found.fields["split"] = found.fields["split"] or "the folders' names"
    return found


def _split_of(file: Member) -> Split | None:
    """The split that one of the file's folders is named after."""
    folders = (SPLIT_WORDS.get(folder.lower()) for folder in file.path.parent.parts)
    return next(filter(None, folders), None)

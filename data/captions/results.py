"""A model's captions, one for each image: COCO's results format, and the others in common use."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError, model_validator

from data.captions.caption_set import CaptionedImage, ReadOptions
from data.captions.cells import image_name, is_photo, looks_like_name, parse_cell
from data.captions.checks import ADDRESSES, PHOTOS, other_kind_of
from data.captions.fields import is_header
from data.captions.headings import letters
from data.captions.keys import Reading, Readings, choose_key_type
from data.captions.markup import clean_captions
from data.captions.parquet import is_parquet, records_in_parquet
from data.captions.tables import find_header, find_layout, records_in_table, sheets_of
from data.errors import InputError, first_few, first_problem
from data.io.archives import Member, is_workbook, refuse_tar
from data.io.other_forms import form_by_suffix
from data.io.text import is_json, is_json_lines, parse_lines, parse_whole, read_text, split_lines

_FORMS = (
    'Give a list or JSON lines of entries like {"image_id": 1, "caption": "a dog"}, a table or a '
    "workbook with such columns, an object from names to captions, or lines of a name, a tab and "
    "a caption."
)
# The names of an entry's fields, as `letters` writes them. In each tuple, earlier is better.
_NAMES = (
    "filename",
    "image",
    "imagename",
    "imagefile",
    "imagepath",
    "img",
    "photo",
    "file",
    "path",
)
_KEYS = ("imageid", "imgid", "cocoid", *_NAMES, "id", "name", "key", "questionid")
_PREDICTIONS = (
    *("prediction", "pred", "predicted", "predictedcaption", "predcaption", "generatedcaption"),
    *("generatedtext", "generated", "hypothesis", "candidate", "modeloutput", "modelresponse"),
)
# Beside a prediction these are the reference, as VLMEvalKit's `answer` is.
_ANSWERS = ("answer", "output", "response", "completion", "result")
_TEXTS = ("text", "captions", "description", "sentence")
_PROMPTS = ("prompt", "question", "instruction")
_REFERENCE = re.compile(r"^(ref|gt|gold|target)|truth", re.IGNORECASE)
_ZIP = re.compile(r"^.*\.zip:", re.IGNORECASE)  # `captune caption` puts it before a member's name.


@dataclass(frozen=True)
class Results:
    """A results file's captions, by each image's id or name."""

    captions: dict[str, str]
    file_names: dict[str, str]
    """By the same keys, the photo's name for each entry that gives one beside its id."""

    def positions_in(
        self, images: Sequence[CaptionedImage], keyed_by: str | None, file: Path
    ) -> Reading:
        """The position of each key's image, where it has one. Refuses two keys for one image."""
        positions, key_at = self._match(images, keyed_by, str(file)), dict[int, str]()
        for key, position in positions.items():
            if key_at.setdefault(position, key) != key:
                raise InputError(
                    f"In {file}, {key_at[position]} and {key} are the same image. "
                    "Keep one caption for each image."
                )
        return positions

    def _match(self, images: Sequence[CaptionedImage], keyed_by: str | None, label: str) -> Reading:
        """Match results to images: by a file name beside each id, or else by their keys.

        Where the keys fit both as ids and as names, and then mean other images, the user must say.
        """
        readings = Readings.of(self.captions, images, keyed_by)
        named = Readings.of(self.file_names.values(), images).names
        if by_file := {key: named[name] for key, name in self.file_names.items() if name in named}:
            is_clear = not any(_may_be_an_id(images[position]) for position in by_file.values())
            if is_clear and len(by_file) == len(self.captions) and keyed_by != "ids":
                return by_file
            readings = Readings(images, by_file, readings.ids or readings.names)
        by_ids = choose_key_type(readings, keyed_by, label) == "ids"
        return readings.ids if by_ids else readings.names


def _may_be_an_id(image: CaptionedImage) -> bool:
    """Whether its source gives it only a number, which 8.tif would match just by chance."""
    return image.name.isdecimal() and image.source_id in (None, image.name)


def read_named_results(path: Path, encoding: str | None = None) -> Results:
    """Read a results file. `encoding` is used only if it is not Unicode."""
    try:
        results = TypeAdapter(list[_Result]).validate_python(
            _entries(Member.of_file(path), encoding)
        )
    except ValidationError as error:
        raise InputError(
            f"{path} is not a file of results ({first_problem(error)}). {_FORMS}"
        ) from error
    if not results:
        raise InputError(f"{path} holds no captions. Give a results file with at least one.")
    keys = [_ZIP.sub("", result.image_id) for result in results]
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(
            f"{path} has more than one caption for image {first_few(repeated)}. "
            "Keep one caption for each image."
        )
    answers = [result.caption.lstrip().removeprefix(result.prompt) for result in results]
    captions, _ = clean_captions(answers, str(path))
    # A model of number plates may write ids or numbers, but none writes these.
    if kind := other_kind_of(captions, among=(PHOTOS, ADDRESSES)):
        raise InputError(f"{path} has {kind}, where its captions should be. {_FORMS}")
    names = {key: _ZIP.sub("", r.file_name) for key, r in zip(keys, results, strict=True)}
    return Results(
        dict(zip(keys, captions, strict=True)), {k: name for k, name in names.items() if name}
    )


def _only_caption(value: Any) -> Any:
    if isinstance(value := parse_cell(value), list) and len(value) > 1:
        raise ValueError(f"an image has {len(value)} captions, where one is scored")
    if isinstance(value, list) and value:
        return _only_caption(value[0])
    if isinstance(value, dict):  # as a pipeline of transformers returns: {"generated_text": ...}
        texts = _caption_fields(value) or list(value)
        return _only_caption(value[texts[0]]) if len(texts) == 1 else value
    return value


class _Result(BaseModel):
    """One entry of a results file, under any of the usual names for its fields."""

    image_id: Annotated[str, BeforeValidator(lambda value: image_name(value) or value)]
    caption: Annotated[str, BeforeValidator(_only_caption)]
    file_name: str = ""
    prompt: str = ""
    """What the model was asked, which it may have repeated."""

    @model_validator(mode="before")
    @classmethod
    def _find_fields(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        if len(texts := _caption_fields(entry)) > 1:  # One of them is probably the reference.
            raise ValueError(f"the model's caption could be {' or '.join(texts)}: keep only that")
        found = {"caption": entry[texts[0]]} if texts else {}
        keys = _fields_named(_KEYS, entry)
        if keys:
            found["image_id"] = entry[keys[0]]
        names = (image_name(entry[key]) for key in _fields_named(_NAMES, entry) if key != keys[0])
        prompts = (entry[key] for key in _fields_named(_PROMPTS, entry))
        return found | {
            "file_name": next(filter(is_photo, names), ""),
            "prompt": next((text.strip() for text in prompts if isinstance(text, str)), ""),
        }


def _fields_named(known: tuple[str, ...], fields: Iterable[str]) -> list[str]:
    """Those of `fields` that have a `known` name, best first."""
    return sorted((f for f in fields if letters(f) in known), key=lambda f: known.index(letters(f)))


def _caption_fields(fields: Collection[str]) -> list[str]:
    """The fields that could hold the model's caption."""
    rivals = _fields_named(_PREDICTIONS, fields) or _fields_named(_ANSWERS, fields)
    return _fields_named(("caption",), fields) + rivals or _fields_named(_TEXTS, fields)


def _is_header(cells: list[str]) -> bool:
    """Whether a row names a column of images and one of captions. `img01` is no heading."""
    keys = [key for key in _fields_named(_KEYS, cells) if not looks_like_name(key)]
    return bool(keys and _caption_fields(cells))


def _entries(file: Member, encoding: str | None) -> Any:
    """The entries of a results file in any of its forms, not yet validated."""
    refuse_tar(file)
    if is_parquet(file):
        return records_in_parquet(file)
    if is_workbook(file):
        return _workbook_entries(file)
    text = read_text(file, encoding)
    if is_json(text):
        return _json_entries(text, file.label)
    if "\t" not in text and (form := form_by_suffix(file.suffix)):
        raise InputError(f"{file.label} is {form}")
    return _table_entries(text, file.label)


def _workbook_entries(file: Member) -> list[dict[str, Any]]:
    sheets = {title: text for title, text in sheets_of(file) if text.strip()}
    headed = [title for title, text in sheets.items() if find_header(text, _is_header)]
    if len(titles := headed or list(sheets)) > 1:
        raise InputError(
            f"{file.label} is a workbook whose results could be in any of the sheets "
            f"{first_few(titles)}. Save the one to score as a file of its own."
        )
    labels = {title: f"The workbook {file.label}, sheet {title}" for title in titles}
    return [entry for title in titles for entry in _table_entries(sheets[title], labels[title])]


def _table_entries(text: str, label: str) -> list[dict[str, Any]]:
    """The rows of a table with a header, or else of two columns: the image and its caption."""
    if layout := find_header(text, _is_header):
        return records_in_table(text, layout, _caption_fields(layout.headings), label)
    layout = None if "\t" in text else find_layout(text, ReadOptions())
    if layout and len(layout.headings) == 2 and not _REFERENCE.search(layout.headings[1]):
        rows = records_in_table(text, layout, layout.headings[1:], label)
        return [_entry(*row.values()) for row in rows]
    return _tab_separated(text, label)


def _json_entries(text: str, label: str) -> Any:
    if is_json_lines(text):
        return [entry for _, entry in parse_lines(text, label)]
    content = parse_whole(
        text, label, object_pairs_hook=lambda pairs: _without_repeated_keys(pairs, label)
    )
    if not isinstance(content, dict):
        return content
    for wrapper in ("annotations", "results", "predictions"):
        if isinstance(content.get(wrapper), list):
            return content[wrapper]
    if _is_header(list(content)):  # JSON lines, of which there is one
        return [content]
    return [_entry(key, value) for key, value in content.items()]


def _entry(key: str, value: Any) -> dict[str, Any]:
    """An entry from a key and its value, which may be a caption or an object, or a list of one.

    pycocoevalcap's scorers take {id: ["a dog"]}, and its tokenizer {id: [{"caption": ...}]}.
    """
    inner = value[0] if isinstance(value, list) and len(value) == 1 else value
    return (inner if isinstance(inner, dict) else {"caption": inner}) | {"image_id": key}


def _without_repeated_keys(pairs: list[tuple[str, Any]], label: str) -> dict[str, Any]:
    """Build a JSON object, refusing a repeated key. Python would silently keep the last value."""
    if len(content := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{label} has {key!r} twice in one object. Keep one.")
    return content


def _tab_separated(text: str, label: str) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    for number, line in enumerate(split_lines(text), start=1):
        cells = line.rstrip("\r").split("\t")
        if not line.strip() or (not entries and is_header(cells, ReadOptions())):
            continue
        if len(cells) < 2 or any(map(str.strip, cells[2:])):
            raise InputError(f"{label}, line {number} is not a result: {line[:60]!r}. {_FORMS}")
        entries.append(_entry(cells[0], cells[1]))
    return entries

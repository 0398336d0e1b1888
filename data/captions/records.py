"""Reading records into images with captions. JSON, tables, Parquet and workbooks all end here."""

import logging
from collections.abc import Sequence
from typing import Any

from data.captions.caption_set import (
    REPEATED,
    CaptionedImage,
    CaptionSet,
    NotCaptionsError,
    ReadOptions,
    read_split,
)
from data.captions.cells import (
    FieldPath,
    Record,
    as_question,
    cells_at,
    dotted,
    flag_on,
    group_name,
    image_name,
    is_blank,
    is_photo,
    is_prose,
    is_yes,
    language_name,
    question_before,
    values_at,
)
from data.captions.fields import choose_fields
from data.captions.headings import letters, names_captions
from data.captions.references import (
    Entries,
    Entry,
    require_one_language,
    without_other_answers,
    without_repeats,
)
from data.errors import InputError, first_few

log = logging.getLogger(__name__)

# Past this share, captions with no photo are no strays: a sheet may name each photo only once.
_MOST_NAMELESS = 0.25


class RecordReader:
    """Reads records by the fields that it chooses from a sample. `finish` gives the caption set."""

    def __init__(
        self, form: str, sample: Sequence[Record], options: ReadOptions, label: str
    ) -> None:
        self.found, self.label = CaptionSet(form), label
        self.fields = fields = choose_fields(sample, options, label)
        self._entries: Entries = {}
        self._nameless: list[str] = []
        self._is_asked_for = bool(options.caption_column)
        self._id = fields.id
        # A field called `id` or `key` may number the rows and not the images: see `_set_id`.
        self._id_is_a_guess = not options.id_column and letters(fields.id) in ("id", "key")
        self._has_folders = fields.image == ("filename",) and not any(
            is_photo(record.get("filepath")) for record in sample
        )
        splits = [fields.split] if fields.split else fields.split_flags
        self.found.fields = {
            "photo": dotted(fields.image),
            "caption": ", ".join(map(dotted, fields.captions)),
            "split": ", ".join(map(dotted, splits)),
            "id": dotted(fields.id or ()),
            "group": dotted(fields.group or ()),
        }
        if fields.lists_words:
            log.warning("Each list in %s holds single words, so it is read as one caption.", label)

    def names_in(self, record: Record) -> list[str]:
        """The names of the photos in a record. There is usually one."""
        cells = cells_at(record, self.fields.image)
        values = cells[0] if len(cells) == 1 and isinstance(cells[0], list) else cells
        names = [name for value in values if (name := image_name(value))]
        # Karpathy's files have the photo's folder in a field of its own.
        folder = self._has_folders and image_name(record.get("filepath"))
        return [f"{folder}/{name}" for name in names] if folder else names

    def add(self, record: Record, place: str, name: str | None = None) -> CaptionedImage | None:
        """Add a record, under `name` if one is given. `place` is its line or its number."""
        where, names = f"{self.label}, {place}", [name] if name else self.names_in(record)
        if not names:
            if any(map(is_prose, values_at(record, self.fields.captions[0]))):
                self._nameless.append(place)
            self.found.skip("row", f"of {self.label} in which no image is named", place)
            return None
        language = language_name(_one(record, self.fields.language)) if self.fields.language else ""
        if self.fields.wanted_language not in (None, language):
            self.found.skip("record", "in another language", names[0])
            return None
        captions = self._captions(record, names[0], where)
        if len(names) > 1:
            self._keep_first_photo(names, captions, where)
        image = self.found.add(names[0], captions, where)
        self._entries.setdefault(image.name, []).extend(
            self._as_entries(record, captions, language)
        )
        self._set_split(image, record, where)
        if self.fields.group:
            for cell in values_at(record, self.fields.group):
                image.assign_group(group_name(cell), where)
        if self._id:
            self._set_id(image, _one(record, self._id))
        if (index := image_name(record.get("imgid"))).isdecimal():
            image.feature_index = int(index)
        return image

    def finish(self) -> CaptionSet:
        """The caption set, in which each photo has only what can be references of one another."""
        found, left_out = self.found, self.found.left_out
        if len(self._nameless) > max(2, _MOST_NAMELESS * sum(map(len, self._entries.values()))):
            raise InputError(
                f"{self.label} has captions with no photo in {dotted(self.fields.image)}: "
                f"{first_few(self._nameless)}. Name the photo beside each of its captions, remove "
                "them, or check --image-column."
            )
        if wanted := self.fields.wanted_language:
            if not self._entries:
                raise NotCaptionsError(
                    f"{self.label} has no captions in {wanted!r}. Check --caption-column."
                )
            found.fields["caption"] += f", in the language {wanted}"
        require_one_language(self._entries, dotted(self.fields.captions[0]), self.label)
        entries = without_other_answers(self._entries, self.label, left_out, self._is_asked_for)
        for name, captions in without_repeats(entries, left_out).items():
            found.by_name[name].captions = captions
        return found

    def _as_entries(self, record: Record, captions: list[str], language: str) -> list[Entry]:
        """An entry for the record, or one for each question if it pairs several with answers."""
        if not self.fields.question:
            path = self.fields.captions[0]
            return [Entry(tuple(captions), language, question_before(record, path[:-1]))]
        questions = list(map(as_question, values_at(record, self.fields.question)))
        if len(questions) == len(captions):
            return [Entry((c,), language, q) for c, q in zip(captions, questions, strict=True)]
        return [Entry(tuple(captions), language, next(iter(questions), ""))]

    def _captions(self, record: Record, name: str, where: str) -> list[str]:
        reasons = [flag] if (flag := flag_on(record)) else []
        paths = [] if flag else self.fields.captions
        cells = [cell for path in paths for cell in cells_at(record, path, reasons)]
        for reason in reasons:
            self.found.skip("caption", reason, name)
        if len(paths) > 1:  # With a column for each caption, an image with fewer leaves blanks.
            cells = [cell for cell in cells if not is_blank(cell)] or [""]
        captions: list[str] = []
        for place, cell in enumerate(cells):
            if isinstance(cell, str):
                captions.append(cell)
            elif isinstance(cell, list) and self.fields.lists_words:
                captions.append(" ".join(_texts(cell, where)))
            elif isinstance(cell, list) and len(cell) > 1 and cell in cells[:place]:
                self.found.left_out.add("caption", REPEATED, [name] * len(cell))
            else:
                captions += _texts(cell, where)
        return captions

    def _keep_first_photo(self, names: list[str], captions: list[str], where: str) -> None:
        """Skip a record's photos after the first. Refuses it if it has several captions too."""
        if len(captions) > 1:
            raise InputError(
                f"{where} has {len(names)} photos and {len(captions)} captions, and does not say "
                "which belong together. If all describe the first photo, pass "
                f"--image-column {dotted(self.fields.image)}.0; or else give each its own record."
            )
        for name in names[1:]:
            self.found.skip("photo", "after a record's first", name)

    def _set_split(self, image: CaptionedImage, record: Record, where: str) -> None:
        if self.fields.split:
            image.assign_split(read_split(_one(record, self.fields.split), where), where)
        elif flags := self.fields.split_flags:
            splits = [split for path, split in flags.items() if is_yes(_one(record, path))]
            # A row with no flag set is for training, or for testing if the only flag is `train`.
            if not splits and ("train" not in flags.values() or len(flags) == 1):
                splits = ["test" if "train" in flags.values() else "train"]
            for split in splits:
                image.assign_split(split, where)

    def _set_id(self, image: CaptionedImage, cell: Any) -> None:
        """Set the image's id. A guessed id field is dropped once it gives an image two ids."""
        source_id = image_name(cell) or None
        if self._id_is_a_guess and image.source_id not in (None, source_id):
            self._id, self.found.fields["id"] = None, ""
            for known in self.found.images:
                known.source_id = None
        elif source_id:
            image.source_id = source_id
            # In a table every cell is text, so only JSON and Parquet tell "7" from 7.
            image.has_text_id = isinstance(cell, str) and self.found.form not in ("table", "sheet")


def _one(record: Record, path: FieldPath) -> Any:
    """The first value at `path`, or None if it is blank."""
    cell = record.get(str(path[0])) if len(path) == 1 else next(iter(cells_at(record, path)), None)
    return None if is_blank(cell) else cell


def _texts(cell: Any, where: str) -> list[str]:
    """The captions in a cell that is a list, a number or an object.

    An object gets here only from a record whose fields the sample did not show.
    """
    if isinstance(cell, dict):
        inner = [value for key, value in cell.items() if names_captions(str(key))]
        cell = inner[0] if len(inner) == 1 else cell
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, dict | list | bytes) for item in items):
        raise InputError(
            f"{where}: a caption is not text, but {str(cell)[:60]}. "
            "Give the path to its text, as in --caption-column caption.text."
        )
    return ["" if is_blank(item) else str(item) for item in items]

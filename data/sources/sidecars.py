"""A file for each photo, named after it: text with a caption on each line, or a JSON record."""

from collections.abc import Sequence
from dataclasses import replace

from data.members import Member
from data.sources.caption_set import SPLIT_WORDS, CaptionSet, ReadOptions, assign_split
from data.sources.records import RecordReader
from data.sources.sample import SAMPLE_SIZE
from data.store import Split
from data.text import filled_lines, parse_json, read_text

_NAME = "the file's name"


def read(files: Sequence[Member], options: ReadOptions) -> CaptionSet:
    found = CaptionSet("a text file for each photo")
    for file in files:
        captions = [line for _, line in filled_lines(read_text(file, options.encoding))]
        found.add(stem_of(file), captions, file.label, _split_of(file))
    found.fields = {"photo": _NAME, "caption": "each line", "split": "the folders' names"}
    return found


def read_json(files: Sequence[Member], label: str, options: ReadOptions) -> CaptionSet:
    records = []
    for file in files:
        content = parse_json(read_text(file, options.encoding), file.label)
        record = content if isinstance(content, dict) else {"caption": content}
        records.append(record | {_NAME: stem_of(file)})
    named = replace(options, image_column=_NAME, id_column=options.id_column or "none")
    reader = RecordReader("a JSON file for each photo", records[:SAMPLE_SIZE], named, label)
    for file, record in zip(files, records, strict=True):
        if (image := reader.add(record, file.name)) and not image.split:
            assign_split(image, _split_of(file), file.label)
    reader.found.fields["split"] = reader.found.fields["split"] or "the folders' names"
    return reader.found


def stem_of(file: Member) -> str:
    return file.name.rpartition(".")[0]


def _split_of(file: Member) -> Split | None:
    folders = (SPLIT_WORDS.get(folder.lower()) for folder in file.path.parent.parts)
    return next(filter(None, folders), None)

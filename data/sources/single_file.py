"""Choosing the reader for one file, by its content."""

from data.members import Member
from data.sources import json_forms, parquet, table
from data.sources.caption_set import CaptionSet, NotCaptionsError, ReadOptions
from data.sources.lines import DESCRIPTIONS, TOKEN_FILE
from data.text import read_text

KNOWN_FORMS = (
    "captune reads Flickr token files, CSV and other tables, COCO, Karpathy and BLIP JSON, "
    "JSON lines, Parquet, and a .txt for each photo. Save a spreadsheet as CSV."
)


def read_file(file: Member, options: ReadOptions) -> CaptionSet:
    if file.size and parquet.recognises(file):
        return parquet.read(file, options)
    text = read_text(file, options.encoding)
    if not text.strip():
        raise NotCaptionsError(f"{file.label} is empty. Give a file with captions in it.")
    if json_forms.recognises(text):
        return json_forms.read(text, file.label, options)
    layout = table.find_layout(text, options)
    has_header = layout is not None and layout.headings[-1] != str(len(layout.headings))
    if not has_header and TOKEN_FILE.recognises(text):
        return TOKEN_FILE.read(text, file.label)
    # Descriptions go before tables, since one with a comma also looks like a table's row.
    if (
        not has_header
        and DESCRIPTIONS.recognises(text)
        and (not layout or layout.separator != "\t")
    ):
        return DESCRIPTIONS.read(text, file.label)
    if layout:
        return table.read(text, layout, file.label, options)
    raise NotCaptionsError(
        f"{file.label} is in no known form. {KNOWN_FORMS} If it is a table, name its columns "
        "with --image-column and --caption-column."
    )

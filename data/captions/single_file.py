"""Choosing the reader for one file, by its content."""

from data.captions.caption_set import CaptionSet, NotCaptionsError, ReadOptions
from data.captions.json_files import read_json
from data.captions.lines import DESCRIPTIONS, TOKEN_FILE
from data.captions.parquet import is_parquet, read_parquet
from data.captions.tables import find_layout, read_table, read_workbook
from data.io.archives import Member, is_workbook, refuse_tar
from data.io.other_forms import form_by_suffix
from data.io.text import is_json, read_text

KNOWN_FORMS = (
    "captune reads Flickr token files, CSV and other tables, JSON, JSON lines, Parquet and .xlsx, "
    "and a folder with a .txt or .caption for each photo or with parallel text files."
)


def read_file(file: Member, options: ReadOptions) -> CaptionSet:
    """Read one caption file of any known form, or raise NotCaptionsError."""
    refuse_tar(file)
    if is_parquet(file):
        return read_parquet(file, options)
    if is_workbook(file):
        return read_workbook(file, options)
    text = read_text(file, options.encoding)
    if not text.strip():
        raise NotCaptionsError(f"{file.label} is empty. Give a file with captions in it.")
    if is_json(text):
        return read_json(text, file.label, options)
    layout = find_layout(text, options)
    if not (layout and layout.has_header):
        if TOKEN_FILE.recognises(text):
            return TOKEN_FILE.read(text, file.label, options)
        # Descriptions go before tables, since one with a comma also looks like a table's row.
        if DESCRIPTIONS.recognises(text) and not (layout and layout.separator == "\t"):
            return DESCRIPTIONS.read(text, file.label, options)
    if layout:
        return read_table(text, layout, file.label, options)
    if form := form_by_suffix(file.suffix):
        raise NotCaptionsError(f"{file.label} is {form}")
    raise NotCaptionsError(
        f"{file.label} is in no known form. {KNOWN_FORMS} If it is a table, name its columns "
        "with --image-column and --caption-column."
    )

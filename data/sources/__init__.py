"""Caption sources: one small reader per form, chosen by content."""

from pathlib import Path

from data.errors import InputError
from data.files import parse_json, read_text
from data.sources import coco, flickr
from data.sources.caption_set import CaptionedImage, CaptionSet
from data.store import SPLITS, Store, is_store

_KNOWN_FORMS = (
    "Give a Flickr token file (lines of 'photo.jpg#0<tab>caption') or its folder, "
    "a COCO caption JSON file, or a store."
)


def read_captions(path: Path) -> CaptionSet:
    """Read any source of captions that captune knows."""
    if is_store(path):
        return _read_store(Store(path))
    if path.is_dir():
        token_file = flickr.find_token_file(path)
        if token_file is None:
            raise InputError(f"No captions were found in the folder {path}. {_KNOWN_FORMS}")
        path = token_file
    text = read_text(path)
    if flickr.recognises(text):
        return flickr.read(text, path)
    if text.lstrip().startswith("{") and coco.recognises(content := parse_json(text, path)):
        return coco.read(content, path)
    problem = "is in no form that captune knows" if text.strip() else "is empty"
    raise InputError(f"{path} {problem}. {_KNOWN_FORMS}")


def _read_store(store: Store) -> CaptionSet:
    images = [
        CaptionedImage(name, captions, split)
        for split in SPLITS
        for name, captions in zip(store.image_names(split), store.captions(split), strict=True)
    ]
    return CaptionSet("store", images)

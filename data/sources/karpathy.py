"""Karpathy and Fei-Fei's `dataset_*.json`, whose `restval` images are for training."""

from typing import Any

from data.errors import InputError
from data.sources.caption_set import CaptionSet, ReadOptions, read_split
from data.sources.records import captions_in, image_name


def without_tokens(entry: dict[str, Any]) -> dict[str, Any]:
    """Slim each sentence while the file is parsed. COCO's tokens alone would take a gigabyte."""
    if "sentid" not in entry or not isinstance(tokens := entry.get("tokens"), list):
        return entry
    kept = {key: value for key, value in entry.items() if key not in ("tokens", "sentid", "imgid")}
    return kept if "raw" in kept else kept | {"raw": " ".join(map(str, tokens))}


def recognises(content: Any) -> bool:
    images = content.get("images") if isinstance(content, dict) else None
    return isinstance(images, list) and any(
        isinstance(i, dict) and "sentences" in i for i in images
    )


def read(content: Any, label: str, options: ReadOptions) -> CaptionSet:
    found = CaptionSet("Karpathy JSON")
    for number, entry in enumerate(content["images"], start=1):
        where = f"{label}, image {number}"
        if not isinstance(entry, dict) or not image_name(entry.get("filename")):
            raise InputError(f"{where}: expected a `filename` and `sentences`. Mend or remove it.")
        name = "/".join(filter(None, (image_name(entry.get(k)) for k in ("filepath", "filename"))))
        split = None if options.ignores_splits else read_split(entry.get("split"), where)
        image = found.add(name, captions_in(entry.get("sentences", []), where), where, split)
        image.source_id = image_name(entry.get("cocoid", entry.get("imgid"))) or None
        index = image_name(entry.get("imgid"))
        image.feature_index = int(index) if index.isdecimal() else None
    return found

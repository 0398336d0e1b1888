"""COCO's outline, in which `annotations` refer to `images` by id."""

from collections.abc import Iterator
from typing import Any

from data.errors import InputError
from data.names import number_in
from data.sources.caption_set import CaptionSet
from data.sources.cells import image_name, is_photo
from data.sources.results import read_results

__all__ = ["drop_unlisted", "has_plain_captions", "read_results", "recognises", "records"]


def recognises(content: Any) -> bool:
    return _any_annotation_has("image_id", content)


def has_plain_captions(content: Any) -> bool:
    return _any_annotation_has("caption", content)


def records(content: dict[str, Any], label: str) -> list[dict[str, Any]]:
    """A record for each image, with its own `annotations` inside."""
    by_id: dict[str, dict[str, Any]] = {}
    for image, key in _with_ids(content.get("images") or [], "images", label):
        record = image | {"image_id": image.get("id", image.get("image_id"))}
        if "file_name" in record:
            record["file_name"] = record["file_name"] or key
        earlier = by_id.setdefault(key, record)
        if earlier is not record and (one := _photo_of(earlier)) != (other := _photo_of(record)):
            raise InputError(
                f"{label}: {one} and {other} share the id {key}. Give each image an id of its own."
            )
    own: dict[str, list[Any]] = {key: [] for key in by_id}
    is_named = any("file_name" in record for record in by_id.values())
    for entry, key in _with_ids(content["annotations"], "annotations", label):
        if key not in by_id:
            # Some files have no list of images, and name the photo in each annotation.
            record = {field: value for field, value in entry.items() if is_photo(value)}
            record = {"file_name": key} if is_named else record
            by_id[key], own[key] = record | {"image_id": entry["image_id"]}, []
        own[key].append(entry)
    for key, record in by_id.items():
        by_id[key] = {**record, "annotations": own[key]} if own[key] else record
    return list(by_id.values())


def drop_unlisted(found: CaptionSet) -> None:
    """An id can stand for a missing name only where the other images' ids are in their names."""
    unlisted = [image for image in found.images if image.name == image.source_id]
    named = (image for image in found.images if image.name != image.source_id)
    if unlisted and any(number_in(image.name) != image.source_id for image in named):
        for image in unlisted:
            found.skip("image", "with an id but no name", found.by_name.pop(image.name).name)


def _photo_of(image: dict[str, Any]) -> Any:
    return image.get("file_name") or next(filter(is_photo, image.values()), None)


def _any_annotation_has(key: str, content: Any) -> bool:
    annotations = content.get("annotations") if isinstance(content, dict) else None
    return isinstance(annotations, list) and any(
        isinstance(entry, dict) and key in entry for entry in annotations
    )


def _with_ids(entries: Any, part: str, label: str) -> Iterator[tuple[dict[str, Any], str]]:
    field = "id" if part == "images" else "image_id"
    for number, entry in enumerate(entries if isinstance(entries, list) else [None], start=1):
        entry = entry if isinstance(entry, dict) else {}
        if not (key := image_name(entry.get(field, entry.get("image_id")))):
            raise InputError(
                f"{label}: entry {number} of `{part}` has no `{field}`. Mend or remove it."
            )
        yield entry, key

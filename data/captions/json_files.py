"""Reading captions from JSON and JSON lines, whatever is wrapped around the records."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from data.captions.caption_set import CaptionSet, NotCaptionsError, ReadOptions, split_named_in
from data.captions.cells import (
    Record,
    every_value,
    image_name,
    is_photo,
    is_prose,
    looks_like_name,
    paths_in,
    values_at,
)
from data.captions.headings import names_captions
from data.captions.names import number_in
from data.captions.records import RecordReader
from data.captions.sample import SAMPLE_SIZE
from data.errors import InputError
from data.io.text import is_json_lines, parse_lines, parse_whole

_MOST_WRAPPERS = 4
_RECORDS_TO_LOOK_AT = 3
# The keys of COCO's other annotations, and what each is for.
_SHAPES = {
    "keypoints": "keypoints",
    "segments_info": "panoptic segmentation",
    "bbox": "object detection (instances and their boxes)",
    "segmentation": "segmentation",
    "category_id": "classification",
}


def read_json(text: str, label: str, options: ReadOptions) -> CaptionSet:
    """Read JSON lines, COCO's or Karpathy's JSON, or any other JSON that holds records."""
    if is_json_lines(text):
        lines = dict(parse_lines(text, label))
        places = (f"line {number}" for number in lines)
        return _read_records("JSON lines", list(lines.values()), places, label, options)
    wants_tokens = "tokens" in (options.caption_column or "")
    content = parse_whole(text, label, object_hook=None if wants_tokens else _without_tokens)
    records = _records_in(content, label)
    places = (f"entry {number}" for number in range(1, len(records) + 1))
    if not _is_coco(content):
        is_karpathys = {"sentences", "imgid"} <= _first_keys(records)
        form = "Karpathy JSON" if is_karpathys else "JSON records"
        return _read_records(form, records, places, label, options)
    if not options.caption_column and _any_annotation_has("caption", content):
        options = replace(options, caption_column="annotations.caption")
    if not options.caption_column:
        _refuse_shapes(records, content, label)
    found = _read_records("COCO caption file", records, places, label, options)
    _drop_unlisted(found)
    return found


def _read_records(
    form: str, records: list[Any], places: Iterable[str], label: str, options: ReadOptions
) -> CaptionSet:
    if not (sample := _sample(records)):
        raise NotCaptionsError(f"{label} is JSON, but holds no images with captions.")
    reader = RecordReader(form, sample, options, label)
    for place, record in zip(places, records, strict=True):
        if not isinstance(record, dict):
            raise InputError(f"{label}, {place}: expected an image with captions. Remove it.")
        reader.add(record, place)
    return reader.finish()


def _sample(records: list[Any]) -> list[Record]:
    """A sample of the records: some spread over the whole file, and one for each set of keys."""
    objects = [record for record in records if isinstance(record, dict)]
    kinds = list({tuple(record): record for record in objects}.values())
    return [*objects[:: 1 + len(objects) // SAMPLE_SIZE], *kinds[:SAMPLE_SIZE]]


def _without_tokens(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop the tokens of a Karpathy sentence as it is parsed. COCO's would take a gigabyte."""
    if "sentid" not in entry or not isinstance(tokens := entry.get("tokens"), list):
        return entry
    kept = {key: value for key, value in entry.items() if key not in ("tokens", "sentid", "imgid")}
    return kept if "raw" in kept else kept | {"raw": " ".join(map(str, tokens))}


def _records_in(content: Any, label: str, depth: int = 0) -> list[Any]:
    """Find the records in parsed JSON, looking inside objects that only wrap them."""
    if isinstance(content, list):
        if content and all(isinstance(row, list) for row in content):
            return [{str(number): cell for number, cell in enumerate(row, 1)} for row in content]
        return content if any(isinstance(entry, dict) for entry in content) else []
    if not isinstance(content, dict) or not content or depth > _MOST_WRAPPERS:
        return []
    if _is_coco(content):
        return _coco_records(content, label)
    if _is_keyed_by_name(content):
        return [
            {"key": key} | (value if isinstance(value, dict) else {"caption": value})
            for key, value in content.items()
        ]
    if any(map(is_photo, content.values())):
        return [] if depth else [content]  # JSON lines, of which there is one
    if rows := _from_columns(content):
        return rows
    parts = {key: _records_in(value, label, depth + 1) for key, value in content.items()}
    return _merge_lists({key: part for key, part in parts.items() if part})


def _is_keyed_by_name(content: dict[str, Any]) -> bool:
    """Whether an object's keys are images' names or ids, and not splits or other groups."""
    if 2 * sum(map(is_photo, content)) > len(content):
        return True
    first = next(iter(content.values()))
    is_by_part = isinstance(first, dict) and any(map(is_photo, first))
    is_by_part |= len(content) < 10 and all(map(split_named_in, content))
    values = (value for entry in islice(content.values(), 20) for value in every_value(entry))
    return all(map(looks_like_name, content)) and not is_by_part and any(map(is_prose, values))


def _from_columns(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of a data frame's JSON, or none if it is not one.

    For each column, it has a list of the cells or an object of them by row.
    """
    first = next(iter(content.values()))
    if not isinstance(first, list | dict) or not all(
        type(column) is type(first) and len(column) == len(first) for column in content.values()
    ):
        return []
    rows = range(len(first)) if isinstance(first, list) else first
    if isinstance(first, dict) and any(c.keys() != first.keys() for c in content.values()):
        return []
    records = [{name: column[row] for name, column in content.items()} for row in rows]
    return records if records and any(map(looks_like_name, records[0].values())) else []


def _merge_lists(lists: dict[str, list[Any]]) -> list[Any]:
    """Merge the lists of records that one object holds under different keys.

    The keys are splits, or classes of different photos, or else kinds of text for the same photos.
    """
    if len(lists) > 1:
        lists = _lists_of_images(lists)
    if any(map(split_named_in, lists)):
        return [
            {"split": key} | record if isinstance(record, dict) else record
            for key, records in lists.items()
            for record in records
        ]
    if len(lists) == 1 or _have_different_photos(lists.values()):
        return [record for records in lists.values() for record in records]
    return [{key: record} for key, records in lists.items() for record in records]


def _lists_of_images(lists: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Drop lists, such as licences, whose fields are unlike those of the photos or the splits."""
    wanted = [
        _first_keys(records)
        for key, records in lists.items()
        if split_named_in(key) or _photos_in(records[:_RECORDS_TO_LOOK_AT])
    ]
    return {
        k: records for k, records in lists.items() if not wanted or _first_keys(records) in wanted
    }


def _have_different_photos(lists: Iterable[list[Any]]) -> bool:
    photos = [photo for records in lists for photo in _photos_in(records)]
    return 0 < len(photos) == len(set(photos))


def _photos_in(records: list[Any]) -> set[str]:
    """All values of the first field in which one of the first records has a photo."""
    first = records[:_RECORDS_TO_LOOK_AT]
    for path in (path for record in first for path in paths_in(record)):
        if any(is_photo(value) for record in first for value in values_at(record, path)):
            return {str(value) for record in records for value in values_at(record, path)}
    return set()


def _first_keys(records: list[Any]) -> set[str]:
    return set(records[0]) if records and isinstance(records[0], dict) else set()


def _is_coco(content: Any) -> bool:
    """Whether the content has COCO's outline, in which `annotations` refer to `images` by id."""
    return _any_annotation_has("image_id", content)


def _coco_records(content: dict[str, Any], label: str) -> list[dict[str, Any]]:
    """A record for each image of a COCO file, with that image's `annotations` inside."""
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
    annotations: dict[str, list[Any]] = {key: [] for key in by_id}
    is_named = any("file_name" in record for record in by_id.values())
    for entry, key in _with_ids(content["annotations"], "annotations", label):
        if key not in by_id:
            # Some files have no list of images, and name the photo in each annotation.
            record = {field: value for field, value in entry.items() if is_photo(value)}
            record = {"file_name": key} if is_named else record
            by_id[key], annotations[key] = record | {"image_id": entry["image_id"]}, []
        annotations[key].append(entry)
    for key, record in by_id.items():
        by_id[key] = {**record, "annotations": annotations[key]} if annotations[key] else record
    return list(by_id.values())


def _refuse_shapes(records: list[Any], content: dict[str, Any], label: str) -> None:
    """Refuse COCO's other annotations, unless a field's name says that it has captions too."""
    kind = next((kind for key, kind in _SHAPES.items() if _any_annotation_has(key, content)), None)
    keys = (str(key) for record in _sample(records) for path in paths_in(record) for key in path)
    if kind and not any(map(names_captions, keys)):
        raise NotCaptionsError(
            f"{label} is a COCO file for {kind}, and has no captions. Give the caption file, such "
            "as captions_val2017.json, or name a field with --caption-column."
        )


def _drop_unlisted(found: CaptionSet) -> None:
    """Drop the images that have only an id, unless the others' names show that ids are names."""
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
    """Yield each entry of COCO's `images` or `annotations` with its image's id, as text."""
    field = "id" if part == "images" else "image_id"
    for number, entry in enumerate(entries if isinstance(entries, list) else [None], start=1):
        entry = entry if isinstance(entry, dict) else {}
        if not (key := image_name(entry.get(field, entry.get("image_id")))):
            raise InputError(
                f"{label}: entry {number} of `{part}` has no `{field}`. Mend or remove it."
            )
        yield entry, key

"""COCO's caption JSON, and its results format."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypeVar

from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from data.errors import InputError, first_few, first_problem
from data.members import Member
from data.sources.caption_set import CaptionSet
from data.sources.records import image_name
from data.text import parse_json, read_text

_Parsed = TypeVar("_Parsed")


# 7, 7.0 and "7" are one id: data frames and spreadsheets turn each into the others.
_Id = Annotated[str, BeforeValidator(lambda value: image_name(value) or value)]


class _Image(TypedDict):
    id: _Id
    file_name: NotRequired[str | None]


class _Annotation(TypedDict):
    image_id: _Id
    caption: str | None


class _CaptionFile(TypedDict):
    images: NotRequired[list[_Image]]
    annotations: list[_Annotation]


class _Result(BaseModel):
    image_id: _Id
    caption: str


def recognises(content: Any) -> bool:
    """COCO's files of boxes and of keypoints have the same outline, but no captions."""
    annotations = content.get("annotations") if isinstance(content, dict) else None
    return isinstance(annotations, list) and any(
        isinstance(entry, dict) and {"image_id", "caption"} <= entry.keys() for entry in annotations
    )


def read(content: Any, label: str) -> CaptionSet:
    parsed = _validate(TypeAdapter(_CaptionFile), content, label, "COCO caption file")
    found = CaptionSet("COCO caption file")
    names: dict[str, str] = {}
    for image in parsed.get("images", []):
        name = image.get("file_name") or image["id"]
        if names.setdefault(image["id"], name) != name:
            raise InputError(
                f"{label}: {names[image['id']]} and {name} share the id {image['id']}. "
                "Give each image an id of its own."
            )
        found.add(name, [], label).source_id = image["id"]
    for entry in parsed["annotations"]:
        name = names.get(entry["image_id"], entry["image_id"])
        found.add(name, [entry["caption"] or ""], label).source_id = entry["image_id"]
    return found


def read_results(path: Path, encoding: str | None = None) -> dict[str, str]:
    """A results file's one caption for each image id. `encoding` counts if it is not Unicode."""
    content = parse_json(read_text(Member.of_file(path), legacy=encoding), str(path))
    results = _validate(TypeAdapter(list[_Result]), content, str(path), "COCO results file")
    if not results:
        raise InputError(f"{path} holds no captions. Give a results file with at least one.")
    counts = Counter(result.image_id for result in results)
    if repeated := [image_id for image_id, count in counts.items() if count > 1]:
        raise InputError(
            f"{path} has more than one caption for image {first_few(repeated)}. "
            "Keep one caption for each image."
        )
    return {result.image_id: result.caption for result in results}


def _validate(adapter: TypeAdapter[_Parsed], content: Any, label: str, form: str) -> _Parsed:
    try:
        return adapter.validate_python(content)
    except ValidationError as error:
        raise InputError(
            f"{label} is not a {form} ({first_problem(error)}). "
            'Its captions must be a list of entries like {"image_id": 1, "caption": "a dog"}.'
        ) from error

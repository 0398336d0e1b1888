"""COCO's caption JSON, and its results format."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError

from data.errors import InputError, first_few, first_problem
from data.files import parse_json, read_text
from data.sources.caption_set import CaptionedImage, CaptionSet

_Parsed = TypeVar("_Parsed")


def _id_as_text(value: object) -> object:
    """7, 7.0 and "7" are one id: data frames and spreadsheets turn each into the others."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) is int else value


_Id = Annotated[str, BeforeValidator(_id_as_text)]


class _Image(BaseModel):
    id: _Id
    file_name: str | None = None


class _Caption(BaseModel):
    image_id: _Id
    caption: str


class _CaptionFile(BaseModel):
    images: list[_Image] = []
    annotations: list[_Caption]


def recognises(content: Any) -> bool:
    return isinstance(content, dict) and "annotations" in content


def read(content: Any, path: Path) -> CaptionSet:
    parsed = _validate(TypeAdapter(_CaptionFile), content, path, "COCO caption file")
    names = {image.id: image.file_name for image in parsed.images}
    images: dict[str, CaptionedImage] = {}
    for image_id in [*names, *(caption.image_id for caption in parsed.annotations)]:
        if image_id not in images:
            images[image_id] = CaptionedImage(names.get(image_id) or image_id, source_id=image_id)
    for caption in parsed.annotations:
        images[caption.image_id].captions.append(caption.caption.strip())
    return CaptionSet("COCO caption file", list(images.values()))


def read_results(path: Path) -> dict[str, str]:
    """A results file's one caption for each image id."""
    content = parse_json(read_text(path), path)
    results = _validate(TypeAdapter(list[_Caption]), content, path, "COCO results file")
    if not results:
        raise InputError(f"{path} holds no captions. Give a results file with at least one.")
    counts = Counter(result.image_id for result in results)
    if repeated := [image_id for image_id, count in counts.items() if count > 1]:
        raise InputError(
            f"{path} has more than one caption for image {first_few(repeated)}. "
            "Keep one caption for each image."
        )
    return {result.image_id: result.caption for result in results}


def _validate(adapter: TypeAdapter[_Parsed], content: Any, path: Path, form: str) -> _Parsed:
    try:
        return adapter.validate_python(content)
    except ValidationError as error:
        raise InputError(
            f"{path} is not a {form} ({first_problem(error)}). "
            'Its captions must be a list of entries like {"image_id": 1, "caption": "a dog"}.'
        ) from error

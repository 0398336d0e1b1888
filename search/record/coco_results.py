"""A model's captions in the form that pycocotools' `loadRes` takes."""

from collections.abc import Iterable, Mapping
from typing import Any

from data.store.reader import Split, Store


def under_source_ids(
    results: Iterable[Mapping[str, Any]], store: Store, split: Split
) -> list[dict[str, object]] | None:
    """Results that name their images, under the ids that those have in the store's source.

    Each keeps its name as `file_name`, since a number alone may be another photo's name. Returns
    None unless every image of the split has an id of its own.
    """
    ids = dict(zip(store.image_names(split), store.image_ids(split), strict=True))
    if len(set(ids.values()) - {None}) < len(ids):
        return None
    return [
        {"image_id": ids[name], "caption": result["caption"], "file_name": name}
        for result in results
        for name in [result["image_id"]]
    ]

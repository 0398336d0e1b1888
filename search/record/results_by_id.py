"""A model's captions under the source's own ids, which is what COCO's tools take."""

import json
from pathlib import Path

from data.files import write_json
from data.store import Split, Store

RESULTS_BY_ID: dict[Split, str] = {
    "val": "val_captions_by_id.json",
    "test": "test_captions_by_id.json",
}


def write_results_by_id(folder: Path, store: Store) -> None:
    """Write one beside each file of captions in `folder`, if its images each have their own id."""
    for split, name in RESULTS_BY_ID.items():
        ids = dict(zip(store.image_names(split), store.image_ids(split), strict=True))
        by_name = folder / f"{split}_captions.json"
        if len(set(ids.values()) - {None}) < len(ids) or not by_name.is_file():
            (folder / name).unlink(missing_ok=True)
            continue
        results = [
            {"image_id": ids[result["image_id"]], "caption": result["caption"]}
            for result in json.loads(by_name.read_bytes())
        ]
        write_json(folder / name, results)

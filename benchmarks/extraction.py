"""All of Flickr8k's photos through `captune prepare`, against a bare timm loop on decoded tensors.

The bare loop runs before and after, at the better of its batch sizes and memory layouts.
"""

import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from benchmarks.common import real_data, report
from data.io.archives import list_members
from data.io.photos import open_photo
from data.prepare.build import Request, prepare
from data.store.encoder import RESNET_50
from data.store.reader import SPLITS, Store

_TRIAL_PHOTOS, _BARE_PHOTOS = 96, 640
_LAYOUTS = (torch.contiguous_format, torch.channels_last)


@torch.inference_mode()
def bare_rate(network: Any, tensors: torch.Tensor, size: int, layout: torch.memory_format) -> float:
    """Photos per second through the network alone, at this batch size and memory layout."""
    network.to(memory_format=layout)
    batches = [batch.contiguous(memory_format=layout) for batch in tensors.split(size)]
    network(batches[0])
    began = time.perf_counter()
    for batch in batches:
        network(batch)
    return len(tensors) / (time.perf_counter() - began)


def share_nearest_to_published(store: Store, published: Path) -> float:
    """The share of photos whose nearest published vector, by cosine, is that of the same photo."""
    with np.load(published) as file:
        names, theirs = file["names"], file["features"].astype(np.float32)
    rows = np.concatenate([store.rows(split) for split in SPLITS])
    stored = [name for split in SPLITS for name in store.image_names(split)]
    closeness = store.features[rows] @ (theirs / np.linalg.norm(theirs, axis=1, keepdims=True)).T
    return float(np.mean(names[closeness.argmax(axis=1)] == stored))


def main() -> None:
    folder = real_data() / "flickr8k"
    network: Any = timm.create_model(RESNET_50, pretrained=True, num_classes=0).eval()
    data: Any = timm.data
    transform = data.create_transform(**data.resolve_model_data_config(network))
    photos = list_members(folder / "images.zip")[:_BARE_PHOTOS]
    tensors = torch.stack([transform(open_photo(photo)) for photo in photos])
    ways = product((8, 32), _LAYOUTS)
    best = max(ways, key=lambda way: bare_rate(network, tensors[:_TRIAL_PHOTOS], *way))
    before = bare_rate(network, tensors, *best)
    with tempfile.TemporaryDirectory() as scratch:
        # With no split list beside it, the token file takes in every photo.
        captions = Path(scratch, "captions.token")
        captions.write_bytes((folder / "text" / "Flickr8k.token.txt").read_bytes())
        began = time.perf_counter()
        out, photos_zip = Path(scratch, "store"), folder / "images.zip"
        store = prepare(Request(captions, out, images=photos_zip, encoder=RESNET_50))
        rate = len(store.features) / (time.perf_counter() - began)
        nearest = share_nearest_to_published(store, folder / "resnet50.npz")
    after = bare_rate(network, tensors, *best)
    figures = {
        "photos": len(store.features),
        "photos_per_second": rate,
        "bare_photos_per_second": [before, after],
        "bare_setting": f"batches of {best[0]}, {best[1]}",
        "share_of_bare_speed": rate * (1 / before + 1 / after) / 2,
        "nearest_published_row_is_own": nearest,
    }
    report(figures)


if __name__ == "__main__":
    main()

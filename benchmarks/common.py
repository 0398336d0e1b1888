"""What the benchmarks share: real data, and a way to report."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from data.captions.caption_set import CaptionedImage
from data.prepare.build import Request, prepare
from data.prepare.writer import write_store
from data.store.reader import Split, Store
from models.device.hardware import device_name, usable_cores


def real_data() -> Path:
    if not os.environ.get("CAPTUNE_TEST_DATA"):
        print("Skipped: this needs real data. Set CAPTUNE_TEST_DATA.", file=sys.stderr)
        raise SystemExit(0)
    return Path(os.environ["CAPTUNE_TEST_DATA"]).resolve()


def flickr8k(scratch: Path, encoder: str = "resnet50") -> Store:
    folder = real_data() / "flickr8k"
    features = folder / f"{encoder}.npz"
    return prepare(Request(folder / "text", scratch / "flickr8k", features=features))


def subset(whole: Store, path: Path, photos: dict[Split, int]) -> Store:
    """A store of the first so many photos of each split."""
    images = [
        CaptionedImage(name, captions, split)
        for split, count in photos.items()
        for name, captions in zip(
            whole.image_names(split)[:count], whole.captions(split), strict=False
        )
    ]
    rows = np.concatenate([whole.rows(split)[:count] for split, count in photos.items()])
    encoder = whole.manifest.encoder
    return write_store(path, images, whole.features[rows], encoder, source="Flickr8k")


def run_captune(*arguments: object) -> float:
    """Run a command of captune's, and return the seconds that it took."""
    began = time.time()
    command = [sys.executable, "-m", "captune", *map(str, arguments)]
    subprocess.run(command, stdout=sys.stderr, check=True)
    return time.time() - began


def report(figures: dict[str, Any]) -> None:
    hardware = {"device": device_name(), "cores": usable_cores()}
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(json.dumps(hardware | rounded, indent=2))

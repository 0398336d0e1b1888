"""Finding twins: its time and memory, and how many copies of Flickr8k's photos it finds."""

import argparse
import io
import resource
import statistics
import tempfile
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.common import flickr8k, real_data, report
from data.captions import read_captions
from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.copies import Points, Rows, connected
from data.store.encoder import DEFAULT_ENCODER, RESNET_50, Encoder
from data.store.reader import Features, Split, Store
from data.store.seen import SeenPhotos
from data.store.twins import find_twins, signature

_ENCODERS = {"resnet50": RESNET_50, "siglip": DEFAULT_ENCODER}
_COCO_PHOTOS, _COCO_WIDTH, _COCO_WORDS = 123_287, 2048, 10_000
_COPIES = 160
# The scale and the JPEG quality of each kind of copy. The photos are 224 pixels wide already.
_KINDS = [(1, 90), (1, 60), (0.75, 85), (1.5, 85), (1, 40), (0.5, 85), (1, 80), (0.9, 75)]


def at_cocos_size(share_of_copies: float) -> dict[str, float]:
    """On made-up features, which lie in 32 dimensions, and captions of 8 to 14 words."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((_COCO_PHOTOS, 32), np.float32)
    copies = round(share_of_copies * _COCO_PHOTOS)
    latent[-copies:] = latent[:copies] + 0.1 * rng.standard_normal((copies, 32))
    features = latent @ rng.standard_normal((32, _COCO_WIDTH), np.float32)
    captions = [
        [" ".join(f"w{word}" for word in words[: 8 + words[0] % 7]) for words in five.tolist()]
        for five in rng.integers(_COCO_WORDS, size=(_COCO_PHOTOS, 5, 14), dtype=np.int16)
    ]
    peak, began, cpu = _peak_gb(), time.perf_counter(), time.process_time()
    twins = find_twins(captions, features)
    return {
        "seconds": time.perf_counter() - began,
        "cpu_seconds": time.process_time() - cpu,
        "extra_gb": _peak_gb() - peak,
        "recall": len({min(rows) for rows, _ in twins if min(rows) < copies}) / copies,
    }


def time_ratio(scratch: Path, encoder: str) -> dict[str, float]:
    """`prepare` of Flickr8k from features, with and without the search for twins, in turn."""

    def seconds() -> float:
        began = time.perf_counter()
        flickr8k(Path(tempfile.mkdtemp(dir=scratch)), encoder)
        return time.perf_counter() - began

    pairs = []
    for _ in range(3):
        with mock.patch("data.prepare.build.find_twins", return_value=[]):
            without = seconds()
        pairs.append((seconds(), without))
    with_twins, without = map(statistics.median, zip(*pairs, strict=True))
    return {"seconds": with_twins, "seconds_without": without, "ratio": with_twins / without}


def accuracy(scratch: Path, cache: Path) -> dict[str, object]:
    """Copies get no caption, but for one figure, so that only pixels or features give them away."""
    folder = real_data() / "flickr8k"
    names = sorted(np.load(folder / "resnet50.npz")["names"].tolist())
    by_name = read_captions(folder / "text").by_name
    captions = [by_name[name].captions for name in names]
    originals = np.random.default_rng(0).choice(len(names), _COPIES, replace=False).tolist()
    with zipfile.ZipFile(folder / "images.zip") as archive:
        paths = {Path(path).name: path for path in archive.namelist()}
        signatures = [signature(Image.open(archive.open(paths[name]))) for name in names]
        copies = [
            _copy(Image.open(archive.open(paths[names[row]])), *_KINDS[number % len(_KINDS)])
            for number, row in enumerate(originals)
        ]
    figures: dict[str, object] = {}
    for tag, encoder in _ENCODERS.items():
        if not (cached := cache / f"{tag}.npz").is_file():
            np.savez(cached, features=_encode(encoder, copies))
        with np.load(folder / f"{tag}.npz") as file:
            features = file["features"][np.argsort(file["names"])]
        features = np.vstack([features, np.load(cached)["features"]])
        figures[tag] = _measure(scratch / tag, captions, originals, features, None)
    pixels = np.stack([*signatures, *map(signature, copies)])
    return figures | {"photos": _measure(scratch / "photos", captions, originals, features, pixels)}


def _measure(
    scratch: Path,
    captions: list[list[str]],
    originals: list[int],
    features: Features,
    signatures: Points | None,
) -> dict[str, object]:
    """How `prepare` does, and a model's record, where the last rows are the copies."""
    count = len(captions)

    def grouped(captions_of_copies: list[list[str]]) -> Rows:
        twins = find_twins(captions + captions_of_copies, features, signatures)
        return np.array(connected(len(features), (rows for rows, _ in twins)))

    labels = grouped([[]] * len(originals))
    found = labels[originals] == labels[count:]
    captioned = grouped([[min(captions[row], key=len)] for row in originals])

    def store(rows: Sequence[int], split: Split) -> Store:
        images = [CaptionedImage(f"{row}.jpg", ["a photo"], split) for row in rows]
        encoder = Encoder(name=None, feature_size=features.shape[1])
        pixels = None if signatures is None else signatures[rows]
        out = scratch / f"{split}-{len(rows)}"
        return write_store(out, images, features[rows], encoder, source="", signatures=pixels)

    others = np.setdiff1d(np.arange(count), originals)[::8].tolist()
    record = SeenPhotos.of(store(np.setdiff1d(np.arange(count), others).tolist(), "train"))
    left_out = [
        len(record.twins_in(store(rows, "test"), "test")) / len(rows)
        for rows in (list(range(count, len(features))), others)
    ]
    return {
        "recall": found.mean(),
        "recall_with_the_shortest_caption": np.mean(captioned[originals] == captioned[count:]),
        "recall_by_scale_and_quality": {
            str(kind): found[number :: len(_KINDS)].mean() for number, kind in enumerate(_KINDS)
        },
        "others_joined": np.mean(np.bincount(labels[:count])[labels[:count]] > 1),
        "evaluate": dict(zip(("recall", "others_left_out"), left_out, strict=True)),
        "record_bytes_per_photo": len(record.to_bytes()) / (count - len(others)),
    }


def _copy(photo: Image.Image, scale: float, quality: int) -> Image.Image:
    size = round(photo.width * scale), round(photo.height * scale)
    photo.convert("RGB").resize(size).save(jpeg := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(jpeg).convert("RGB")


def _encode(name: str, photos: list[Image.Image]) -> Features:
    """Encode the photos as the shared features were: squeezed to 224 pixels, with no crop."""
    from data.encoders import PhotoEncoder

    encoder = PhotoEncoder(name, preprocessing={"crop_pct": 1.0} if name == RESNET_50 else None)
    return np.concatenate([encoder.encode([encoder.transform(photo)]) for photo in photos])


def _peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["coco", "time", "accuracy"])
    parser.add_argument("--copies", type=float, default=0.05, help="their share at COCO's size")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the copies' features")
    arguments, figures = parser.parse_args(), dict[str, object]()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if "coco" in arguments.parts:  # It comes first, since peak memory only grows.
            figures["coco"] = at_cocos_size(arguments.copies)
        if "time" in arguments.parts:
            figures["time"] = {encoder: time_ratio(scratch, encoder) for encoder in _ENCODERS}
        if "accuracy" in arguments.parts:
            figures["accuracy"] = accuracy(scratch, arguments.cache or scratch)
    report(figures)


if __name__ == "__main__":
    main()

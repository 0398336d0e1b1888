"""The built-in demo set: drawn scenes of one shape each, with captions made from templates.

It shows a search with no download. Shapes are turned, stretched and shaded at random, so that no
model gets them all right and the choice of one matters. Its scores say nothing about real photos.
"""

import io
import itertools
import math
import random
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from data.captions.caption_set import CaptionedImage
from data.io.cache import COPIES, cache_folder, taking_turns
from data.prepare.demo_encoder import SIDE, encode, encode_patches
from data.prepare.writer import require_room, write_store
from data.store.encoder import Encoder
from data.store.grid import GridShape, View, require_side
from data.store.reader import WATCHED_IMAGES, Split, Store, is_store, read_manifest

DEMO = "demo"
"""The name of the set, and of its encoder."""

# It tells a cached set from one that was drawn otherwise, so change it along with the drawings.
_SOURCE = "captune's built-in demo: turned and stretched shapes with generated captions"
_FINEST_GRID = 12
_SPLIT_SIZES: dict[Split, int] = {"train": 400, "val": 100, "test": 100}

RADII = {"small": 11, "large": 17}
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 200, 60),
    "blue": (40, 70, 220),
    "yellow": (235, 215, 40),
    "purple": (140, 40, 200),
    "orange": (240, 135, 30),
}
SHAPES = ("circle", "square", "triangle", "cross")
PLACES = {"left": (22, 48), "right": (74, 48), "top": (48, 22), "bottom": (48, 74)}
BACKGROUNDS = {"white": (245, 245, 245), "grey": (128, 128, 128), "black": (15, 15, 15)}

# Each shape's corners, as complex numbers within the unit circle.
_OUTLINES = {
    "circle": np.exp(2j * np.pi * np.arange(32) / 32),
    "square": np.exp(2j * np.pi * np.arange(4) / 4),
    "triangle": np.exp(2j * np.pi * np.arange(3) / 3),
    "cross": np.outer(1j ** np.arange(4), [1 - 0.3j, 1 + 0.3j, 0.3 + 0.3j]).ravel(),
}
_MOST_SHIFT, _MOST_GROWTH, _MOST_STRETCH, _MOST_SHADE = 5, 3, 1.4, 25

_WORDINGS = (
    "A {size} {colour} {shape} at the {place} of a {background} background.",
    "There is a {size} {colour} {shape} at the {place}.",
    "A {size} {colour} {shape} on a {background} background, near the {place}.",
    "The {place} of this {background} picture shows a {colour} {shape}.",
    "One {size} {shape}, painted {colour}, sits at the {place} on {background}.",
)
_OTHER_WORDINGS = (
    "A {size} {colour} {shape} lies towards the {place}.",
    "Against a {background} backdrop stands a {size} {colour} {shape}.",
    "Somebody drew a {colour} {shape} at the {place} of a {background} card.",
)


def write_demo_store(out: Path, grid: int | None = None, all_test: bool = False) -> Store:
    """Draw, caption and encode the demo set, and write it to `out`. It is the same every time.

    With `all_test` it is an evaluation set: new drawings of the test scenes, newly worded.
    """
    shape = None
    if grid:
        require_side(grid, _FINEST_GRID, _FINEST_GRID, "the demo set")
        width = encode_patches(Image.new("RGB", (SIDE, SIDE)), grid).shape[1]
        shape = GridShape(patches=grid**2, width=width, columns=grid, view=View())
        require_room(out, _SPLIT_SIZES["test"] if all_test else sum(_SPLIT_SIZES.values()), shape)
    rng = random.Random(0)
    kinds = [_Scene(*k) for k in itertools.product(RADII, COLOURS, SHAPES, PLACES, BACKGROUNDS)]
    rng.shuffle(kinds)
    # Held-out scenes are combinations that training never shows, so recall alone cannot score.
    held_out = _SPLIT_SIZES["val"] + _SPLIT_SIZES["test"]
    scenes = itertools.chain(
        itertools.islice(itertools.cycle(kinds[held_out:]), _SPLIT_SIZES["train"]), kinds[:held_out]
    )
    splits = [split for split, size in _SPLIT_SIZES.items() for _ in range(size)]
    entries = list(enumerate(zip(scenes, splits, strict=True)))
    if all_test:
        entries = [(len(splits) + number, entry) for number, entry in entries if "test" in entry]
    wordings = _OTHER_WORDINGS if all_test else _WORDINGS
    images, features, patches, thumbnails = [], [], [], {}
    for number, (scene, split) in entries:
        picture, name = scene.draw(rng), f"demo-{number:03}.jpg"
        images.append(CaptionedImage(name, scene.captions(wordings), split))
        features.append(encode(picture))
        if grid:
            patches.append(encode_patches(picture, grid))
        if split == "test" or 0 <= number - splits.index("val") < WATCHED_IMAGES:
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=90)
            thumbnails[name] = jpeg.getvalue()
    return write_store(
        out,
        images,
        np.stack(features),
        Encoder(name=DEMO, feature_size=len(features[0]), grid=shape),
        source=_SOURCE,
        thumbnails=thumbnails,
        demo=True,
        grid=enumerate(patches),
    )


def redraw_if_outdated(cached: Path) -> None:
    """Draw the cached demo set again, if it holds other drawings than these.

    The earlier store moves among the cache's copies, where the runs that used it find it by hash.
    """

    def is_outdated() -> bool:
        about = read_manifest(cached) if is_store(cached) else None
        return about is not None and about.demo and about.source != _SOURCE

    if not is_outdated():
        return
    with taking_turns(f"{DEMO}-store"):
        if is_outdated():  # Another command may have had its turn first.
            earlier = Store(cached)
            if not (copy := cache_folder() / COPIES / earlier.content_hash).exists():
                copy.parent.mkdir(exist_ok=True)
                cached.rename(copy)
            grid = earlier.manifest.encoder.grid
            write_demo_store(cached, grid.columns if grid else None, not len(earlier.rows("train")))


@dataclass(frozen=True)
class _Scene:
    """What one demo picture shows: a single shape on a plain background."""

    size: str
    colour: str
    shape: str
    place: str
    background: str

    def captions(self, wordings: tuple[str, ...]) -> list[str]:
        return [wording.format(**asdict(self)) for wording in wordings]

    def draw(self, rng: random.Random) -> Image.Image:
        picture = Image.new("RGB", (SIDE, SIDE), BACKGROUNDS[self.background])
        fill = tuple(part + rng.randint(-_MOST_SHADE, _MOST_SHADE) for part in COLOURS[self.colour])
        x, y = (centre + rng.randint(-_MOST_SHIFT, _MOST_SHIFT) for centre in PLACES[self.place])
        radius = RADII[self.size] + rng.uniform(-_MOST_GROWTH, _MOST_GROWTH)
        stretch = _MOST_STRETCH ** rng.uniform(-1, 1)
        turned = radius * _OUTLINES[self.shape] * np.exp(1j * rng.uniform(0, math.tau))
        corners = [(x + each.real * stretch, y + each.imag / stretch) for each in turned]
        ImageDraw.Draw(picture).polygon(corners, fill)
        return picture

"""Small photos for tests, each of which an encoder can tell from the others."""

import io

import numpy as np
from PIL import Image


def picture(number, size=(48, 32)):
    blocks = np.random.default_rng(number).integers(0, 256, (4, 6, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def encoded(image, kind="JPEG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def write_photos(folder, count=12):
    """Write img01.jpg and so on, and a captions.csv beside them."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"img{number:02}.jpg" for number in range(1, count + 1)]
    for number, name in enumerate(names):
        (folder / name).write_bytes(encoded(picture(number)))
    rows = "".join(f"{name},A photo called {name[:-4]}\n" for name in names)
    (folder / "captions.csv").write_text("image,caption\n" + rows)
    return names

import io
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from tests.helpers import make_store
from tests.search.made_up import run_without_ray

HOSTILE = "<script>alert(1)</script> [x](http://x.invalid) | \\input{x} $5 & 100% \x1b[2J _a_"


@pytest.fixture(scope="session")
def hostile_run(tmp_path_factory):
    """Its store's name, its file names and its captions are all markup of some kind."""
    folder = tmp_path_factory.mktemp("hostile")
    splits = ["train"] * 6 + ["val"] * 3 + ["test"] * 4
    images = [
        CaptionedImage(f'="><img src={n}>.jpg', [HOSTILE, f"a dog {n}"], split, source_id=str(n))
        for n, split in enumerate(splits)
    ]
    Image.new("RGB", (30, 20), "teal").save(jpeg := io.BytesIO(), "JPEG")
    store = write_store(
        folder / "<b>_50%&",
        images,
        np.eye(len(images), dtype=np.float32),
        Encoder(name="<i>$x$", feature_size=len(images)),
        source="test",
        thumbnails={images[-1].name: jpeg.getvalue()},
    )
    return run_without_ray(folder / "<u>run", store)


KNOWN = {
    "train": [["a dog runs"], ["a cat naps"]] * 9,
    "val": [["a dog naps"], ["a cat"], ["a dog runs"]],
}


TEST = [["a dog"], ["a cat naps"], ["a dog runs"]]


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    store = make_store(folder / "store", **KNOWN, test=TEST)
    changed = make_store(folder / "changed", **KNOWN, test=[["yak yak"], ["naps"], ["a a"]])
    run_without_ray(folder / "plain", store)
    with mock.patch("search.driver.write_report"):
        run_without_ray(folder / "other_test_captions", changed)
    run_without_ray(folder / "grid", store, "finalists.top=all", "parameters.cell=[gru, rnn]")
    return folder

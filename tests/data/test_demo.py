import io

import numpy as np
import pyarrow as pa
from PIL import Image

from data.io.cache import cache_path
from data.prepare import demo
from data.prepare.catalog import open_data
from data.prepare.demo import BACKGROUNDS, write_demo_store
from data.store.stores import Stores
from search.api.stores import open_stores
from search.record.description import DataRecord
from search.record.folder import open_run
from tests.helpers import space_from


def test_the_demo_set_is_the_same_every_time(demo_store, tmp_path):
    assert write_demo_store(tmp_path / "again").content_hash == demo_store.content_hash
    assert demo_store.manifest.demo


def test_each_scene_has_five_wordings(demo_store):
    assert {len(set(captions)) for captions in demo_store.captions("train")} == {5}


def test_held_out_scenes_are_never_trained_on(demo_store):
    trained = {captions[0] for captions in demo_store.captions("train")}
    for split in ("val", "test"):
        assert trained.isdisjoint(captions[0] for captions in demo_store.captions(split))


def test_thumbnails_show_the_test_scenes(demo_store):
    thumbnails = pa.ipc.open_file(demo_store.path / "thumbnails.arrow").read_all().to_pydict()
    assert thumbnails["image"] == demo_store.image_names("test")
    for jpeg, captions in zip(thumbnails["jpeg"], demo_store.captions("test"), strict=True):
        corner = Image.open(io.BytesIO(jpeg)).getpixel((0, 0))[0]
        background = min(BACKGROUNDS, key=lambda name: abs(BACKGROUNDS[name][0] - corner))
        assert f"{background} background" in captions[0]


def test_some_small_shapes_look_wider_than_some_large_ones(demo_store):
    sizes = np.array([captions[0].split()[1] for captions in demo_store.captions("train")])
    widths = demo_store.features[demo_store.rows("train"), 3 * 3 + 6 * 6]
    small, large = widths[sizes == "small"], widths[sizes == "large"]
    assert 0.03 < np.mean(small[:, None] > large) < 0.2


def test_a_cache_of_earlier_drawings_is_drawn_again_and_its_runs_keep_theirs(
    demo_store, tmp_path, monkeypatch
):
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "cache"))
    space, run = space_from(tmp_path, "{data: demo, parameters: {}}"), tmp_path / "run"

    def start():
        stores = open_stores(space, run)
        with open_run(run, space, DataRecord.of(Stores(stores)), seed=0):
            return stores.first.content_hash

    with monkeypatch.context() as patch:
        patch.setattr(demo, "_SOURCE", "earlier drawings")
        patch.setattr(demo, "_MOST_STRETCH", 1)
        earlier = start()
    demo.redraw_if_outdated(cache_path("demo"))
    assert open_data("demo").content_hash == demo_store.content_hash != earlier
    assert start() == start() == earlier

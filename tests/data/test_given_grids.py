"""`prepare --features` with patches or regions."""
# ruff: noqa: F811 (a fixture from another module)

import json
import tracemalloc

import h5py
import numpy as np
import pytest
import torch

from data.errors import InputError
from data.features import vectors
from data.store.reader import Store
from data.store.stores import Stores
from tests.data.test_feature_files import NAMES, prepare  # noqa: F401

MAPS = np.random.default_rng(0).normal(size=(6, 2, 3, 16)).astype(np.float32)
PATCHES = MAPS.reshape(6, 6, 16)
COUNTS = np.array([6, 1, 3, 2, 5, 4])
REGIONS = [patches[:count] for patches, count in zip(PATCHES, COUNTS, strict=True)]
PADDED = PATCHES * (np.arange(6) < COUNTS[:, None])[:, :, None]
IN_STORE = np.argsort(NAMES)


def each(arrays, save=np.save):
    def write(path):
        path.mkdir()
        for name, array in zip(NAMES, arrays, strict=True):
            save(path / name.removesuffix(".jpg"), array)

    return write


def with_boxes(path, regions):
    np.savez_compressed(path, bbox=regions[:, :4], feat=regions, info=np.array({"pickled": 1}))


def detections(path):
    with h5py.File(path, "w") as file:
        for name, regions in zip(NAMES, REGIONS, strict=True):
            file[f"{name}_features"], file[f"{name}_boxes"] = regions, regions[:, :4]


WHOLE = {
    "patches.npy": (lambda path: np.save(path, PATCHES), None),
    "maps.npz": (lambda path: np.savez(path, names=NAMES, maps=MAPS), 3),
    "torch.npy": (lambda path: np.save(path, MAPS.transpose(0, 3, 1, 2).copy()), 3),
    "by_column.npy": (lambda path: np.save(path, np.asfortranarray(MAPS)), 3),
    "folder": (each(MAPS[:, None]), 3),
}
VARYING = {
    "folder": each(REGIONS),
    "detector": each(REGIONS, with_boxes),
    "detections.h5": detections,
    "padded.npz": lambda path: np.savez(path, names=NAMES, feats=PADDED, boxes=PADDED[..., :4]),
    "counted.npz": lambda path: np.savez(path, features=PATCHES, num_boxes=COUNTS),
}


@pytest.mark.parametrize("file", WHOLE)
def test_a_grid_is_kept_row_by_row_and_its_mean_is_the_vector(prepare, tmp_path, file):
    save, columns = WHOLE[file]
    save(tmp_path / file)
    assert "the vector is their mean" in prepare(file).succeeded().out
    store = Store(tmp_path / "s")
    assert np.array_equal(store.grid.patches, PATCHES[IN_STORE].astype(np.float16))
    assert (store.grid.counts, store.manifest.encoder.grid.columns) == (None, columns)
    assert np.allclose(store.features, PATCHES[IN_STORE].mean(1), atol=1e-3)


@pytest.mark.parametrize("file", VARYING)
def test_regions_are_padded_and_counted(prepare, tmp_path, file):
    VARYING[file](tmp_path / file)
    assert "up to 6 regions of 16 features" in prepare(file).succeeded().out
    store = Store(tmp_path / "s")
    assert np.array_equal(store.grid.patches, PADDED[IN_STORE].astype(np.float16))
    assert np.array_equal(store.grid.counts, COUNTS[IN_STORE])
    assert np.allclose(store.features, [REGIONS[i].mean(0) for i in IN_STORE], atol=1e-3)


def test_vectors_beside_a_grid_are_kept(prepare, tmp_path):
    np.savez("f.npz", names=NAMES, features=MAPS[:, 0, 0, :5], grid=MAPS)
    prepare("f.npz").succeeded()
    store = Store(tmp_path / "s")
    assert np.array_equal(store.features, MAPS[IN_STORE, 0, 0, :5])
    assert np.array_equal(store.grid.patches, PATCHES[IN_STORE].astype(np.float16))


@pytest.mark.parametrize("shape", [(6, 5, 5, 8), (6, 25, 8), (6, 4, 7, 8)])
def test_a_given_map_is_shrunk_as_an_encoders_is(prepare, tmp_path, shape):
    np.save("f.npy", given := np.random.default_rng(0).normal(size=shape))
    prepare("f.npy", "--grid", 3).succeeded()
    maps = torch.tensor(given.reshape(6, 5, 5, 8) if len(shape) == 3 else given).permute(0, 3, 1, 2)
    wanted = torch.nn.functional.adaptive_avg_pool2d(maps, 3).flatten(2).mT
    assert np.allclose(Store(tmp_path / "s").grid.patches, wanted[IN_STORE], atol=2e-3)


@pytest.mark.parametrize("shape", [(4, 4, 4), (64, 9), (256, 100), (40, 30)])
def test_ambiguous_axes_are_refused_unless_the_numbers_or_a_count_tell(prepare, shape):
    rng = np.random.default_rng(0)
    noise, levels = rng.normal(size=(6, *shape)), 5 * rng.normal(size=shape[0])
    np.save("f.npy", np.moveaxis(np.moveaxis(noise, 1, -1) + levels, -1, 1))
    prepare("f.npy").refused(f"moveaxis(features, -{len(shape)}, -1)", "num_patches")
    np.save("f.npy", noise + 5 * rng.normal(size=shape[-1]))
    assert f"of {shape[-1]} features" in prepare("f.npy").succeeded().out
    patches = noise.reshape(6, -1, shape[-1])
    np.savez("f.npz", features=patches, num_patches=[patches.shape[1]] * 6)
    assert f"of {shape[-1]} features" in prepare("f.npz").succeeded().out


@pytest.mark.parametrize(
    ("arrays", "flags", "words"),
    [
        (PATCHES * 1e5, [], ["float16", "Scale"]),
        (PATCHES * 1e-9, [], ["float16", "Scale"]),
        ([*PATCHES[:5], PATCHES[5] * np.nan], [], ["NaN", "img2"]),
        ([*PATCHES[:5], PATCHES[5, :, :9]], [], ["img2", "9", "16"]),
        ([*PATCHES[:5], PATCHES[5, :0]], [], ["img2", "at least one patch"]),
        (MAPS, ["--grid", 3], ["2x3", "--grid 2"]),
        (PATCHES, ["--grid", 2], ["no square map"]),
        (PATCHES[:, 0], ["--grid", 2], ["one vector for each photo"]),
    ],
)
def test_unusable_patches_are_refused_with_the_cause(prepare, tmp_path, arrays, flags, words):
    each(arrays)(tmp_path / "f")
    prepare("f", *flags).refused(*words)
    assert not (tmp_path / "s").exists()


def test_a_grid_is_never_in_memory_whole(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "_BLOCK_BYTES", 2**16)
    (tmp_path / "t.csv").write_text("".join(f"{row:03}.jpg,A dog {row}\n" for row in range(200)))
    np.savez("f.npz", features=(given := np.ones((200, 16, 16, 256), np.float16)))
    prepare("f.npz", source="t.csv").succeeded()  # So that no import is counted.
    tracemalloc.start()
    try:
        prepare("f.npz", source="t.csv").succeeded()
        assert tracemalloc.get_traced_memory()[1] < given.nbytes / 8
    finally:
        tracemalloc.stop()


def test_a_manifest_that_misstates_the_grid_is_found_out(prepare, tmp_path):
    np.save("f.npy", MAPS)
    prepare("f.npy").succeeded()
    manifest = json.loads((path := tmp_path / "s" / "manifest.json").read_text())
    for wrong in (None, {"patches": 3, "width": 32}):
        manifest["encoder"]["grid"] = wrong
        path.write_text(json.dumps(manifest))
        with pytest.raises(InputError, match="does not fit"):
            Store(tmp_path / "s").verify()


def test_what_only_looks_like_a_map_is_not_shrunk(prepare, tmp_path):
    np.save(tmp_path / "padded.npy", PADDED[:, :4])
    prepare("padded.npy", "--grid", 1).refused("padded regions")
    np.save(tmp_path / "states.npy", PATCHES[:, :5])
    prepare("states.npy", "--grid", 1).refused("class or register")


def test_patches_that_are_not_read_get_a_warning(prepare, tmp_path):
    each(MAPS, lambda path, grid: np.savez(path, features=grid[0, 0], grid=grid))(tmp_path / "f")
    with h5py.File(tmp_path / "f.h5", "w") as file:
        for name, grid in zip(NAMES, MAPS, strict=True):
            file[f"{name}/features"], file[f"{name}/grid"] = grid[0, 0], grid
    for name in ("f", "f.h5"):
        assert "`grid` beside `features`" in prepare(name).succeeded().err
    min((tmp_path / "f").iterdir()).write_bytes(b"cut")
    prepare("f").refused("again")


def test_a_store_with_bare_names_is_told_how_to_match_another(prepare, tmp_path):
    bare = [name.removesuffix(".jpg") for name in NAMES]
    (tmp_path / "bare.csv").write_text("image,caption\n" + "".join(f"{n},A dog\n" for n in bare))
    np.savez(tmp_path / "bare.npz", names=bare, features=PATCHES[:, 0])
    np.savez(tmp_path / "full.npz", names=NAMES, features=PATCHES[:, 1])
    prepare("full.npz", source="bare.csv").succeeded()
    full = Store((tmp_path / "s").rename(tmp_path / "full"))
    prepare("bare.npz", source="bare.csv").succeeded()
    with pytest.raises(InputError, match=r"a are named without their extensions.*store of b"):
        Stores({"a": Store(tmp_path / "s"), "b": full})
    prepare("bare.npz", source="full").succeeded()
    assert len(Stores({"a": Store(tmp_path / "s"), "b": full})) == 2

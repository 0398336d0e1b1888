import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from data.errors import InputError
from data.prepare import writer
from data.store.reader import Manifest, Store
from data.store.vocabulary import UNKNOWN, Vocabulary
from tests.helpers import make_store

CAPTIONS = {
    "train": [["A dog runs.", "a dog"], ["A cat, a DOG"]],
    "val": [["zebra zebra zebra"]],
    "test": [["yak yak yak", "a yak"]],
}


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path / "store", **CAPTIONS)


def test_a_store_opens_with_plain_pyarrow(store):
    def table(name):
        return pa.ipc.open_file(store.path / name).read_all()

    assert table("captions.arrow").to_pylist()[0] == {
        "image": "train0.jpg",
        "split": "train",
        "captions": ["A dog runs.", "a dog"],
    }
    assert table("tokens.arrow")["tokens"][0].as_py() == [["a", "dog", "runs"], ["a", "dog"]]
    assert table("features.arrow").schema.field("features").type == pa.list_(pa.float32(), 8)
    assert np.array_equal(table("features.arrow")["features"].to_pylist(), store.features)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_features_are_mapped_and_not_copied(store):
    address = store.features.ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            mapping = line
    assert mapping.endswith(str(store.path / "features.arrow"))
    assert not store.features.flags.writeable


def test_the_vocabulary_comes_from_the_training_split_alone(store):
    assert Vocabulary.from_store(store, 1).words == ["a", "dog", "cat", "runs"]
    frequent = Vocabulary.from_store(store, 3)
    assert frequent.words == ["a", "dog"]
    assert frequent.encode(["dog", "zebra"]).tolist() == [3, UNKNOWN]


def test_a_threshold_that_leaves_no_word_is_refused(store):
    with pytest.raises(InputError, match="Lower min_token_count to 4"):
        Vocabulary.from_store(store, 5)


def test_the_hash_follows_the_content_and_not_the_name(store, tmp_path):
    assert make_store(tmp_path / "twin", **CAPTIONS).content_hash == store.content_hash
    other = make_store(tmp_path / "other", **CAPTIONS | {"test": [["an ox"]]})
    assert other.content_hash != store.content_hash


def test_a_failed_write_leaves_the_earlier_store_whole(store, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    monkeypatch.setattr(writer, "write_json", fail)
    for name in ("store", "new"):
        with pytest.raises(OSError, match="disk full"):
            make_store(tmp_path / name, **CAPTIONS | {"test": [["an ox"]]})
    assert [entry.name for entry in tmp_path.iterdir()] == ["store"]
    Store(store.path).verify()
    assert Store(store.path).captions("test") == CAPTIONS["test"]


def test_a_store_is_replaced_and_the_users_files_in_it_stay(store):
    assert make_store(store.path, **CAPTIONS | {"val": [["new"]]}).captions("val") == [["new"]]
    (store.path / "notes.txt").write_text("mine")
    assert make_store(store.path, **CAPTIONS).captions("val") == CAPTIONS["val"]
    assert (store.path / "notes.txt").read_text() == "mine"


def test_damage_is_named(store):
    file = store.path / "features.arrow"
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match=r"features\.arrow is damaged"):
        Store(store.path).verify()
    file.write_bytes(content[:-1])
    with pytest.raises(InputError, match=r"features\.arrow .* wrong size"):
        Store(store.path)
    (store.path / "manifest.json").write_text("{")
    with pytest.raises(InputError, match=r"manifest\.json is damaged"):
        Store(store.path)


def test_a_manifest_of_version_1_is_migrated_and_left_as_it_is(store):
    content = store.manifest.model_dump(exclude={"tokenizer", "doubts"}) | {"format_version": 1}
    (file := store.path / "manifest.json").write_text(text := json.dumps(content))
    for manifest in (Store(store.path).manifest, Manifest.model_validate_json(text)):
        assert (manifest.format_version, manifest.tokenizer, manifest.doubts) == (1, 1, None)
    assert file.read_text() == text


def test_a_newer_store_is_refused(store):
    (store.path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade captune"):
        Store(store.path)

import numpy as np
import pytest

from data.store.reader import SPLITS, Store
from data.store.vocabulary import Vocabulary

NAMES = [f"img{number:02}.jpg" for number in range(20)]
LINES = [f"{name}#{n}\tCaption {n} of café {name[3:5]} ." for name in NAMES for n in range(2)]
LISTS = {"train": NAMES[:14], "dev": NAMES[14:17], "test": NAMES[17:]}


@pytest.fixture
def prepare(tmp_path, captune):
    """Write Flickr8k's files and features in which image n's row is all n, and prepare them."""

    def run(lines=LINES, lists=LISTS, names=NAMES, encoding="utf-8", newline="\n", **arrays):
        folder = tmp_path / "text"
        folder.mkdir(exist_ok=True)
        (folder / "Flickr8k.token.txt").write_bytes(newline.join(lines).encode(encoding))
        (folder / "Flickr8k.lemma.token.txt").write_text("img00.jpg#0\tdecoy")
        for split, listed in lists.items():
            (folder / f"Flickr_8k.{split}Images.txt").write_text("\n".join(listed))
        rows = np.array([[int(name[3:5])] * 4 for name in names[::-1]], dtype=np.float16)
        np.savez(tmp_path / "f.npz", **{"names": names[::-1], "features": rows} | arrays)
        return captune("prepare", folder, "--features", tmp_path / "f.npz", "--out", tmp_path / "s")

    return run


def test_captions_splits_and_features_line_up(prepare, tmp_path):
    assert "14 images" in prepare().succeeded().out
    store = Store(tmp_path / "s")
    assert store.image_names("val") == LISTS["dev"]
    assert store.captions("val")[0] == ["Caption 0 of café 14 .", "Caption 1 of café 14 ."]
    assert store.features[store.rows("val"), 0].tolist() == [14, 15, 16]
    assert store.features.dtype == np.float16


@pytest.mark.parametrize(
    "saved",
    [
        {"encoding": "utf-8-sig", "newline": "\r\n"},
        {"encoding": "utf-16"},
        {"encoding": "cp1252"},
        {"newline": "\r"},
        {"newline": "\n\n"},
        {"lines": [line.replace("\t", " ") for line in LINES]},
        {"names": [name.removesuffix(".jpg") for name in NAMES]},
    ],
)
def test_files_as_people_save_them_give_the_same_store(prepare, tmp_path, saved):
    prepare().succeeded()
    clean = Store(tmp_path / "s").content_hash
    prepare(**saved).succeeded()
    assert Store(tmp_path / "s").content_hash == clean


def test_whatever_is_skipped_is_counted_and_named(prepare, tmp_path):
    lines = [*LINES, "stray.jpg#0\tin no list", "img03.jpg#2\t . "]
    lists = LISTS | {"test": [*LISTS["test"], "uncaptioned.jpg"]}
    err = prepare(lines, lists, names=NAMES[1:]).succeeded().err
    assert "1 image in no split list: stray.jpg" in err
    assert "1 empty caption of: img03.jpg" in err
    assert f"1 image missing from {tmp_path}/f.npz: img00.jpg" in err
    assert "uncaptioned.jpg" in err
    assert Store(tmp_path / "s").manifest.counts["train"].images == 13


def test_with_no_lists_the_split_does_not_depend_on_row_order(prepare, tmp_path):
    def splits(lines):
        assert "80/10/10" in prepare(lines, lists={}).succeeded().err
        return [Store(tmp_path / "s").image_names(split) for split in SPLITS]

    assert [len(names) for names in splits(LINES)] == [16, 2, 2]
    assert splits(LINES[::-1]) == splits(LINES)


def test_with_no_test_split_validation_takes_its_place(prepare, tmp_path):
    result = prepare(lists={"train": NAMES[:14], "dev": NAMES[14:]}).succeeded()
    assert "became the test split" in result.err
    assert Store(tmp_path / "s").image_names("test") == NAMES[14:]
    assert set(Store(tmp_path / "s").image_names("val")) < set(NAMES[:14])


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"lists": LISTS | {"test": NAMES[:1]}}, ["img00.jpg", "both"]),
        ({"names": NAMES[:10]}, ["10 of the 20", "--features"]),
        ({"features": np.zeros((3, 4))}, ["20 names", "3 images"]),
        ({"features": np.full((20, 4), np.nan)}, ["NaN", "img19.jpg"]),
        ({"features": np.array([{}] * 20)}, ["numpy.savez"]),
        ({"names": [*NAMES, NAMES[0]]}, ["img00.jpg", "more than once"]),
        ({"lines": [*LINES, "a stray line"]}, ["line 41"]),
        ({"lines": []}, ["empty"]),
        ({"lines": LINES[:4], "lists": {}}, ["2 usable images"]),
    ],
)
def test_bad_input_is_refused_and_leaves_no_store(prepare, tmp_path, fault, words):
    prepare(**fault).refused(*words)
    assert not (tmp_path / "s").exists()


def test_a_folder_that_is_no_store_is_never_overwritten(prepare, tmp_path):
    (tmp_path / "s").mkdir()
    (tmp_path / "s" / "manifest.json").write_text("mine")
    prepare().refused("--out")
    assert (tmp_path / "s" / "manifest.json").read_text() == "mine"


def test_the_demo_set_is_labelled(captune, tmp_path):
    assert "DEMO DATA" in captune("prepare", "demo", "--out", tmp_path / "d").succeeded().out


def test_real_flickr8k(captune, real_data, tmp_path):
    flickr = real_data / "flickr8k"
    arguments = (flickr / "text", "--features", flickr / "resnet50.npz", "--out", tmp_path / "s")
    assert "92 images in no split list" in captune("prepare", *arguments).succeeded().err
    store = Store(tmp_path / "s")
    train, *held_out = (len(store.rows(split)) for split in SPLITS)
    near_copies = len(store.manifest.twins_left_out)
    assert (train + near_copies, *held_out) == (6000, 1000, 1000)
    assert near_copies <= 10
    sizes = [len(Vocabulary.from_store(store, count)) for count in (3, 4, 5)]
    assert sizes == pytest.approx([3476, 2915, 2537], abs=10)


def test_it_ends_with_what_was_understood(prepare, captune, tmp_path):
    out = prepare([*LINES, "stray.jpg#0\tin no list"], names=NAMES[1:]).succeeded().out
    for words in (
        "split     Flickr_8k.devImages.txt, Flickr_8k.testImages.txt, Flickr_8k.trainImages.txt",
        "features  f.npz: the array names, taken for the images' names",
        "example   img14.jpg: Caption 0 of café 14 .",
        "usually 5 and at most 5 words",
        "left out  1 image in no split list (stray.jpg)",
        "1 image missing from",
    ):
        assert words in out
    assert "stray.jpg" in captune("info", tmp_path / "s").succeeded().out


def test_an_evaluation_set_is_all_test_and_cannot_be_trained_on(prepare, captune, tmp_path):
    prepare([*LINES[:4], "img19.jpg#0\tin no list"], {"train": NAMES[:2]})
    flags = ("--features", tmp_path / "f.npz", "--out", store := tmp_path / "s", "--all-test")
    captune("prepare", tmp_path / "text", *flags).succeeded()
    assert [len(Store(store).rows(split)) for split in SPLITS] == [0, 0, 3]
    captune("info", store).succeeded()
    (space := tmp_path / "space.yaml").write_text("parameters: {}")
    for command in (["train"], ["run", "--local"], ["run", "--dry-run"]):
        captune(*command, space, "--data", store, "--out", tmp_path / "t").refused("--all-test")

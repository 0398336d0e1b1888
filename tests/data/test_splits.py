"""No twins are in two splits, and no photo changes its split when others are added."""

import csv
import json
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from data.captions.caption_set import CaptionedImage
from data.errors import InputError
from data.prepare.checks import check_store
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.grid import GridShape
from data.store.reader import Store
from data.store.stores import Stores
from search.api.prepare import prepare as prepare_store
from tests.data.photos import encoded, picture

STUDIES = Path(__file__).parent / "input_cases" / "study-in-two-splits"


def vector(seed, noise=0.0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=48) + noise * rng.normal(size=48)


def photos(numbers, **columns):
    """Records whose `vector` is taken for their features. Each column is a function of a number."""
    return [
        {"image": f"p{n:03}.jpg", "caption": f"photo number {n}", "vector": vector(n)}
        | {name: value(n) for name, value in columns.items()}
        for n in numbers
    ]


def copies(numbers, **columns):
    """Copies under other captions, and under names that sort before their originals'."""
    given = {"image": lambda n: f"copy{n}.jpg", "vector": lambda n: vector(n, 0.08)}
    return photos(numbers, **given | {"caption": lambda n: "another caption"} | columns)


def report(number):
    return f"The heart is of normal size and a nodule of {number} mm lies in the left upper zone."


def given(number):
    return {0: "test", 1: "val"}.get(number % 10, "train")


def splits_of(path):
    return {name: split for name, split, _ in Store(path).images()}


@pytest.fixture
def prepare(tmp_path):
    """Prepare records, into a new folder unless `out` names one. Returns each photo's split."""
    outs = map(str, count())

    def run(records, out=None, **flags):
        lines = (json.dumps({k: v for k, v in r.items() if k != "vector"}) for r in records)
        (source := tmp_path / "captions.jsonl").write_text("\n".join(lines))
        vectors = {record["image"]: record["vector"] for record in records}
        np.savez(file := tmp_path / "f.npz", names=list(vectors), features=list(vectors.values()))
        out = tmp_path / (out or next(outs))
        return splits_of(prepare_store(source, features=file, out=out, **flags))

    return run


def test_two_views_of_a_study_stay_together(captune, tmp_path):
    flags = ("--features", STUDIES / "features.npz", "--out", tmp_path)
    told = captune("prepare", STUDIES / "studies.csv", *flags).succeeded().out
    splits = splits_of(tmp_path)
    rows = list(csv.DictReader((STUDIES / "studies.csv").read_text().splitlines()))
    assert len({(row["caption"], splits[row["filename"]]) for row in rows}) == 20
    assert set(splits.values()) == {"train", "val", "test"}
    assert "40 images are copies or share a long caption" in told


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ({"vector": lambda n: vector(n // 2, n % 2 * 0.08)}, {}),
        ({"caption": lambda n: report(n // 2).upper() if n % 2 else report(n // 2)}, {}),
        (
            {
                "caption": lambda n: (
                    f"心脏大小正常、左上肺野可见一个{n // 2}毫米的结节、未见胸腔积液"
                )
            },
            {},
        ),
        ({"caption": lambda n: [report(n // 2), *(f"view {n} seen {k} times" for k in "123")]}, {}),
        ({"patient": lambda n: n // 2}, {"group_column": "patient"}),
    ],
)
@pytest.mark.parametrize("source", ["undivided", "without val"])
def test_twins_stay_together_in_every_split_that_is_carved(prepare, columns, flags, source):
    if source == "without val":
        columns = columns | {"split": lambda n: "train" if n >= 40 else "test"}
    splits = list(prepare(photos(range(400), **columns), **flags).values())
    assert len(splits) == 400
    assert splits[::2] == splits[1::2]
    assert all(20 <= splits.count(split) <= 60 for split in ("val", "test"))


@pytest.mark.parametrize(
    "caption",
    [
        lambda n: f"No acute disease, grade {n % 40}.",
        lambda n: f"一只狗在草地上跑来跑去{n % 40}",
        lambda n: [report(0), f"photo {n}"],
        lambda n: [report(n), report(n + 1)],
    ],
    ids=["short", "short and unspaced", "boilerplate", "a chain"],
)
def test_stock_captions_join_nothing(prepare, caption, caplog):
    splits = Counter(prepare(photos(range(200), caption=caption)).values())
    assert "kept together" not in caplog.text
    assert splits.total() == 200
    assert min(splits.values()) >= 10


@pytest.mark.parametrize("out", [None, "same"])
def test_added_photos_move_no_earlier_photo(prepare, out):
    first = photos(range(150), caption=report)
    before = prepare(first, out)
    train, test = (
        [n for n in range(150) if before[f"p{n:03}.jpg"] == s] for s in ("train", "test")
    )
    bridge = copies(train[-1:], image=lambda _: "bridge.jpg", caption=lambda _: report(test[-1]))
    added = [*photos(range(150, 300)), *copies(train[:20] + test[:5]), *bridge]
    after = prepare(added + first if out else first + added, out)
    assert before.items() <= after.items()
    assert {after[f"copy{n}.jpg"] for n in test[:5]} == {"test"}
    assert {after[f"copy{n}.jpg"] for n in train[:20]} == {"train"}
    assert "bridge.jpg" not in after


def test_twins_by_a_caption_or_a_group_agree_whichever_comes_first(prepare):
    for columns, flags in [({"caption": report}, {}), ({"id": str}, {"group_column": "id"})]:
        first = photos(range(60), **columns)
        added = copies(range(60), vector=lambda n: vector(n + 60), **columns)
        assert prepare(first, **flags).items() < prepare(added + first[::-1], **flags).items()


@pytest.mark.parametrize("prefix", ["img", "IMG_2", "scan-", "a/b"])
def test_small_numbered_sets_have_their_shares_and_keep_them_in_any_folder(prepare, prefix):
    before = {}
    for size in (20, 27, 60):
        after = prepare(photos(range(size), image=lambda n: f"{prefix}{n}.jpg"))
        assert before.items() <= (before := after).items()
    assert Counter(before.values()) == {"train": 48, "val": 6, "test": 6}


def test_a_folder_with_the_same_file_names_moves_no_earlier_photo(prepare):
    old = photos(range(100), image=lambda n: f"2023/{n}.jpg")
    new = photos(range(100, 200), image=lambda n: f"2024/{n - 100}.jpg")
    before, after = prepare(old), prepare(old + new)
    assert all(after[f"2023/{name}"] == split for name, split in before.items())


def test_a_tiny_set_has_every_split_and_keeps_it_as_it_grows(prepare):
    before = {}
    for size in (3, 4, 9, 16, 40):
        after = prepare(photos(range(size)), "store")
        assert before.items() <= (before := after).items()
        assert set(after.values()) == {"train", "val", "test"}


def test_the_order_of_a_photos_captions_does_not_choose_its_split(prepare):
    rows = [
        photo | {"caption": report(100 * k + n)}
        for n, photo in enumerate(photos(range(40)))
        for k in (0, 1)
    ]
    assert prepare(rows) == prepare(rows[::-1])


def test_a_subset_has_the_splits_of_the_whole(prepare):
    whole = prepare(photos(range(300)))
    assert prepare(photos(range(300)), max_images=100).items() < whole.items()


def test_new_splits_do_not_follow_the_sources_own_in_the_store_that_they_replace(prepare):
    records = photos(range(100), split=given)
    prepare(records, "store")
    assert prepare(records, "store", split_column="none") == prepare(photos(range(100)))


def test_too_few_groups_are_refused(prepare):
    with pytest.raises(InputError, match="in only 2 groups"):
        prepare(photos(range(30), site=lambda n: n % 2), group_column="site")


def test_of_the_sources_splits_the_earlier_gives_up_its_twin(prepare, caplog):
    records = photos(range(60), split=given, patient=str)
    records += copies([0, 1, 2], split=lambda _: "train", patient=lambda n: f"c{n}")
    records += copies([10], split=lambda _: "val", patient=lambda n: f"c{n}")
    records[3]["patient"] = records[20]["patient"]
    records[4]["caption"] = records[21]["caption"] = report(1)
    for n in (5, 30):  # as two photos of COCO may, by chance
        records[n]["caption"] = [report(2), *(f"{report(n)[:50]} photo {n} {k}" for k in "1234")]
    records[6]["caption"] = records[40]["caption"] = [report(3), *(f"{n} " * 11 for n in "abcd")]
    kept = prepare(records, group_column="patient")
    left_out = {"copy0.jpg", "copy1.jpg", "copy10.jpg", "p003.jpg", "p004.jpg", "p006.jpg"}
    assert kept == {r["image"]: r["split"] for r in records if r["image"] not in left_out}
    assert "2 train images with a copy in a held-out split: copy0.jpg like p000.jpg" in caplog.text


def test_a_source_whose_training_images_all_leak_is_refused(prepare):
    records = photos(range(20), split=given, site=lambda _: "one") + photos([20], split=given)
    with pytest.raises(InputError, match="--split-column none"):
        prepare([{"site": "two"} | record for record in records], group_column="site")


def test_with_photos_the_splits_do_not_depend_on_the_encoder(prepare, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for n in range(60):
        photo = picture(n // 2, (96, 64) if n % 2 else (48, 32))
        (folder / f"p{n:03}.jpg").write_bytes(encoded(photo, quality=50 + n % 2 * 40))
    one = prepare(photos(range(60)), "one", images=folder)
    other = prepare(photos(range(60), vector=lambda n: vector(n // 3)), "other", images=folder)
    assert one == other
    assert list(one.values())[::2] == list(one.values())[1::2]


def test_stores_whose_features_disagree_on_a_near_copy_are_searched_together(prepare, tmp_path):
    records = photos(range(300), split=given)
    prepare(records, "blind")
    records[2]["vector"] = vector(0, 0.1)
    assert "p002.jpg" not in prepare(records, "sharp")
    assert len(Stores({label: Store(tmp_path / label) for label in ("blind", "sharp")})) == 2


def as_format_2(store):
    manifest = json.loads((store / "manifest.json").read_text()) | {"format_version": 2}
    del manifest["carved"], manifest["twins_left_out"]
    (store / "manifest.json").write_text(json.dumps(manifest))
    return Store(store)


def test_one_copy_in_an_old_store_is_borne_only_in_the_sources_own_splits(tmp_path):
    images = [CaptionedImage(f"{n:03}.jpg", [f"photo {n}"], given(n)) for n in range(600)]
    features = np.array([vector(n) for n in range(600)], np.float32)
    features[2] = features[10]

    def check(split):
        encoder, told = Encoder(name=None, feature_size=48), {"split": split}
        write_store(tmp_path, images, features, encoder, source="", understood=told)
        return check_store(as_format_2(tmp_path), is_new=True)

    assert "002.jpg (train) and 010.jpg (test)" in check("the published lists")[0]
    with pytest.raises(InputError, match=r"002\.jpg"):
        check("The source does not divide its images, so they were split 80/10/10.")


def test_an_old_store_that_leaks_starts_no_run_until_it_is_mended(tmp_path):
    images = [CaptionedImage(f"{n:02}.jpg", [f"photo {n}"], given(n)) for n in range(40)]
    features = np.array([vector(n) for n in range(40)], np.float32)
    features[2] = vector(10, 0.08)
    encoder = Encoder(name="e", feature_size=48, grid=GridShape(patches=1, width=48))
    grid, shown = enumerate(features[:, None]), {"10.jpg": b"jpeg"}
    write_store(tmp_path, images, features, encoder, source="", grid=grid, thumbnails=shown)
    as_format_2(tmp_path)
    assert "02.jpg (train) and 10.jpg (test)" in check_store(Store(tmp_path), is_new=False)[0]
    with pytest.raises(InputError, match=f"captune prepare {tmp_path} --out"):
        check_store(Store(tmp_path), is_new=True)
    mended = Store(prepare_store(tmp_path, out=tmp_path / "mended"))
    assert check_store(mended, is_new=True) == []
    assert Counter(splits_of(mended.path).values()) == {"train": 31, "val": 4, "test": 4}
    assert (mended.features == np.delete(features, 2, axis=0)).all()
    assert (mended.grid.patches[:, 0] == mended.features.astype(np.float16)).all()
    assert (mended.thumbnails(), mended.manifest.encoder) == (shown, encoder)

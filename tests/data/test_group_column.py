"""--group-column, in every form that has fields."""

import json

import pytest

from data.captions import read_captions
from data.captions.caption_set import ReadOptions
from data.errors import InputError
from tests.data.test_records import CAPTIONS, EXPECTED, PLAIN, read, saved, write_csv  # noqa: F401

STUDIES = dict(zip(CAPTIONS, ["7", "7", "8", "8", "9", "9"], strict=True))
STEMS = {name[:-4]: study for name, study in STUDIES.items()}


def groups_in(path, column, **options):
    found = read_captions(path, ReadOptions(group_column=column, **options))
    return {image.name: image.group for image in found.images}


@pytest.mark.parametrize("column", ["meta.study", "STUDY"])
def test_a_group_is_read_from_any_container(saved, column):  # noqa: F811
    file = saved(lambda n, c: {"image": n, "caption": c, "meta": {"study": float(STUDIES[n])}})
    assert groups_in(file, column) == STUDIES
    assert read_captions(file, ReadOptions(group_column=column)).fields["group"] == "meta.study"


@pytest.mark.parametrize("heading", ["description", "id", "set"])
def test_the_groups_column_plays_no_other_part(tmp_path, heading):
    rows = [{"image": n, heading: f"Study {n}", "gloss": c} for n, c in CAPTIONS.items()]
    write_csv(file := tmp_path / "c.csv", rows)
    assert read(file, group_column=heading) == EXPECTED
    assert not read_captions(file, ReadOptions(group_column=heading)).images[0].source_id


def test_a_group_in_cocos_images_and_in_sidecars(tmp_path):
    images = [{"id": n[3], "file_name": n, "study": study} for n, study in STUDIES.items()]
    annotations = [{"image_id": n[3], "caption": c} for n, c in CAPTIONS.items()]
    (file := tmp_path / "c.json").write_text(
        json.dumps({"images": images, "annotations": annotations})
    )
    assert groups_in(file, "study") == STUDIES
    (folder := tmp_path / "sidecars").mkdir()
    for name in CAPTIONS:
        (folder / name).touch()
        record = {"caption": f"Old words on {name}", "study": STUDIES[name]}
        (folder / name).with_suffix(".json").write_text(json.dumps(record))
    assert groups_in(folder, "study") == STEMS
    for name, caption in CAPTIONS.items():
        (folder / name).with_suffix(".txt").write_text(caption)
    assert groups_in(folder, "study") == STEMS
    assert list(read(folder, group_column="study").values()) == list(EXPECTED.values())


def test_an_empty_cell_is_no_group(tmp_path):
    cells = ["7", "", " ", "NaN", "N/A", "0"]
    rows = [row | {"study": cell} for row, cell in zip(PLAIN, cells, strict=True)]
    write_csv(file := tmp_path / "c.csv", [*rows, PLAIN[0] | {"study": ""}])
    assert list(groups_in(file, "study").values()) == ["7", None, None, None, None, "0"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"c.csv": "image,caption\na.jpg,A dog"}, "no column 'study'.*image, caption"),
        ({"c.csv": "image,caption,study\na.jpg,A dog,"}, "study of .* is empty"),
        ({"c.csv": "image,caption,study1,study2\na.jpg,A dog,1,2"}, "study1, study2"),
        ({"c.csv": "image,caption,study\na.jpg,A dog,1\na.jpg,A pup,2"}, "line 3.*two groups"),
        ({"c.txt": "a.jpg#0\tA dog runs"}, "has no fields"),
        (
            {"train.csv": "image,text,study\na.jpg,A dog,1", "test.csv": "image,text\nb.jpg,A cat"},
            r"test\.csv has no column 'study'",
        ),
        (
            {f"c-{n}-of-2.csv": f"image,caption,study\na.jpg,A dog,{n}" for n in (1, 2)},
            "two groups",
        ),
    ],
)
def test_a_group_that_cannot_be_told_is_refused(tmp_path, files, words):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=words):
        groups_in(tmp_path, "study")

"""Only captions are taken for captions, and only those that belong together for references."""

import json

import pytest

from data.captions import read_captions
from data.errors import InputError
from tests.data.test_records import CAPTIONS, EXPECTED, PLAIN, each, read, turns, write_csv


@pytest.fixture
def written(tmp_path):
    def write(content):
        (tmp_path / "c.json").write_text(json.dumps(content))
        return tmp_path / "c.json"

    return write


def several(*records):
    return [entry for record in records for entry in each(record)]


def asked(question, answer=None):
    return lambda n, c: {"image": n, "conversations": turns(f"<image>\n{question}", answer or c)}


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        ({"bbox": [1, 2, 30, 20], "category_id": 1, "segmentation": [[1.5, 2, 3]]}, "detection"),
        ({"bbox": [1, 2, 30, 20], "keypoints": [1, 2, 0]}, "keypoints"),
        ({"file_name": "a.png", "segments_info": [{"id": 1, "bbox": [1, 2, 3, 4]}]}, "panoptic"),
    ],
)
def test_cocos_other_files_are_named(written, annotation, kind):
    images = [{"id": n, "file_name": name, "place": "Old town"} for n, name in enumerate(CAPTIONS)]
    file = written({"images": images, "annotations": [annotation | {"image_id": 1}]})
    with pytest.raises(InputError, match=f"COCO file for [a-z ]*{kind}"):
        read(file)
    with pytest.raises(InputError, match="lists of numbers"):
        read(file, image_column="file_name", caption_column="bbox")


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("box", [1, 2, 30, 20]),
        ("tokens", [101, 7, 2054, 102]),
        ("caption", "1 2 30 2{}"),
        ("text", "https://example.org/page/{}"),
        ("text", "masks/{}.png"),
        ("description", "3f2a9c{}-77aa"),
        ("comment", "1{} March 2020, 10:15"),
        ("when", "Mon, 1{} Mar 2020"),
        ("text", "goat 12 30 400 51{}"),
        ("label", "breed {}"),
        ("breed", "terrier {1}"),
        ("caption", ["goat", "wall", "sky"]),
        ("text", "tabby {1}"),
        ("objects", ["goat", "wall", "sky"]),
        ("tags", "goat, wall, sky, day {}"),
        ("author", "Ann Marie Smith {}"),
        ("question", "Name animal number {}."),
        ("q", "Where is animal {}?"),
        ("text", "Is animal {} awake? Answer in one word."),
        ("text", "Describe the photo."),
        ("caption", "No caption yet"),
        ("caption", "a photo of sks dog"),
        ("caption", "In a few words, outline the picture."),
    ],
)
def test_other_fields_do_not_pass_for_captions(written, heading, cell):
    cells = (cell.format(n, n % 2) if isinstance(cell, str) else cell for n in range(6))
    with pytest.raises(InputError, match="--caption-column"):
        read(written(each(lambda n, _: {"image": n, heading: next(cells)})))


def test_boxes_in_a_text_file_for_each_photo_are_refused(tmp_path):
    for name in CAPTIONS:
        (tmp_path / name).with_suffix(".txt").write_text(f"0 0.{name[3]} 0.5 0.2 0.1")
    with pytest.raises(InputError, match="has numbers"):
        read(tmp_path)


def test_one_caption_for_many_photos_is_refused(written):
    rows = [{"image": f"{n}.jpg", "caption": "A goat waits"} for n in range(60)]
    with pytest.raises(InputError, match="Every caption"):
        read(written(rows), caption_column="caption")


@pytest.mark.parametrize("text", ["Caption {} of a goat", "red circle{1}", "A shirt with 1 2 3 {}"])
def test_plain_captions_that_resemble_other_text_are_read(written, text):
    cells = (text.format(n, "s" * (n % 2)) for n in range(6))
    assert len(read(written(each(lambda n, _: {"image": n, "caption": next(cells)})))) == 6


def test_unusual_captions_are_read(written):
    plates = written(each(lambda n, _: {"image": n, "text": f"AB{n[3]}X"}))
    assert read(plates, caption_column="text")["img0.jpg"] == ["AB0X"]
    for heading in ("label", "candidate", "gloss"):
        assert read(written([{"image": n, heading: c} for n, c in CAPTIONS.items()])) == EXPECTED
    with pytest.raises(InputError, match="Every caption"):
        read(written(each(lambda n, _: {"image": n, "p": "Describe it."})), caption_column="p")


@pytest.mark.parametrize("spelling", ["img0", "./photos/img0.jpg", "photos\\img0.JPG"])
def test_two_spellings_of_a_name_are_one_photo(written, spelling):
    rows = [{"image": spelling, "caption": "A goat", "split": "val"}]
    rows += each(lambda n, c: {"image": f"photos/{n}", "caption": c})
    images = read_captions(written(rows)).images
    [goat] = [image for image in images if image.split]
    assert (len(images), sorted(goat.captions)) == (6, ["A goat", CAPTIONS["img0.jpg"]])


def test_a_bare_name_that_fits_two_photos_is_refused(written):
    rows = [{"image": name, "caption": f"On {name}, a goat"} for name in ("a1.jpg", "a1.png")]
    assert len(read(written(rows))) == 2
    with pytest.raises(InputError, match=r"a1\.jpg or a1\.png"):
        read(written([*rows, {"image": "a1", "caption": "A pony"}]))


def test_repeated_records_count_once_and_two_annotators_twice(written, tmp_path):
    listed = lambda n, c: {"image": n, "captions": [c, c, "It waits."]}  # noqa: E731
    assert (
        read(written(several(listed, listed)))["img0.jpg"]
        == listed(0, PLAIN[0]["caption"])["captions"]
    )
    nested = each(lambda n, c: {"image": n, "notes": [{"captions": [c, "It waits."]}] * 2})
    assert len(read(written(nested))["img0.jpg"]) == 2
    assert read(written(PLAIN * 2 + PLAIN[:2])) == EXPECTED
    second = each(lambda n, c: {"image": n, "caption": c if n < "img4" else "It waits."})
    assert [len(own) for own in read(written(PLAIN + second)).values()] == [2] * 6
    lines = "".join(f"{n}#{k}\t{c}\n" for n, c in CAPTIONS.items() for k in (0, 1))
    (tmp_path / "token.txt").write_text(lines * 2)
    assert read(tmp_path / "token.txt") == {name: own * 2 for name, own in EXPECTED.items()}


def test_captions_under_a_name_that_is_given_once_are_not_lost(tmp_path):
    rows = [row for first in PLAIN for row in (first, {"image": "", "caption": "It waits."})]
    write_csv(tmp_path / "c.csv", rows)
    with pytest.raises(InputError, match="no photo in image: line 3, line 5"):
        read(tmp_path / "c.csv")


def test_a_damaged_zip_in_a_folder_is_refused_unless_it_was_unpacked(tmp_path):
    write_csv(tmp_path / "train.csv", PLAIN)
    (tmp_path / "test.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"test\.zip cannot be opened"):
        read(tmp_path)
    (tmp_path / "test").mkdir()
    assert read(tmp_path) == EXPECTED


def test_one_language_is_chosen(written):
    file = written(
        several(
            lambda n, c: {"image": n, "Lang": "en-GB", "caption": c},
            lambda n, c: {"image": n, "Lang": "de", "caption": f"Ein {n} wartet"},
        )
    )
    with pytest.raises(InputError, match=r"languages en, de.*--caption-column caption\.en"):
        read(file)
    assert read(file, caption_column="caption.en") == read(file, caption_column="EN") == EXPECTED
    with pytest.raises(InputError, match="no captions in 'fr'"):
        read(file, caption_column="caption.fr")
    assert read(written(each(lambda n, c: {"image": n, "lang": n, "caption": c}))) == EXPECTED


def test_languages_are_told_by_their_scripts_and_their_folders(written, tmp_path):
    with pytest.raises(InputError, match="several languages"):
        read(written({name: [caption, "一只动物在墙边"] for name, caption in CAPTIONS.items()}))
    for language in ("de", "en"):
        (tmp_path / "set" / language).mkdir(parents=True)
        write_csv(tmp_path / "set" / language / "train.csv", PLAIN)
    with pytest.raises(InputError, match=r"--match 'de/\*\.csv'"):
        read(tmp_path / "set")
    assert read(tmp_path / "set", match="en/*.csv") == EXPECTED


@pytest.mark.parametrize(
    "records",
    [
        several(asked("Describe it."), asked("What is the wall made of?", "It is made of stone.")),
        several(asked("Say it."), asked("Give the bounding box of the wall.", "At the top left.")),
        several(
            lambda n, c: {"image": n, "question": "What do you see?", "answer": c},
            lambda n, c: {"image": n, "question": "Is it day?", "answer": "Yes, it is day."},
        ),
        several(
            lambda n, c: {"image": n, "task": "caption", "text": c},
            lambda n, c: {"image": n, "task": "vqa", "text": "top left"},
        ),
        each(
            lambda n, c: {
                "image": n,
                "qa": [
                    {"question": "How many are there?", "answer": "There is just one."},
                    {"question": "What is in the photo?", "answer": c},
                ],
            }
        ),
    ],
)
def test_answers_to_other_questions_are_left_out(written, records):
    found = read_captions(written(records))
    assert {image.name: image.captions for image in found.images} == EXPECTED
    assert "6 answers to another question" in str(found.left_out)


def test_prompts_that_differ_only_in_wording_are_one_question(written):
    records = several(asked("What's in the picture?"), asked("Summarize it.", "It waits there."))
    assert read(written(records))["img0.jpg"] == [CAPTIONS["img0.jpg"], "It waits there."]


@pytest.mark.parametrize(
    "records",
    [
        several(asked("Who waits?"), asked("Where is it?", "It is by the wall.")),
        several(asked("Describe it."), asked("Make up a joke.", "A wall walks into a bar.")),
    ],
)
def test_answers_that_cannot_be_told_from_captions_are_refused(written, records):
    with pytest.raises(InputError, match="questions"):
        read(written(records))

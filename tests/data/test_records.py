"""One mechanism finds the photo, the caption, the split and the id in every kind of record."""

import csv
import json
import re
import shlex
import subprocess
import tarfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data.captions import read_captions
from data.captions.caption_set import ReadOptions
from data.errors import InputError
from tests.conftest import REAL_PATH

ANIMALS = ("goat", "heron", "pony", "kitten", "llama", "swan")
CAPTIONS = {f"img{n}.jpg": f"A {animal} waits by the wall." for n, animal in enumerate(ANIMALS)}
SPLITS = dict(zip(CAPTIONS, ["train"] * 4 + ["val", "test"], strict=True))
EXPECTED = {name: [caption] for name, caption in CAPTIONS.items()}


def read(path, **options):
    return {i.name: i.captions for i in read_captions(path, ReadOptions(**options)).images}


def splits_in(path, **options):
    return {i.name: i.split for i in read_captions(path, ReadOptions(**options)).images}


def each(record):
    return [record(name, caption) for name, caption in CAPTIONS.items()]


def as_rows(records):
    cells = ([v if isinstance(v, str) else json.dumps(v) for v in r.values()] for r in records)
    return [list(records[0]), *cells]


def write_csv(path, records):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(as_rows(records))


def write_sheets(path, **sheets):
    (book := openpyxl.Workbook()).remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


CONTAINERS = {
    "json": lambda path, records: path.write_text(json.dumps(records)),
    "jsonl": lambda path, records: path.write_text("\n".join(map(json.dumps, records))),
    "csv": write_csv,
    "parquet": lambda path, records: pq.write_table(pa.Table.from_pylist(records), path),
    "xlsx": lambda path, records: write_sheets(path, Sheet=[["Our photos"], [], *as_rows(records)]),
}


@pytest.fixture(params=CONTAINERS)
def saved(request, tmp_path):
    def save(record):
        CONTAINERS[request.param](path := tmp_path / f"c.{request.param}", each(record))
        return path

    return save


def turns(*texts, role="from", text="value", speakers=("human", "gpt")):
    return [{role: speakers[n % 2], text: said} for n, said in enumerate(texts)]


RECORDS = {
    "nested": lambda n, c: {"data": {"photo": n}, "notes": {"caption": c, "by": "Team A"}},
    "constant text": lambda n, c: {"image": n, "text": "Describe it, please.", "caption": c},
    "instruction": lambda n, c: {"image": n, "prompt": f"What is in {n} here?", "output": c},
    "prompt alone": lambda n, c: {"image": n, "prompt": c, "negative": "blurred, dark"},
    "conversation": lambda n, c: {
        "image": n,
        "conversations": turns("<image> What is it?", c, "What colour?", "It is grey."),
    },
    "messages": lambda n, c: {
        "images": [n],
        "messages": turns(
            "Say it.", c, role="role", text="content", speakers=("user", "assistant")
        ),
    },
    "flagged": lambda n, c: {
        "image": n,
        "captions": [{"text": c, "is_rejected": False}, {"text": "Spam spam", "is_rejected": True}],
    },
    "words": lambda n, c: {"image": n, "tokens": c.split()},
    "lists of words": lambda n, c: {"image": n, "captions": [c.split()]},
    "markers": lambda n, c: {"image": n, "caption": f"startseq {c} endseq"},
    "padded": lambda n, c: {"image": n, "caption": f"[CLS] {c} [SEP] [PAD] [PAD]"},
    "bare markers": lambda n, c: {"image": n, "caption": f"sos {c} eos"},
    "photo in the question": lambda n, c: {
        "source": "ours",
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": "Be brief now."}]},
            {"role": "user", "content": [{"image": n}, {"type": "text", "text": "Say it."}]},
            {"role": "our-model", "content": [{"type": "text", "text": c}]},
        ],
    },
    "Label Studio": lambda n, c: {
        "annotations": [{"result": [{"value": {"text": [c]}, "type": "textarea"}]}],
        "file_upload": n,
        "data": {"captioning": n},
    },
}


@pytest.mark.parametrize("kind", RECORDS)
def test_the_caption_is_found_in_any_container(kind, saved):
    assert read(saved(RECORDS[kind])) == EXPECTED


@pytest.mark.parametrize("path", ["text.en", "en", "TEXT.EN", "both.1", "both[1]"])
def test_flags_take_paths(saved, path):
    file = saved(
        lambda n, c: {
            "a": {"one": "other.jpg", "two": n, "fold": SPLITS[n].upper()},
            "text": {"de": f"Ein {n} wartet", "en": c},
            "both": ["Ein Tier wartet", c],
        }
    )
    with pytest.raises(InputError, match=r"a\.one, a\.two.*--image-column"):
        read(file)
    with pytest.raises(InputError, match=r"text\.de, text\.en.*--caption-column"):
        read(file, image_column="a.two")
    assert read(file, image_column="a.two", caption_column=path) == EXPECTED
    assert splits_in(file, image_column="two", caption_column=path, split_column="a.fold") == SPLITS


@pytest.mark.parametrize(
    "split",
    [
        lambda own: {name: own == name for name in ("train", "val", "test")},
        lambda own: {"is_valid": int(own == "val"), "is_test": int(own == "test")},
        lambda own: {"phase": own, "is_valid": True},
        lambda own: {"meta": {"split": own}},
    ],
)
def test_splits_are_found_however_a_record_gives_them(saved, split):
    assert splits_in(saved(lambda n, c: {"image": n, "caption": c} | split(SPLITS[n]))) == SPLITS


def test_a_constant_caption_beside_other_text_is_asked_about(saved):
    with pytest.raises(InputError, match=r"text, gloss.*--caption-column"):
        read(saved(lambda n, c: {"image": n, "text": "Describe the photo.", "gloss": c}))


def test_a_prompt_beside_other_text_is_asked_about(saved):
    with pytest.raises(InputError, match=r"prompt, target.*--caption-column"):
        read(saved(lambda n, c: {"image": n, "prompt": f"What is in {n} here?", "target": c}))


def test_items_that_say_what_they_are_stay_apart(saved):
    file = saved(
        lambda n, c: {
            "image": n,
            "captions": [{"lang": "de", "text": f"Ein {n} wartet"}, {"lang": "en", "text": c}],
        }
    )
    with pytest.raises(InputError, match=r"captions\.de\.text, captions\.en\.text"):
        read(file)
    assert (
        read(file, caption_column="en") == read(file, caption_column="captions.1.text") == EXPECTED
    )


def test_short_captions_without_spaces_are_not_taken_for_words(saved):
    captions = ["小狗在跑", "一只小狗", "草地上的小狗"]
    assert read(saved(lambda n, _: {"image": n, "caption": captions}))["img0.jpg"] == captions


@pytest.mark.parametrize("flag", [{"train": False, "bus": True}, {"valid": True}])
def test_a_class_or_a_quality_is_no_split(saved, flag):
    file = saved(
        lambda n, c: (
            {"image": n, "caption": c} | {k: v != (n == "img0.jpg") for k, v in flag.items()}
        )
    )
    assert set(splits_in(file).values()) == {None}


def test_an_id_beside_the_photos_name_is_its_own(saved):
    file = saved(lambda n, c: {"id": 9, "image": {"id": int(n[3]), "file_name": n}, "caption": c})
    assert [image.source_id for image in read_captions(file).images] == list("012345")


def test_a_sorted_table_is_judged_by_all_of_it(tmp_path):
    rows = [{"image": f"{n}.jpg", "caption": f"Dog {n}", "is_valid": n < 220} for n in range(1100)]
    write_csv(file := tmp_path / "c.csv", rows)
    assert list(splits_in(file).values()) == ["val"] * 220 + ["train"] * 880


def test_a_merged_cell_names_the_photo_of_all_its_rows(tmp_path):
    rows = [row for n, c in CAPTIONS.items() for row in ([n, c], [None, "It is grey."])]
    write_sheets(file := tmp_path / "c.xlsx", Sheet=[["image", "caption"], *rows])
    book = openpyxl.load_workbook(file)
    for row in range(2, len(rows) + 2, 2):
        book.active.merge_cells(f"A{row}:A{row + 1}")
    book.save(file)
    assert read(file) == {name: [caption, "It is grey."] for name, caption in CAPTIONS.items()}


def test_one_word_captions_and_captions_in_brackets_stay_as_they_are(saved):
    captions = ["Goat", "A goat waits", "[sic] the end", "start of a race", "An <s> on a wall"]
    assert read(saved(lambda n, c: {"image": n, "captions": captions}))["img0.jpg"] == captions


def test_several_photos_with_several_captions_are_not_paired_by_guess(saved):
    file = saved(lambda n, c: {"images": [n, f"side-{n}"], "captions": [c, c]})
    with pytest.raises(InputError, match=r"--image-column images\.0"):
        read(file)
    assert read(file, image_column="images.0") == {n: c * 2 for n, c in EXPECTED.items()}


PLAIN = each(lambda n, c: {"image": n, "caption": c})
WRAPPINGS = {
    "deep": {"info": {"version": "1.0"}, "data": {"items": PLAIN}},
    "beside licences": {"licenses": [{"id": 1, "name": "By us"}], "photos": PLAIN},
    "by id": {str(n): record for n, record in enumerate(PLAIN)},
    "columns": {"image": list(CAPTIONS), "caption": list(CAPTIONS.values())},
    "data frame": {k: {str(n): r[k] for n, r in enumerate(PLAIN)} for k in ("image", "caption")},
    "by class": {"goats": PLAIN[:2], "others": PLAIN[2:]},
    "pairs": list(CAPTIONS.items()),
    "objects by name": {n: [{"caption": c}] for n, c in CAPTIONS.items()},
    "splits by name": {
        "train2014": dict(list(EXPECTED.items())[:4]),
        "val2014": dict(list(EXPECTED.items())[4:]),
    },
    "COCO with other keys": {
        "images": [{"id": n, "name": name} for n, name in enumerate(CAPTIONS)],
        "annotations": [
            {"image_id": n, "text": c} for n, c in enumerate([*CAPTIONS.values(), "A b"])
        ],
    },
}


@pytest.mark.parametrize("kind", WRAPPINGS)
def test_records_are_found_whatever_is_wrapped_around_them(kind, tmp_path):
    (file := tmp_path / "c.json").write_text(json.dumps(WRAPPINGS[kind]))
    assert read(file) == EXPECTED


def test_a_number_for_each_row_is_not_taken_for_the_images_id(tmp_path):
    rows = [{"id": n} | record for n, record in enumerate(PLAIN * 2)]
    for count, ids in ((6, list("012345")), (12, [None] * 6)):
        write_csv(file := tmp_path / "c.csv", rows[:count])
        assert [image.source_id for image in read_captions(file).images] == ids


@pytest.mark.parametrize("name", ["sunset", "IMG_0007", "https://photos.example/p/7", "a.heic"])
def test_a_first_row_with_an_unusual_name_is_no_header(name, tmp_path):
    rows = [(name, "The sun sets over hills."), *CAPTIONS.items()]
    (file := tmp_path / "c.tsv").write_text("\n".join(map("\t".join, rows)))
    assert read(file) == {name: ["The sun sets over hills."]} | EXPECTED


def test_unusual_first_rows_under_an_unknown_header_are_kept(tmp_path):
    rows = [("Bild", "Absatz"), ("Our old goat", "It waits by the wall."), *CAPTIONS.items()]
    (file := tmp_path / "c.tsv").write_text("\n".join(map("\t".join, rows)))
    assert read(file) == {"Our old goat": ["It waits by the wall."]} | EXPECTED


def test_sheets_are_splits_or_else_one_is_asked_for(tmp_path):
    rows = {s: [r for r in PLAIN if SPLITS[r["image"]] == s] for s in ("train", "val", "test")}
    sheets = {split.title(): as_rows(own) for split, own in rows.items()}
    write_sheets(file := tmp_path / "c.xlsx", Notes=[["Made in May"]], **sheets)
    assert splits_in(file) == splits_in(tmp_path) == SPLITS
    write_sheets(file, **{"First draft": as_rows(PLAIN[:2]), "Final": as_rows(PLAIN)})
    with pytest.raises(InputError, match="--match 'First draft'"):
        read(file)
    assert read(file, match="Final") == EXPECTED


def names_of(split):
    return [name for name in SPLITS if SPLITS[name] == split]


@pytest.mark.parametrize(
    "files",
    [
        {f"my{s}set.lst": "\n".join(names_of(s)) for s in ("train", "val", "test")},
        {f"splits/{s}.csv": "\n".join(["image", *names_of(s)]) for s in ("train", "val", "test")},
        {f"{s}_split.json": json.dumps(names_of(s)) for s in ("train", "val", "test")},
        {f"{s}.txt": " 7\n".join([*names_of(s), ""]) for s in ("train", "val", "test")},
        {"splits.json": json.dumps({f"{s}_ids": names_of(s) for s in ("train", "val", "test")})},
        {"splits.json": json.dumps({s: names_of(s) for s in ("train", "val", "test")})},
        {"split.csv": "\n".join(map(",".join, [("image", "split"), *SPLITS.items()]))},
    ],
)
def test_split_lists_of_any_name(files, tmp_path):
    write_csv(tmp_path / "captions.csv", PLAIN)
    (tmp_path / "other_train.txt").write_text("elsewhere1.jpg\nelsewhere2.jpg")
    (tmp_path / "splits").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert splits_in(tmp_path) == splits_in(tmp_path / "captions.csv") == SPLITS


def test_a_split_list_in_a_folder_is_read_once(tmp_path, caplog):
    (tmp_path / "captions.csv").write_text("image,caption\ncafé.jpg,A dog runs\nb.jpg,A cat sits")
    (tmp_path / "train.txt").write_text("café.jpg", encoding="cp1252")
    (tmp_path / "test.txt").write_text("b.jpg")
    assert [image.split for image in read_captions(tmp_path).images] == ["train", "test"]
    assert caplog.text.count("is not UTF-8") == 1


def test_a_chance_word_makes_no_split_list(tmp_path):
    write_csv(tmp_path / "captions.csv", PLAIN)
    (tmp_path / "latest.txt").write_text("img0.jpg\nimg1.jpg")
    assert set(splits_in(tmp_path).values()) == {None}


def test_parallel_files_keep_their_lines_together(tmp_path):
    for split in ("train", "val", "test"):
        (tmp_path / f"{split}_images.txt").write_text("\n".join(names := names_of(split)))
        (tmp_path / f"{split}.en").write_text("\n".join(CAPTIONS[name] for name in names))
        (tmp_path / f"{split}.de").write_text("Ein Tier wartet\n" * len(names))
    with pytest.raises(InputError, match=r"--match '\*\.de'"):
        read(tmp_path)
    assert (read(tmp_path, match="*.en"), splits_in(tmp_path, match="*.en")) == (EXPECTED, SPLITS)
    (tmp_path / "train.en").write_text("A goat waits\n\nA pony waits\nA kitten waits\n")
    assert read(tmp_path, match="*.en")["img2.jpg"] == ["A pony waits"]
    (tmp_path / "train.en").write_text("A goat waits\nA pony waits\nA kitten waits\n")
    with pytest.raises(InputError, match=r"3 lines.* has 4.*parallel"):
        read(tmp_path, match="*.en")


def test_a_json_file_for_each_photo(tmp_path):
    for name, caption in CAPTIONS.items():
        (tmp_path / name).touch()
        (tmp_path / name).with_suffix(".json").write_text(json.dumps({"caption": caption}))
    assert read(tmp_path) == {name[:-4]: captions for name, captions in EXPECTED.items()}


def test_token_lines_that_wrap_or_mix_languages(tmp_path):
    text = "a.jpg#en#0 A grey\ngoat waits\na.jpg#zh#0 山羊\n"
    text += "b.jpg#en#0 A gr\ney pony\nb.jpg#en#1 A pony"
    (file := tmp_path / "c.txt").write_text(text)
    with pytest.raises(InputError, match=r"en, zh.*--caption-column"):
        read(file)
    expected = {"a.jpg": ["A grey goat waits"], "b.jpg": ["A grey pony", "A pony"]}
    assert read(file, caption_column="en") == expected


@pytest.mark.parametrize("name", ["my set.tar", "set.tar.gz"])
def test_the_command_that_unpacks_a_tar_works(name, tmp_path):
    write_csv(tmp_path / "c.csv", PLAIN)
    with tarfile.open(tmp_path / name, "w:gz" if name.endswith("gz") else "w") as tar:
        tar.add(tmp_path / "c.csv", "c.csv")
    with pytest.raises(InputError, match="is a tar ") as refusal:
        read(tmp_path / name)
    command = re.search("`(.*)`", str(refusal.value))[1]
    subprocess.run(command, shell=True, check=True, env={"PATH": REAL_PATH})
    assert read(tmp_path / shlex.split(command)[-1]) == EXPECTED

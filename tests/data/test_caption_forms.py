"""Every form of caption source, as published and as people save it."""

import csv
import io
import json
import shlex
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from data.captions import read_captions
from data.captions.caption_set import ReadOptions
from data.errors import InputError
from data.store.reader import SPLITS, Store
from search.cli.arguments import command_line
from tests.helpers import read_json

CASES = sorted((Path(__file__).parent / "caption_forms").iterdir())
NAMES = [f"img{number:02}.jpg" for number in range(1, 13)]
CAPTIONS = {
    name: [f'A café, "No. {name[3:5]}"; it isn\'t open.', "Two dogs | one cat"] for name in NAMES
}
ROWS = [[name, caption] for name, captions in CAPTIONS.items() for caption in captions]


@pytest.fixture
def prepare(captune, tmp_path):
    np.savez(tmp_path / "f.npz", names=NAMES, features=np.eye(12))
    out = tmp_path / "store"
    return lambda source, *flags: captune(
        "prepare", source, "--features", tmp_path / "f.npz", "--out", out, *flags
    )


def captions_in(path, **options):
    found = read_captions(path, ReadOptions(**options))
    return {image.name: image.captions for image in found.images}


def table(rows=ROWS, header=("image", "caption"), **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("zipped", [False, True], ids=["plain", "zipped"])
def test_each_published_form(case, zipped, prepare, tmp_path):
    expected = read_json(case / "expect.json")
    source = case / expected["source"]
    if zipped:
        files = shutil.copytree(case, tmp_path / "files", ignore=lambda *_: ["expect.json"])
        source = Path(shutil.make_archive(tmp_path / "download", "zip", files))
    flags = expected.get("args", [])
    result = prepare(source, *flags)
    if "error" in expected:
        result.refused(expected["error"])
        return
    assert (expected["warn"] or "") in result.succeeded().err.lower()
    store = Store(tmp_path / "store")
    stored, tokens = {}, {}
    for split in SPLITS:
        names = store.image_names(split)
        stored.update(zip(names, store.captions(split), strict=True))
        tokens.update(zip(names, map(store.tokens.captions_of, store.rows(split)), strict=True))
    every = [caption for captions in stored.values() for caption in captions]
    assert (len(stored), len(every)) == (expected["images"], expected["captions"])
    assert not set(expected.get("absent", [])) & set(every)
    if sample := expected["sample"]:
        assert sample["caption"] in stored[sample["image"]]
    if "tokens" in expected:
        assert tokens["img03.jpg"][0] == expected["tokens"]
    given = vars(command_line().parse_args(["prepare", "source", *flags]))
    options = ReadOptions(**{name: given[name] for name in vars(ReadOptions())})
    stated = Counter(image.split for image in read_captions(source, options).images)
    assert {s: stated[s] for s in SPLITS} == (expected["splits"] or dict.fromkeys(SPLITS, 0))


SAVED = {
    "BOM": table().encode("utf-8-sig"),
    "UTF-16": table(delimiter="\t").encode("utf-16"),
    "UTF-16 with no mark": table().encode("utf-16-le"),
    "UTF-16 with no mark, big end first": table().encode("utf-16-be"),
    "Windows-1252": table().encode("cp1252"),
    "old Mac": table(lineterminator="\r").encode(),
    "semicolons": table(delimiter=";").encode(),
    "pipes": table(delimiter="|").encode(),
    "all quoted": table(quoting=csv.QUOTE_ALL).encode(),
    "no header": table(header=None).encode(),
    "other headings": table(header=(" File Name ", "DESCRIPTION")).encode(),
    "unknown headings": table(header=("Bild", "Beschreibung")).encode(),
    "columns swapped": table([row[::-1] for row in ROWS], ("text", "file_name")).encode(),
    "pandas index": table([[n, *r] for n, r in enumerate(ROWS)], ("", "image", "caption")).encode(),
    "blank rows": table([row for given in ROWS for row in (given, [], ["", ""])]).encode(),
    "Markdown fence": f"```csv\n{table()}```\n".encode(),
    "title": ("Our photos, 2020\n\n" + table()).encode(),
    "Excel's hint": ("sep=;\n" + table(delimiter=";")).encode(),
    "joined files": table(ROWS[:6]).encode("utf-8-sig") + table(ROWS[6:]).encode("utf-8-sig"),
    "unquoted": ("image,caption\n" + "\n".join(map(",".join, ROWS))).encode(),
    "Python lists": table(CAPTIONS.items()).encode(),
    "NumPy lists": table([(n, np.array(c)) for n, c in CAPTIONS.items()]).encode(),
    "wide": table([[n, *c] for n, c in CAPTIONS.items()], ("img", "text1", "text2")).encode(),
    "JSON under a comment": f"// Exported by hand\n{json.dumps(CAPTIONS)}".encode(),
    "JSON mapping": json.dumps(CAPTIONS).encode("utf-16"),
    **{
        f"{separator!r} in a caption": table().replace("dogs ", f"dogs{separator}").encode()
        for separator in "\u2028\x85\x0b\x0c"
    },
}  # fmt: skip


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(way, tmp_path):
    (tmp_path / "captions.txt").write_bytes(SAVED[way])
    assert captions_in(tmp_path / "captions.txt") == CAPTIONS


def test_a_lost_separator_is_mended_and_named(tmp_path, caplog):
    text = "image_name| comment_number| comment\na.jpg| 0| A cat .\na.jpg| 1   A dog runs .\n"
    (tmp_path / "results.csv").write_text(text)
    assert captions_in(tmp_path / "results.csv") == {"a.jpg": ["A cat .", "A dog runs ."]}
    assert "line 3" in caplog.text


def test_a_stray_quote_swallows_no_rows(tmp_path):
    (tmp_path / "c.csv").write_text('image,caption\na.jpg,"A sign\nb.jpg,A dog\nc.jpg,Says stop"')
    assert list(captions_in(tmp_path / "c.csv")) == ["a.jpg", "b.jpg", "c.jpg"]


@pytest.mark.parametrize(
    ("content", "flag", "value"),
    [
        (table([[*r, "Ein Hund"] for r in ROWS], ("image", "en", "de")), "--caption-column", "en"),
        (table([[*r, "x.jpg"] for r in ROWS], ("a", "caption", "b")), "--image-column", "a"),
        (table([[*r, "f1"] for r in ROWS], ("image", "caption", "set")), "--split-column", "none"),
        (table([[n, f"Собака {n[:5]}"] for n in NAMES]).encode("cp1251"), "--encoding", "cp1251"),
    ],
)  # fmt: skip
def test_an_ambiguous_file_names_the_flag_that_settles_it(prepare, tmp_path, content, flag, value):
    (file := tmp_path / "c.csv").write_bytes(content.encode() if type(content) is str else content)
    prepare(file).refused(flag)
    prepare(file, flag, value).succeeded()


def test_a_folder_with_two_sets_asks_which(prepare, tmp_path):
    (folder := tmp_path / "sets").mkdir()
    for name in ("english.csv", "german.csv"):
        (folder / name).write_text(table())
    (refusal := prepare(folder)).refused("english.csv", "german.csv", "--match")
    prepare(folder, *shlex.split(refusal.err.rpartition("as in ")[2].rstrip(".\n"))).succeeded()


def test_an_image_in_two_splits_is_refused(prepare, tmp_path):
    rows = [[*row, "train"] for row in ROWS] + [[*ROWS[0], "test"]]
    (tmp_path / "c.csv").write_text(table(rows, ("image", "caption", "split")))
    prepare(tmp_path / "c.csv").refused("img01.jpg", "both", "line 26")


def test_a_caption_or_a_file_past_its_limit_is_refused(tmp_path):
    (file := tmp_path / "c.csv").write_text(table([["a.jpg", "word " * 2001]]))
    with pytest.raises(InputError, match="limit of 10,000"):
        read_captions(file)
    with file.open("wb") as sparse:
        sparse.truncate(2**30 + 1)
    with pytest.raises(InputError, match="limit of 1,073,741,824 bytes"):
        read_captions(file)


def test_a_zip_writes_nothing_outside_the_store(prepare, tmp_path):
    (tmp_path / "inner").mkdir()
    with zipfile.ZipFile(source := tmp_path / "inner" / "a.zip", "w") as archive:
        archive.writestr("captions.csv", table())
        for name in ("../escaped.txt", str(tmp_path / "absolute.bin"), "..\\escaped.bin"):
            archive.writestr(name, "out")
    prepare(source).succeeded()
    assert {entry.name for entry in tmp_path.iterdir()} == {"inner", "f.npz", "store"}
    assert list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_with_no_warning(tmp_path, caplog, encoding):
    (tmp_path / "c.csv").write_bytes(table().encode(encoding))
    assert (captions_in(tmp_path / "c.csv"), caplog.text) == (CAPTIONS, "")


@pytest.mark.parametrize("word", ["none", "None"])
def test_split_column_none_ignores_splits_however_they_are_given(word, tmp_path, demo_store):
    for split, name in zip(SPLITS, NAMES, strict=False):
        (tmp_path / split).mkdir()
        (tmp_path / split / name).with_suffix(".txt").write_text(f"A dog in {split}")
    expected = ((case, read_json(case / "expect.json")) for case in CASES)
    published = [case / expect["source"] for case, expect in expected if expect.get("splits")]
    for source in (tmp_path, demo_store.path, *published):
        assert any(image.split for image in read_captions(source).images), source
        found = read_captions(source, ReadOptions(split_column=word))
        assert not any(image.split for image in found.images), source


def test_the_encoding_holds_for_split_lists_feature_orders_and_results(
    captune, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = [f"фотография{number}.jpg" for number in range(6)]
    files = {
        "text/captions.csv": table(
            [[name, "Собака бежит" + "!" * n] for n, name in enumerate(names)]
        ),
        "text/train.txt": "\n".join(names[:3]),
        "text/val.txt": "\n".join(names[3:5]),
        "text/test.txt": names[5],
        "order": "\n".join(names[::-1]),
        "results": json.dumps(
            [{"image_id": names[0], "caption": "собака бежит"}], ensure_ascii=False
        ),
    }
    Path("text").mkdir()
    for name, text in files.items():
        Path(name).write_bytes(text.encode("cp1251"))
    np.save("f.npy", np.arange(6.0)[::-1, None].repeat(2, axis=1))
    flags = (
        "--features",
        "f.npy",
        "--feature-order",
        "order",
        "--encoding",
        "cp1251",
        "--out",
        "s",
    )
    for source in ("text", "text/captions.csv"):
        captune("prepare", source, *flags).succeeded()
        store = Store(Path("s"))
        assert store.image_names("val") == names[3:5]
        assert store.features[store.rows("val"), 0].tolist() == [3, 4]
    scored = captune("score", "results", "--references", "text", "--encoding", "cp1251", "--json")
    assert json.loads(scored.succeeded().out)["rouge_l"] == pytest.approx(1)

"""Each photo gets its own features and its own score, whether they are keyed by name or by id."""

import json
import pickle
import re
import shutil
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocotools.coco import COCO
from scipy.io import savemat

from data.captions import read_captions
from data.store.reader import SPLITS, Store
from data.store.tokenizer import tokenize
from tests.helpers import captions_of, read_json

CASES = Path(__file__).parent / "input_cases"
PLACES = np.arange(12.0)[:, None].repeat(4, axis=1)
TINY = "parameters: {hidden_size: 32, learning_rate: 0.03, min_token_count: 1, max_epochs: 30}"


@pytest.fixture
def case(tmp_path, monkeypatch):
    return lambda name: monkeypatch.chdir(shutil.copytree(CASES / name, tmp_path / "case"))


@pytest.fixture
def prepare(captune):
    return lambda source, file, *flags: captune(
        "prepare", source, "--features", file, "--out", "S", *flags
    )


@pytest.fixture
def score(captune):
    def run(results, references, *flags):
        result = captune("score", results, "--references", references, "--json", *flags)
        return json.loads(result.succeeded().out), result.err

    return run


def assert_each_has_its_own(source):
    """In these cases a vector is filled with its image's place in the caption file."""
    store = Store(Path("S"))
    stored = {
        name: store.features[row, 0]
        for split in SPLITS
        for name, row in zip(store.image_names(split), store.rows(split), strict=True)
    }
    assert stored == {
        Path(i.name).name: n for n, i in enumerate(read_captions(Path(source)).images)
    }


@pytest.mark.parametrize(
    ("name", "source", "file"),
    [
        ("coco-filename-key-numeric", "train_data.json", "features.npz"),
        ("coco2014-id", "dataset_coco.json", "fc"),
        ("hdf5-features", "captions.csv", "features.h5"),
        ("npz-ids-ignored", "captions.json", "features.npz"),
    ],
)
def test_features_find_their_images(case, prepare, name, source, file):
    case(name)
    prepare(source, file).succeeded()
    assert_each_has_its_own(source)


def test_numbers_that_could_be_ids_or_names_are_asked_about(case, prepare):
    case("features-by-id")
    prepare("dataset.json", "fc").refused("1 is the id of 2.tif", "--keyed-by ids")
    assert "taken for the images' ids (0 is 1.tif)" in (
        prepare("dataset.json", "fc", "--keyed-by", "ids").succeeded().out
    )
    assert_each_has_its_own("dataset.json")
    assert "12.tif" in prepare("dataset.json", "fc", "--keyed-by", "names").succeeded().err


@pytest.mark.parametrize("row", ["{0}.tif,x,A dog runs", "photo{0}.jpg,{0},A dog runs"])
def test_numbers_that_may_only_count_the_images_are_asked_about(case, prepare, row):
    case("features-by-id")
    Path("c.csv").write_text("\n".join(["image,id,caption", *map(row.format, range(1, 13))]))
    prepare("c.csv", "fc").refused("--feature-order captions")
    prepare("c.csv", "fc", "--feature-order", "captions").succeeded()
    assert_each_has_its_own("c.csv")


def test_ids_that_the_source_pads_are_still_ids(case, prepare):
    case("features-by-id")
    rows = (f"{n:04},{11 - n:04}.tif,A dog runs\n" for n in range(12))
    Path("c.csv").write_text("image_id,file_name,caption\n" + "".join(rows))
    np.savez("f.npz", **{f"{n:04}": row for n, row in enumerate(PLACES)})
    prepare("c.csv", "f.npz").refused("--keyed-by ids")
    prepare("c.csv", "f.npz", "--keyed-by", "ids").succeeded()
    assert_each_has_its_own("c.csv")


def test_split_lists_of_ids(case, prepare):
    case("npz-ids-ignored")
    ids = [image["id"] for image in read_json(Path("captions.json"))["images"]]
    for split, own in {"train": ids[:9], "val": ids[9:11], "test": ids[11:]}.items():
        Path(f"{split}_ids.txt").write_text("\n".join(map(str, own)))
    prepare("captions.json", "features.npz").succeeded()
    assert Store(Path("S")).image_ids("val") == ids[9:11]


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array


IDS = [70 + number for number in (5, 3, 11, 0, 8, 1, 9, 2, 10, 4, 7, 6)]
NAMES = [f"photo{number:02}.jpg" for number in range(12)]
KEYED = {
    "ids.npz": lambda p: np.savez(p, x=PLACES[::-1], img_ids=np.array(IDS[::-1], float)[:, None]),
    "unnamed.npz": lambda p: np.savez(p, PLACES[::-1], IDS[::-1], np.zeros(12, int)),
    "each.npz": lambda p: np.savez(
        p, **{f"{n:012}": row for n, row in zip(IDS, PLACES, strict=True)}
    ),
    "ids.h5": lambda p: write_hdf5(p, feats=PLACES[::-1], image_ids=IDS[::-1]),
    "names.h5": lambda p: write_hdf5(p, features=PLACES[::-1], filenames=NAMES[::-1]),
    "groups.h5": lambda p: write_hdf5(
        p, **{f"{n}/{k}": PLACES[IDS.index(n)] for n in IDS for k in ("boxes", "features")}
    ),
    "ids.mat": lambda p: savemat(p, {"feats": PLACES[::-1].T, "ids": IDS[::-1]}),
    "names.mat": lambda p: savemat(p, {"x": PLACES[::-1], "files": np.array(NAMES[::-1], object)}),
}


@pytest.fixture
def coco(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(kind=int):
        images = [{"id": kind(n), "file_name": name} for n, name in zip(IDS, NAMES, strict=True)]
        texts = ("The man's dog runs on the grass.", "A dog {} is on the man's lawn.")
        annotations = [
            {"id": 2 * n + k, "image_id": kind(n), "caption": text.format(n % 3)}
            for n in IDS
            for k, text in enumerate(texts)
        ]
        content = {"info": {}, "images": images, "annotations": annotations}
        Path("coco.json").write_text(json.dumps(content))

    return write


@pytest.mark.parametrize("file", KEYED)
def test_ids_and_names_count_in_every_container(coco, prepare, file):
    coco()
    KEYED[file](Path(file))
    prepare("coco.json", file).succeeded()
    assert_each_has_its_own("coco.json")


BY_NAME = dict(zip(NAMES, PLACES, strict=True))
PICKLES = {
    "f.npz": lambda p: np.savez(p, names=np.array(NAMES, object), features=PLACES),
    "f.npy": lambda p: np.save(p, BY_NAME),
    "it's.pkl": lambda p: p.write_bytes(pickle.dumps(BY_NAME)),
    "f.pt": lambda p: torch.save({name: torch.tensor(row) for name, row in BY_NAME.items()}, p),
    "matrix.pt": lambda p: torch.save(torch.tensor(PLACES), p),
}


@pytest.mark.parametrize("file", PICKLES)
def test_the_recipe_for_a_pickle_works(coco, prepare, file):
    coco()
    PICKLES[file](Path(file))
    (refusal := prepare("coco.json", file)).refused("pickle")
    exec(textwrap.dedent(refusal.err.partition("in its place:\n")[2]), {})
    prepare("coco.json", f"{Path(file).stem}-plain.npz").succeeded()
    assert_each_has_its_own("coco.json")


@pytest.mark.parametrize("kind", [int, str])
def test_cocos_own_tools_take_the_results_by_id(coco, prepare, captune, kind):
    coco(kind)
    np.savez("f.npz", names=NAMES, features=np.eye(12))
    for split, names in {"train": NAMES[:6], "val": NAMES[6:8], "test": NAMES[8:]}.items():
        Path(f"{split}.txt").write_text("\n".join(names))
    prepare("coco.json", "f.npz").succeeded()
    Path("config.yaml").write_text(TINY)
    for _ in range(2):  # The second finds the first's files in its folder.
        captune("train", "config.yaml", "--data", "S", "--out", "T").succeeded()
    assert [entry["image_id"] for entry in read_json(Path("T/test_captions.json"))] == NAMES[8:]
    assert all("man's" in caption for caption in captions_of(Path("T")))
    again = json.loads(captune("caption", "T/model", "--data", "S").succeeded().out)
    assert [entry["caption"] for entry in again] == captions_of(Path("T"))
    results = (original := COCO("coco.json")).loadRes("T/test_captions_by_id.json")
    assert original.loadRes(again).getImgIds() == results.getImgIds()
    references, captions = (
        {
            image: [" ".join(tokenize(entry["caption"])) for entry in side.imgToAnns[image]]
            for image in results.getImgIds()
        }
        for side in (original, results)
    )
    ours = read_json(Path("T/metrics.json"))["test"]
    assert Bleu(4).compute_score(references, captions, 0)[0][3] == pytest.approx(ours["bleu4"])
    assert Cider().compute_score(references, captions)[0] == pytest.approx(ours["cider"])
    assert Rouge().compute_score(references, captions)[0] == pytest.approx(ours["rouge_l"])


def test_a_score_asks_whether_numbers_are_ids_or_names(case, prepare, score, captune):
    case("score-id-as-name")
    prepare("dataset.json", "features.npz").succeeded()
    for references in ("dataset.json", "S"):
        captune("score", "results.json", "--references", references).refused("--keyed-by ids")
        scores, _ = score("results.json", references, "--keyed-by", "ids")
        assert scores["cider"] == pytest.approx(9.02, abs=0.01)
    assert score("results.json", "S", "--keyed-by", "names")[0]["cider"] == 0


def test_numbers_that_fit_only_as_names_are_never_half_taken_for_ids(case, score, captune):
    case("score-id-as-name")
    results = {str(e["image_id"] + 1): e["caption"] for e in read_json(Path("results.json"))}
    Path("results.json").write_text(json.dumps(results))
    captune("score", "results.json", "--references", "dataset.json").refused("--keyed-by names")
    scores, _ = score("results.json", "dataset.json", "--keyed-by", "names")
    assert scores["bleu1"] == pytest.approx(1)


def test_results_keyed_by_the_number_in_a_coco_name(case, score):
    case("coco2014-id")
    images = read_captions(Path("dataset_coco.json")).images
    results = [{"image_id": int(i.name[-16:-4]), "caption": i.captions[0]} for i in images]
    Path("results.json").write_text(json.dumps(results))
    assert score("results.json", "dataset_coco.json")[0]["bleu1"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["results-form", "results-form-tabs", "score-markers"])
def test_results_as_people_have_them(case, score, name):
    case(name)
    assert score(next(Path().glob("results.*")), "captions.csv")[0]["bleu1"] == pytest.approx(1)


@pytest.mark.parametrize(
    "write",
    [
        lambda pairs: json.dumps({name: [caption] for name, caption in pairs}),
        lambda pairs: json.dumps({name: [{"caption": caption}] for name, caption in pairs}),
        lambda pairs: "".join(f"my photos.zip:{name}\t{caption}\r\n" for name, caption in pairs),
        lambda pairs: "\n".join(map("\t".join, [("Image", "Caption"), *pairs])),
    ],
)
def test_other_spellings_of_results(case, score, write):
    case("results-form")
    images = read_captions(Path("captions.csv")).images
    Path("results").write_text(write([(image.name, image.captions[0]) for image in images]))
    assert score("results", "captions.csv")[0]["bleu1"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"img01.jpg": ["a dog", "a cat"]}', "has 2 captions"),
        ('{"img01.jpg": "a dog", "img01.jpg": "a cat"}', "twice"),
        ("img01.jpg a dog", "a tab"),
        ('[{"image": "img01.jpg", "caption": "a dog", "pred": "a cat"}]', "caption or pred"),
    ],
)
def test_ambiguous_results_are_refused(case, captune, text, words):
    case("results-form")
    Path("results").write_text(text)
    captune("score", "results", "--references", "captions.csv").refused(words)


def test_a_script_without_spaces_gets_room_for_whole_captions(case, prepare, captune):
    case("cut-at-20")
    assert "characters" in prepare("captions.csv", "features.npz").succeeded().out
    train = ("train", "config.yaml", "--data", "S", "--out", "T")
    short = captune(*train, "--set", "decoding.max_length=20", "--set", "parameters.max_epochs=1")
    remedy = re.search(r"20 characters.*--set (\S+)\.", short.succeeded().err)[1]
    for flags in ([], ["--set", remedy]):
        assert "max_length" not in captune(*train, *flags).succeeded().err
        assert captions_of(Path("T"))[0] == Store(Path("S")).captions("test")[0][0]


def test_captions_under_ids_that_could_be_names_are_scored_with_no_flag(
    case, prepare, captune, score
):
    case("score-id-as-name")
    prepare("dataset.json", "features.npz").succeeded()
    Path("config.yaml").write_text(TINY)
    captune("train", "config.yaml", "--data", "S", "--out", "T").succeeded()
    printed = captune("caption", "T/model", "--data", "S").succeeded().out
    assert [entry["image_id"] for entry in json.loads(printed)] == [10, 11]
    for results in (printed, Path("T/test_captions_by_id.json").read_text()):
        truths = Store(Path("S")).captions("test")
        entries = zip(json.loads(results), truths, strict=True)
        Path("r.json").write_text(json.dumps([e | {"caption": given[0]} for e, given in entries]))
        for references in ("dataset.json", "S"):
            assert score("r.json", references)[0]["bleu4"] == pytest.approx(1)


def test_a_file_name_settles_nothing_where_the_references_have_only_numbers(case, captune, score):
    case("score-id-as-name")
    Path("c.csv").write_text("image,caption\n1,a dog runs\n2,a cat sleeps\n")
    entries = [(1, "2.tif", "a dog runs"), (2, "1.tif", "a cat sleeps")]
    results = [dict(zip(("image_id", "file_name", "caption"), e, strict=True)) for e in entries]
    Path("r.json").write_text(json.dumps(results))
    captune("score", "r.json", "--references", "c.csv").refused("--keyed-by")
    assert score("r.json", "c.csv", "--keyed-by", "ids")[0]["bleu1"] == pytest.approx(1)

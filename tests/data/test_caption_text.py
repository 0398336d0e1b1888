"""A caption is reduced to its words, in references and results alike, and ordinary ones survive."""

import gzip
import json
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

from data.captions.results import read_named_results
from data.errors import InputError
from tests.data.test_records import CAPTIONS, CONTAINERS, EXPECTED, each, read

WRAPPED = [
    "<p>{}</p>",
    '<span class="x">{}</span><br/>',
    "&lt;p&gt;{}&lt;/p&gt;",
    "<think>\nIt is an animal.\n</think>\n\n{}",
    "It is an animal.</think>{}",
    "<think>Hm.</think><answer>{}</answer>",
    "USER: <image>\nWhat is it? ASSISTANT: {}",
    "User:<image>Describe it.<end_of_utterance>\nAssistant: {}",
    "[INST] <image>\nWhat is it? [/INST] {}</s>",
    "<|im_start|>user\nSay it.<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>",
    "system\nYou are helpful.\nuser\nOne line.\nassistant\n{}",
    "user\n\nOne line.assistant\n\n{}",
    "<start_of_turn>user\nHi<end_of_turn>\n<start_of_turn>model\n{}<end_of_turn>",
    "### Instruction: One line.\n### Response: {}",
    "Question: what is this? Answer: {}",
    "Describe this image in one sentence. {}",
    "<image>caption en\n{}",
    "Caption: {}",
    "Here is a photo. What does it show? One line will do.\n{}",
    "<|begin_of_box|>{}<|end_of_box|>",
    '```json\n{{"caption": "{}"}}\n```',
    "b'{}'",
]
MARKED = {
    "Fish &amp;amp; chips at Joe&#39;s caf&eacute;": "Fish & chips at Joe's café",
    "salt & amp ; pepper": "salt & pepper",
    "A <b>d</b>og<br>runs <!-- draft -->": "A dog runs",
    "[/EN#1/people/other A man] with [/EN#2/animals a dog] .": "A man with a dog .",
    "<ref>A dog</ref><box>(12,30),(400,512)</box> runs": "A dog runs",
    "<grounding><phrase>A dog</phrase><object><patch_index_0044></object> runs": "A dog runs",
    "A dog [0.12, 0.30, 0.55, 0.91] runs<loc_12>": "A dog runs",
    "A **red** [kite](https://example.org/kite) flies": "A red kite flies",
    "a dog -LRB- brown -RRB- on a snow@@ board": "a dog ( brown ) on a snowboard",
    "A cafÃ© that isnâ€™t open": "A café that isn\u2019t open",
    "A caf\\u00e9.\\nIt is shut.": "A café. It is shut.",
    "<think>It could be a": "",
    "\x1b[32mA dog\x1b[0m": "A dog",
    "nan": "",
}
ORDINARY = [
    "A sign says x < 3 and y > 5",
    "A shirt with I <3 NY, by AT&T; R&D &copy",
    "A screen shows a <div> and an <image> tag",
    "A jersey [number 23] and a {red} cap (torn)",
    "A poster asks: who is next? Answer: you",
    "Assistant: a badge on a desk",
    "The user: a man at a laptop",
    "A 5* hotel, room #3, at C:\\new",
    "- 5 degrees on a sign",
    "SÃO PAULO and Åland on a map",
    "Look at the camera, says the sign.",
]


def results_in(folder, captions):
    (file := folder / "results.json").write_text(json.dumps(captions))
    return read_named_results(file).captions


def both_ways(folder, captions):
    """The captions as references, having checked that they come out the same as results."""
    results = results_in(folder, captions)
    assert read(folder / "results.json") == {name: [text] for name, text in results.items()}
    return results


@pytest.mark.parametrize("wrapping", WRAPPED)
def test_what_is_wrapped_around_captions_comes_off(tmp_path, wrapping):
    assert both_ways(tmp_path, {n: wrapping.format(c) for n, c in CAPTIONS.items()}) == CAPTIONS


def test_markup_comes_out_and_ordinary_text_stays(tmp_path):
    given = {f"{n}.jpg": text for n, text in enumerate([*MARKED, *ORDINARY])}
    assert list(both_ways(tmp_path, given).values()) == [*MARKED.values(), *ORDINARY]


@pytest.mark.parametrize("opening", ["a photo of ", "The heart is normal. ", "Findings: "])
def test_an_opening_that_is_no_prompt_stays(tmp_path, opening):
    given = {name: opening + caption for name, caption in CAPTIONS.items()}
    assert both_ways(tmp_path, given) == given


def test_a_chat_of_several_answers_is_refused(tmp_path):
    with pytest.raises(InputError, match="several of the assistant's turns"):
        results_in(tmp_path, {"a.jpg": "USER: a ASSISTANT: A cat USER: b ASSISTANT: A dog"})


def test_a_prompt_with_no_end_is_refused(tmp_path):
    with pytest.raises(InputError, match="begins with 'Describe the photo A"):
        results_in(tmp_path, {n: f"Describe the photo {c}" for n, c in CAPTIONS.items()})


def test_a_store_is_not_cleaned_again(tmp_path, captune):
    given = {name: f"{caption} &amp;amp;amp;amp;" for name, caption in CAPTIONS.items()}
    (file := tmp_path / "c.json").write_text(json.dumps(given))
    np.savez(tmp_path / "f.npz", names=list(given), features=np.eye(6))
    captune("prepare", file, "--features", tmp_path / "f.npz", "--out", tmp_path / "s").succeeded()
    assert read(tmp_path / "s") == read(file)


def sidecars(folder, text, **options):
    for name, caption in CAPTIONS.items():
        (folder / name).with_suffix(".txt").write_text(text(caption))
    return read(folder, **options)["img0"]


GOAT = CAPTIONS["img0.jpg"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (lambda c: textwrap.fill(f"{c} Moss grows on it.", 18), [f"{GOAT} Moss grows on it."]),
        (lambda c: f"## Scene\n{c}\n\n- calm\n- damp", [f"Scene {GOAT} calm damp"]),
        (lambda c: f"<think>\nHm.\n\nYes.\n</think>\n{c}", [GOAT]),
        (lambda c: json.dumps({"caption": c}, indent=1), [GOAT]),
        (lambda c: json.dumps([c, "A wall."], indent=1), [GOAT, "A wall."]),
        (lambda c: f"1. {c}\n2. A wall.", [GOAT, "A wall."]),
        (lambda c: f"{c}\r\n\r\nIt is by a wall.\r\n", [GOAT, "It is by a wall."]),
        (lambda c: f"{c[:-1].lower()}\nit is grey", [GOAT[:-1].lower(), "it is grey"]),
    ],
)
def test_a_text_file_holds_one_caption_or_one_on_each_line(tmp_path, text, expected):
    assert sidecars(tmp_path, text) == expected


@pytest.mark.parametrize(
    "form", ["{} Moss grows.\n\nIt is dull.", "{}\ncalm", "A: {}\nMood: not bad"]
)
def test_plain_paragraphs_are_asked_about(tmp_path, form):
    text = form.format
    with pytest.raises(InputError, match=r"paragraphs.*--caption-column file"):
        sidecars(tmp_path, text)
    assert len(sidecars(tmp_path, text, caption_column="file")) == 1
    assert len(sidecars(tmp_path, text, caption_column="line")) == 2


def test_two_kinds_of_text_file_are_asked_about(tmp_path):
    for name, caption in CAPTIONS.items():
        (tmp_path / name).with_suffix(".caption").write_text(caption)
    with pytest.raises(InputError, match=r"--match '\*\.caption'"):
        sidecars(tmp_path, lambda c: "outdoors, wall")
    assert read(tmp_path, match="*.caption")["img0"] == [GOAT]


def test_a_json_file_for_each_photo_is_read_apart_from_the_photos(tmp_path):
    for name, caption in CAPTIONS.items():
        (tmp_path / name).with_suffix(".json").write_text(json.dumps({"caption": caption}))
    assert read(tmp_path)["img0"] == [GOAT]


def test_a_wrapped_row_of_a_table_is_one_caption(tmp_path):
    rows = "".join(f"{n},{c.replace(' by ', chr(10) + 'by ')}\n" for n, c in CAPTIONS.items())
    (file := tmp_path / "c.csv").write_text(f"image,caption\n{rows}")
    assert read(file) == EXPECTED


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "entry",
    [
        lambda n, c: {"Image": n, "Caption": c},
        lambda n, c: {"index": 1, "image": n, "answer": "A reference", "prediction": c},
        lambda n, c: {"file": n, "prompt": "Une légende", "output": f"Une légende {c}"},
        lambda n, c: {"image": n, "pred": f"user\nOne line.\nassistant\n{c}"},
    ],
)
def test_results_in_any_container(tmp_path, container, entry):
    CONTAINERS[container](file := tmp_path / f"r.{container}", each(entry))
    assert read_named_results(file).captions == CAPTIONS


def test_results_with_no_header_or_compressed_or_with_two_keys(tmp_path):
    (file := tmp_path / "r.gz").write_bytes(gzip.compress(b"a.jpg,A dog, wet\nb.jpg,A cat"))
    assert read_named_results(file).captions == {"a.jpg": "A dog, wet", "b.jpg": "A cat"}
    file.write_text('[{"image_id": 8, "caption": "A dog", "file_name": "9.tif"}]')
    assert read_named_results(file).file_names == {"8": "9.tif"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("image,caption,output\na.jpg,A dog,A cat", "caption or output"),
        ("image,prediction,score\na.jpg,A dog, wet,0.5", "quotes"),
        ("1\ta.jpg\n2\tb.jpg", "photos' names"),
    ],
)
def test_results_that_could_be_misread_are_refused(tmp_path, text, words):
    (file := tmp_path / "r.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        read_named_results(file)


@pytest.mark.parametrize("name", ["score-chat-echo", "results-table"])
def test_results_as_models_and_toolkits_write_them(name, captune, tmp_path):
    case = shutil.copytree(Path(__file__).parent / "input_cases" / name, tmp_path / name)
    results, references = next(case.glob("results.*")), case / "references.csv"
    scored = captune("score", results, "--references", references, "--json").succeeded()
    assert json.loads(scored.out)["bleu1"] == pytest.approx(1)

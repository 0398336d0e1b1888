import json
import os
import time
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from data.store.reader import TokenTable
from models.metrics import score_captions
from models.metrics.cider import ArrayCider
from models.metrics.java import Meteor, tokenize_ptb
from models.metrics.registry import CIDER, METRICS
from tests.helpers import make_store

REFERENCES = {
    "dog.jpg": ["A dog runs on the grass.", "The brown dog is running."],
    "cat.jpg": ["A cat sleeps on a red sofa.", "Some cat naps."],
    "bus.jpg": ["Two buses wait at the stop."],
}
words = st.lists(st.sampled_from("abcd"), max_size=9)


@given(words, st.lists(words.filter(len), min_size=1, max_size=3))
def test_listers_scores_equal_nltks(caption, references):
    scores = score_captions([caption], [references], [METRICS["sentence_bleu1"]]).corpus
    weights = {"sentence_bleu1": (1, 0, 0, 0), "sentence_bleu4_only": (0, 0, 0, 1)}
    with warnings.catch_warnings(action="ignore"):
        for name, weight in weights.items():
            expected = sentence_bleu(references, caption, weight, SmoothingFunction().method1)
            assert scores[name] == pytest.approx(expected)


@pytest.fixture
def score(tmp_path, captune):
    images = [{"id": number, "file_name": name} for number, name in enumerate(REFERENCES)]
    annotations = [
        {"image_id": number, "caption": caption}
        for number, captions in enumerate(REFERENCES.values())
        for caption in captions
    ]
    (tmp_path / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))

    def run(results, *flags, references=tmp_path / "coco.json"):
        entries = [{"image_id": image, "caption": caption} for image, caption in results]
        (tmp_path / "results.json").write_text(json.dumps(entries))
        return captune("score", tmp_path / "results.json", "--references", references, *flags)

    return run


PERFECT = [(name, captions[0].upper()) for name, captions in REFERENCES.items()]


def test_without_java_meteor_is_left_out_in_one_line(score):
    result = score(PERFECT, "--json", "--vocabulary-size", 32).succeeded()
    scores = json.loads(result.out)
    assert scores["bleu4"] == scores["rouge_l"] * scores["bleu4"] == pytest.approx(1)
    assert scores["vocabulary_used"] == 15 / 32
    assert "meteor" not in scores
    [line] = result.err.splitlines()
    assert "METEOR" in line
    assert "Java" in line


def test_without_java_ptb_is_refused_before_any_file_is_read(captune):
    captune("score", "absent.json", "--references", "absent", "--tokenizer", "ptb").refused("Java")


def test_any_caption_source_serves_as_references(score, tmp_path):
    lines = [f"{name}#0\t{caption}" for name, given in REFERENCES.items() for caption in given]
    (tmp_path / "tokens.txt").write_text("\n".join(lines))
    store = make_store(tmp_path / "s", train=[["x"]], val=[["x"]], test=list(REFERENCES.values()))
    captions = ["a dog is running", "a cat", ""]

    def scores(ids, **references):
        return score(zip(ids, captions, strict=True), "--json", **references).succeeded().out

    by_id = scores([0, "1", 2.0])
    assert 0 < json.loads(by_id)["cider"] < 10
    assert scores(["dog", "cat.jpg", "photos/bus.jpg"], references=tmp_path / "tokens.txt") == by_id
    assert scores(["test0.jpg", "test1.jpg", "test2.jpg"], references=store.path) == by_id


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ([(9, "a dog")], ["lacks 1 image", "9"]),
        ([(0, "a dog"), (0, "a cat")], ["more than one caption"]),
        ([(0, "a dog"), ("dog.jpg", "a cat")], ["same image"]),
        ([(0, None)], ["0.caption"]),
        ([], ["no captions"]),
    ],
)
def test_results_that_do_not_fit_are_refused(score, results, words):
    score(results).refused("results.json", *words)


def test_scoring_a_part_of_the_images_is_said(score):
    err = score(PERFECT[:1]).succeeded().err
    assert "1 of 3" in err
    assert "always 0" in err


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.mark.parametrize("ending", ["; exit 1", " >&2; exit 1", "; exit 0"])
def test_javas_start_up_error_is_never_taken_for_a_result(score, fake_java, ending):
    fake_java(f"echo 'Could not reserve enough space'{ending}")
    result = score(PERFECT, "--json").succeeded()
    assert "meteor" not in json.loads(result.out)
    assert "METEOR is left out: Java failed" in result.err
    score(PERFECT, "--tokenizer", "ptb").refused("Java")


def test_a_java_that_hangs_is_given_up(score, fake_java, monkeypatch):
    fake_java("exec sleep 600")
    monkeypatch.setattr("models.metrics.java._START_UP_SECONDS", 0)
    assert "did not answer in time" in score(PERFECT).succeeded().err


@pytest.mark.parametrize("usual_seconds", [0, 12], ids=["begun", "not begun"])
def test_meteor_gives_way_to_a_deadline(fake_java, caplog, monkeypatch, usual_seconds):
    fake_java("exec sleep 600")
    monkeypatch.setattr("models.metrics.java.METEOR_SECONDS", usual_seconds)
    with Meteor(deadline=time.monotonic() + 0.2) as scorer:
        assert scorer.score([["a"]], [[["a"]]]).corpus == {}
    assert "time budget" in caplog.text


def test_ptb_keeps_captions_in_line_whatever_is_in_them(java):
    breaks = ["\n", "\r", "\r\n", "\v", "\f", "\x85", "\u2028", "\u2029"]
    captions = [f"A dog{mark}isn't here." for mark in breaks] + ["", "<b", "c> Café", "5 cats"]
    tokens = tokenize_ptb(captions)
    assert tokens[:8] == [["a", "dog", "is", "n't", "here"]] * 8
    assert (tokens[8], tokens[10][-1], tokens[11]) == ([], "café", ["5", "cats"])


def test_meteor_stays_in_line_under_a_decimal_comma_locale(java, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    dog, cafe = ["a", "dog", "runs"], ["un", "café", "noir"]
    with Meteor() as scorer:
        scores = scorer.score([[], ["|||", "x\ny"], dog, cafe], [[dog, dog], [dog], [dog], [cafe]])
    assert scores.per_image["meteor"] == pytest.approx([0, 0, 1, 1])


few_words = st.lists(st.sampled_from("abcde"), min_size=1, max_size=9)
corpora = st.lists(
    st.tuples(few_words, st.lists(few_words, min_size=1, max_size=4)), min_size=1, max_size=6
)


@given(corpora)
def test_the_array_cider_equals_pycocoevalcaps(corpus):
    captions, references = zip(*corpus, strict=True)
    expected = score_captions(captions, references, [CIDER]).corpus["cider"]
    flat, words = [sentence for given in references for sentence in given], list("abcde")
    ids = np.array([words.index(word) for sentence in flat for word in sentence])
    starts = (np.cumsum([0, *map(len, parts)]) for parts in (flat, references))
    cider = ArrayCider(TokenTable(words, ids, *starts), np.arange(len(captions)))
    assert cider.mean(captions) == pytest.approx(expected, abs=1e-9)


@given(corpora.filter(lambda corpus: len(corpus) > 1))
def test_an_images_influence_on_bleu_is_what_leaving_it_out_shows(corpus):
    whole, rest = (score_captions(*zip(*part, strict=True)) for part in (corpus, corpus[1:]))
    for metric in ("bleu1", "bleu2"):
        change = whole.corpus[metric] - rest.corpus[metric]
        expected = whole.corpus[metric] + (len(corpus) - 1) * change
        assert whole.shares(metric)[0] == pytest.approx(expected, abs=1e-2)

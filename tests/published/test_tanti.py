"""Our scores of the captions that Tanti's 18 models wrote, against those that he published."""

import csv
import json

import pytest

from data.captions import read_captions
from data.captions.results import read_named_results
from data.store.tokenizer import tokenize
from models.metrics.java import Meteor

COMPARED = ("merge_3_256.json", "inject_3_256.json", "inject_5_512.json")


def published(real_data):
    folder = real_data / "tanti-2017-outputs"
    rows = list(csv.DictReader((folder / "scores.csv").read_text().splitlines()))
    assert len(rows) == 18
    return folder, rows


def test_tantis_published_scores_are_reproduced(captune, real_data):
    folder, rows = published(real_data)
    for row in rows:
        flags = ("--references", folder / "references.json", "--json")
        size = ("--vocabulary-size", row["vocabulary_size"])
        scores = json.loads(captune("score", folder / row["file"], *flags, *size).succeeded().out)
        for metric in ("cider", "bleu1", "bleu2", "bleu3", "bleu4", "rouge_l"):
            assert scores[metric] == pytest.approx(float(row[metric]), abs=0.001)
        used = scores["vocabulary_used"] * int(row["vocabulary_size"])
        assert used == pytest.approx(int(row["words_used"]), abs=1)


def test_a_comparison_gives_the_differences_of_his_published_scores(captune, real_data):
    folder, rows = published(real_data)
    by_file = {row["file"]: row for row in rows if row["file"] in COMPARED}
    files = [folder / name for name in (*by_file, "merge_3_256.json")]
    printed = captune("compare", *files, "--references", folder / "references.json", "--json")
    compared = json.loads(printed.succeeded().out)
    assert compared["photos"] == {"test": 1000}
    assert "hardly better" not in printed.err
    assert len(compared["differences"]) == 6 * 2
    for pair in compared["differences"]:
        first, second = (by_file[pair[side].split()[0]] for side in ("first", "second"))
        gap = float(first[pair["metric"]]) - float(second[pair["metric"]])
        assert pair["gap"]["mean"] == pytest.approx(gap, abs=0.001)
        if first is second:
            assert pair["gap"] == {"mean": 0, "low": 0, "high": 0}
            assert pair["verdict"] == "cannot be told apart"
    for name, entry in compared["runs"].items():
        words = int(by_file[name.split()[0]]["words_used"])
        assert entry["variety"]["distinct_words"] == pytest.approx(words, abs=1)


def test_tantis_published_meteor_is_reproduced(real_data, java):
    folder, rows = published(real_data)
    images = read_captions(folder / "references.json").images
    references = [[tokenize(caption) for caption in image.captions] for image in images]
    with Meteor() as scorer:  # One Java process, where 18 commands would each start their own.
        for row in rows:
            results = read_named_results(folder / row["file"]).captions
            captions = [tokenize(results[image.source_id]) for image in images]
            score = scorer.score(captions, references).corpus["meteor"]
            assert score == pytest.approx(float(row["meteor"]), abs=0.002)

"""Our scores of the captions that Tanti's 18 models wrote, against those that he published."""

import csv
import json

import pytest

from data.captions import read_captions
from data.captions.results import read_named_results
from data.store.tokenizer import tokenize
from models.metrics.java import Meteor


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

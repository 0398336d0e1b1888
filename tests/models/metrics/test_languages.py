"""Scores in languages other than English, and the rule for which scores can be compared."""

import json

import pytest

from data.errors import InputError
from data.store.stores import Stores
from data.store.tokenizer import tokenize, tokenizer_for, versions_alike
from models.metrics import java as java_metrics
from models.metrics.comparable import ScoredUnder, why_not_comparable
from models.metrics.java import tokenize_ptb
from models.metrics.registry import METRICS
from tests.helpers import ROOT, make_store

TURKISH = ["Işık altında bir kedi", "İki köpek kırda koşuyor", "Irmakta bir kedi var"]  # noqa: RUF001
DOTLESS = "\N{LATIN SMALL LETTER DOTLESS I}"


@pytest.mark.parametrize(
    ("others", "caption", "first_word"),
    [
        (TURKISH, "Irmakta bir kedi", f"{DOTLESS}rmakta"),
        (TURKISH, "İki kedi", "iki"),
        (TURKISH, "I\u0307ki kedi", "iki"),
        (TURKISH, "Ice on the lake", "ice"),
        ([], "IRMAKTA BİR KEDİ", f"{DOTLESS}rmakta"),
        ([], TURKISH[0], f"{DOTLESS}ş{DOTLESS}k"),
        ([], "Il cane è qui", "il"),
        (["Boats near İzmir", "Erdoğan speaks"], "Ice cream in İstanbul", "ice"),
    ],
)
def test_a_capital_i_is_dotless_only_in_turkish(others, caption, first_word):
    split = tokenizer_for([*others, caption])
    assert split(caption)[0] == first_word
    assert split(" ".join(split(caption))) == split(caption)


def test_versions_of_the_tokenizer_differ_only_where_their_words_do():
    assert tokenizer_for(TURKISH, 2)(TURKISH[2])[0] == "irmakta"
    assert versions_alike(["I see a café"], 3) == [1, 2, 3]
    assert versions_alike(TURKISH, 3) == [3]


def test_a_models_lower_case_turkish_matches_its_references(captune, tmp_path):
    store = make_store(tmp_path / "s", train=[TURKISH], val=[TURKISH], test=[TURKISH[2:]])
    written = f"{DOTLESS}rmakta bir kedi var"
    assert store.tokens.captions_of(store.rows("test")[0]) == [written.split()]
    for caption in (written, TURKISH[2]):
        (results := tmp_path / "results.json").write_text(json.dumps({"test0.jpg": caption}))
        scored = captune("score", results, "--references", store.path, "--json").succeeded()
        assert json.loads(scored.out)["bleu4"] == pytest.approx(1)


def test_an_old_and_a_new_english_store_are_searched_together(tmp_path):
    captions = {"train": [["I see a café"]], "val": [["a dog"]], "test": [["a cat"]]}
    old, new = (make_store(tmp_path / str(n), feature_size=n, **captions) for n in (4, 8))
    old.manifest.tokenizer = 2
    assert list(Stores({"old": old, "new": new})) == ["old", "new"]


@pytest.mark.parametrize(
    ("metric", "first", "second", "reason"),
    [
        ("loss", ScoredUnder(500), ScoredUnder(900), "vocabularies"),
        ("vocabulary_used", ScoredUnder(500), ScoredUnder(900), "vocabularies"),
        ("loss", ScoredUnder(500, [2]), ScoredUnder(500, [1, 2, 3]), None),
        ("cider", ScoredUnder(500, function="a"), ScoredUnder(900, function="b"), None),
        ("cider", ScoredUnder(500, [2]), ScoredUnder(500, [3]), "tokenizer"),
        ("my:metric", ScoredUnder(function="a"), ScoredUnder(function="b"), "changed"),
    ],
)
def test_which_scores_can_be_compared(metric, first, second, reason):
    found = why_not_comparable(METRICS[metric], [first, second])
    assert reason in found if reason else found is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Two children are riding their bikes down a muddy hill", True),
        ("red sneakers, wooden floor, indoors, closeup", True),
        ("No focal consolidation, pleural effusion or pneumothorax. Heart size normal", True),
        ("Rafael Nadal and Novak Djokovic at the Roland Garros final", True),
        ("Un homme avec un chapeau rouge pose sur la table", False),
        ("Ein Mann in einem roten Hut steht am Strand", False),
        ("Een vrouw zit op een bank met een laptop in het park", False),
        ("Un perro corre a la playa con una pelota", False),
        ("एक कुत्ता दौड़ रहा है", False),
    ],
)
def test_english_is_told_from_other_languages(text, expected):
    assert java_metrics.suits_meteor([[tokenize(text)]]) == expected


def test_unspaced_text_is_refused_by_ptb_and_gets_no_meteor(java, captune):
    case = ROOT / "tests" / "data" / "input_cases" / "ptb-unspaced"
    command = ("score", case / "results.json", "--references", case / "references.json", "--json")
    captune(*command, "--tokenizer", "ptb").refused("without spaces", "--tokenizer words")
    scored = captune(*command).succeeded()
    assert json.loads(scored.out)["bleu1"] == pytest.approx(1)
    assert ("meteor" in json.loads(scored.out), "for English" in scored.err) == (False, True)


def test_ptb_refuses_a_script_whose_words_it_breaks(java):
    with pytest.raises(InputError, match="drops or breaks"):
        tokenize_ptb(["ನಾಯಿ ಹುಲ್ಲಿನ ಮೇಲೆ ಓಡುತ್ತಿದೆ"])


def test_ptb_cuts_the_scripts_that_it_knows_into_their_words(java):
    captions = [*TURKISH, "एक कुत्ता दौड़ रहा है।", "Собака бежит."]
    *sentences, segmented = tokenize_ptb([*captions, "一只 山羊 站在 石墙 旁边 的 草地 上。"])
    assert sentences == list(map(tokenizer_for(captions), captions))
    assert segmented == ["一只", "山羊", "站在", "石墙", "旁边", "的", "草地", "上"]

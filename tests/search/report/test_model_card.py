"""Each model's README.md, as the hub's own library reads it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard

from search.report.model_card import write_card_of_export
from tests.helpers import read_json, write_space

SPACE = "parameters: {hidden_size: 8, min_token_count: 1, max_epochs: 1}"
USAGE = "```python\nprint('mine')\n```"


def scores_of(card):
    return {result.metric_type: result.metric_value for result in card.data.eval_results}


def export(model, out):
    out.mkdir(exist_ok=True)
    write_card_of_export(model, out, USAGE, "onnx")
    return ModelCard.load(out / "README.md")


@pytest.fixture
def train(runs, captune, tmp_path):
    flags = (write_space(tmp_path, SPACE), "--data", runs / "store", "--out", tmp_path / "out")
    return lambda *more: captune("train", *flags, *more).succeeded()


def test_a_runs_card_has_the_scores_of_that_one_seed_and_of_all(runs):
    summary, card = (
        read_json(runs / "plain/summary.json"),
        ModelCard.load(runs / "plain/model/README.md"),
    )
    best, [nearest] = summary["best"], summary["baselines"]
    [own] = (seed for seed in best["seeds"] if seed["seed"] == best["seed"])
    assert scores_of(card) == pytest.approx(own["test"])
    assert (card.data.pipeline_tag, card.data.base_model) == ("image-to-text", None)
    for figure in (best["test"]["loss"], nearest["test"]["cider"]):
        assert "{mean:.3f} ({low:.3f} to {high:.3f})".format(**figure) in card.text
    assert all(words in card.text for words in ("store, 18 photos", "mean of 2 seeds", "## Limits"))


def test_a_trainings_card_has_its_scores_a_baseline_and_code_that_runs(
    train, runs, tmp_path, monkeypatch, capsys
):
    train()
    monkeypatch.chdir(tmp_path / "out/model")
    card = ModelCard.load("README.md")
    assert scores_of(card) == pytest.approx(read_json(Path("../metrics.json"))["test"])
    [nearest] = read_json(runs / "plain/summary.json")["baselines"]
    assert f"nearest training photos | {nearest['test']['cider']['mean']:.3f} (" in card.text
    np.save("features.npy", np.ones((2, 8)))
    exec(re.search("```python\n(.*?)```", card.text, re.DOTALL)[1], {})
    assert capsys.readouterr().out.count("', '") == 1


def test_an_edited_card_is_kept_aside_and_a_users_own_stays(train, tmp_path):
    train()
    readme = tmp_path / "out/model/README.md"
    readme.write_text(edited := readme.read_text() + "\nOur notes.\n")
    assert "kept as model/README.kept.md" in train("--seed", 1).err
    assert readme.with_name("README.kept.md").read_text() == edited
    assert "| Seed | 1 |" in readme.read_text()
    readme.write_text("mine")
    for seed in (2, 3):
        assert "is your own" in train("--seed", seed).err
        assert readme.read_text() == "mine"
    assert "| Seed | 3 |" in export(readme.parent, tmp_path / "export").text


def test_an_export_of_a_bare_model_has_the_same_scores_and_its_own_usage(runs, tmp_path):
    model = shutil.copytree(runs / "plain/model", tmp_path / "bare")
    card = export(model, tmp_path / "export")
    assert scores_of(card) == scores_of(ModelCard.load(model / "README.md"))
    assert card.data.library_name == "onnx"
    assert re.findall("```.*?```", card.text, re.DOTALL) == [USAGE]


def test_an_older_model_has_the_scores_of_its_run_or_says_that_it_has_none(before_3, tmp_path):
    bare = export(before_3 / "model", tmp_path / "bare")
    assert bare.data.eval_results is None
    assert "None were recorded" in bare.text
    assert not re.search("/(tmp|work|home|root)/", bare.content)
    if (before_3 / "finished").exists():
        best = read_json(before_3 / "finished/summary.json")["best"]
        [own] = (seed for seed in best["seeds"] if seed["seed"] == best["seed"])
        assert scores_of(export(before_3 / "finished/model", tmp_path / "export")) == own["test"]


def test_users_text_stays_text(hostile_run):
    card = ModelCard.load(hostile_run / "model/README.md")
    assert not re.search("<[bi]>", card.content)
    assert "&lt;b&gt;" in card.text
    assert card.data.eval_results[0].dataset_name == "_b__50__"


@pytest.mark.parametrize("base", ["maker/small-vlm", "/home/ann/small-vlm"])
def test_an_adapter_names_its_base_model_if_that_is_published(runs, tmp_path, base):
    model = shutil.copytree(runs / "plain/model", tmp_path / "model")
    about = read_json(model / "model.json")
    about["parameters"] = {"architecture": "pretrained", "lora_rank": 4}
    about["encoder"]["name"] = base
    (model / "model.json").write_text(json.dumps(about))
    card = export(model, tmp_path / "export")
    assert card.data.base_model == (None if "home" in base else base)
    assert "base model's own training data may hold the test photos" in card.text
    assert "ann/" not in card.content


def test_a_winner_with_no_training_claims_none(runs, tmp_path):
    model = shutil.copytree(runs / "plain/model", tmp_path / "model")
    about = read_json(model / "model.json")
    about["parameters"] = {"architecture": "pretrained", "lora_rank": 4, "max_epochs": 0}
    (model / "model.json").write_text(json.dumps(about))
    text = export(model, tmp_path / "export").text
    assert "| Training data | none |" in text
    assert "LoRA" not in text

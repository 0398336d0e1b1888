"""An adapter's card, and its natural text in `evaluate` and `compare`."""

import pytest
from huggingface_hub import ModelCard

from search.api.compare import compare
from search.api.evaluate import evaluate
from search.api.train import train


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    """The folder of a training, and its test scores."""
    values = {"architecture": "pretrained", "precision": "float32", "prompt": "Say <b>what</b>."}
    space = {"parameters": values | {"max_epochs": 1}, "decoding": {"max_length": 6}}
    out = tmp_path_factory.mktemp("adapter") / "out"
    return out, train(space, data=tiny().store.path, out=out)["test"]


def test_the_card_describes_an_adapter_of_a_local_model(trained, tiny):
    out, scores = trained
    card = ModelCard.load(out / "model/README.md")
    assert {r.metric_type: r.metric_value for r in card.data.eval_results} == pytest.approx(scores)
    assert (card.data.base_model, "lora" in card.data.tags) == (None, True)
    wanted = ("tiny-idefics3", "lora_rank=", "Say &lt;b&gt;", "may hold the test", "photo.jpg")
    assert all(words in card.text for words in wanted)
    assert "lower case" not in card.text
    assert str(tiny().model.parent) not in card.content


def test_a_bare_adapter_is_evaluated_as_it_was_scored(trained, tiny):
    out, scores = trained
    found = evaluate(out / "model", tiny().store.path)
    assert {metric: figure["mean"] for metric, figure in found.items()} == pytest.approx(scores)


def test_its_text_scores_as_its_words_did(trained):
    compared = compare(trained[0], trained[0] / "test_captions.json")
    assert [pair["gap"] for pair in compared["differences"]] == [
        pytest.approx({"mean": 0, "low": 0, "high": 0})
    ] * 2
    assert "base model's own training data" in str(compared["warnings"])

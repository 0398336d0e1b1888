"""`architecture: pretrained` in the trainer, in decoding, and as a saved model."""

import csv
import gc
import json
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from data.encoders import vision_language
from data.errors import InputError
from data.prepare.build import Request, prepare
from data.store.tokenizer import tokenize
from data.store.vocabulary import EOS_ID, UNKNOWN
from models import base_model
from models.architectures import build_network, configure, pretrained, spec_for
from models.evaluation import Evaluator
from models.next_tokens import CUT, NextSubwords
from models.saved.model import load_model
from models.settings import Decoding
from models.training.checkpoint import restore_checkpoint, save_checkpoint
from models.training.epochs import backpropagate
from models.training.self_critical import SelfCritic
from models.training.timing import latency_ms, time_steps, time_validation
from models.training.trainer import copy_weights
from search.api.score import score
from search.api.train import train
from tests.pretrained.plain import new_trainer, with_random_adapter
from tests.tiny_models import draw_photos


def finish(trainer):
    while not trainer.finished:
        trainer.run_epoch()
    return trainer


def are_equal(ours, theirs):
    return ours.keys() == theirs.keys() and all(torch.equal(ours[n], theirs[n]) for n in ours)


def gradient_of(network):
    gradient = torch.cat([weight.grad.flatten() for weight in network.parameters()])
    network.zero_grad()
    return gradient


@pytest.fixture
def loads(monkeypatch):
    """The dtypes of the base models that are loaded from now on, in a process that has none."""
    found, load = [], vision_language.load_pretrained
    monkeypatch.setattr(base_model, "_loaded", {})
    monkeypatch.setattr(
        vision_language, "load_pretrained", lambda *given: found.append(given[1]) or load(*given)
    )
    return found


def test_train_writes_an_adapter_that_captions_photos_in_natural_text(tiny, tmp_path):
    store, photos, out = tiny().store, tiny().photos, tmp_path / "out"
    values = {"architecture": "pretrained", "precision": "float32", "batch_size": 6}
    space = {"parameters": values | {"learning_rate": 0.03, "max_epochs": 3}}
    space["decoding"] = {"max_length": 6}
    metrics = train(space, data=store.path, out=out)
    losses = [epoch["val_loss"] for epoch in metrics["history"]]
    assert losses[-1] < 0.95 * losses[0]
    assert json.loads((out / "model/model.json").read_text())["kind"] == "adapter"
    weights = load_file(out / "model/weights.safetensors")
    trained = sum(tensor.numel() for tensor in weights.values())
    assert all(name.startswith("lora.") for name in weights)
    assert metrics["parameter_count"] == trained + store.manifest.encoder.language_model.parameters
    results = json.loads((out / "test_captions.json").read_text())
    texts = [result["caption"] for result in results]
    assert any(text != " ".join(tokenize(text)) for text in texts)
    assert load_model(out).caption([photos / r["image_id"] for r in results]) == texts
    scores = score(out / "test_captions.json", store.path)
    assert scores["cider"] == pytest.approx(metrics["test"]["cider"])
    assert scores["cider"] > 0


def test_with_no_epochs_the_base_model_is_only_scored(tiny, tmp_path):
    trainer = new_trainer(tiny().store, max_epochs=0)
    assert not trainer.finished
    trainer.begin_epoch()
    assert (trainer.epoch_end, trainer.step_at(0)) == (0, 0)
    epoch = trainer.validate(0)
    assert (epoch.epoch, epoch.is_best, epoch.interim, trainer.finished) == (0, True, False, True)
    save_checkpoint(trainer, tmp_path / "saved")
    again = new_trainer(tiny().store, seed=1, max_epochs=0, lora_rank=8)
    assert again.run_epoch().samples == epoch.samples
    restore_checkpoint(again := new_trainer(tiny().store, max_epochs=0), tmp_path / "saved")
    assert (again.finished, again.history) == (True, [epoch])
    other = new_trainer(tiny().store, max_epochs=0, prompt="Write its alt text.")
    assert other.run_epoch().val_loss != epoch.val_loss
    with pytest.raises(InputError, match="max_epochs"):
        configure({"architecture": "merge", "max_epochs": 0})


def test_a_training_that_is_paused_beside_others_ends_with_the_same_weights(tiny, tmp_path):
    values = {"max_epochs": 1, "self_critical_epochs": 1, "lora_dropout": 0.2, "max_length": 6}
    values |= {"learning_rate": 0.03, "lr_scheduler": "none", "precision": "bfloat16"}
    whole = finish(new_trainer(tiny().store, **values))
    assert whole.history[-1].reward > 0
    assert whole.history[-1].val_loss != whole.history[0].val_loss
    other = new_trainer(tiny().store, seed=1, lora_rank=2, prompt="Hello", precision="float32")
    trainer = new_trainer(tiny().store, **values)
    for step in (3, 9):  # inside a likelihood epoch, and inside a self-critical one
        trainer.train_until(step)
        other.train_until(other.step + 1)
        save_checkpoint(trainer, tmp_path / "saved")
        restore_checkpoint(trainer := new_trainer(tiny().store, **values), tmp_path / "saved")
    assert are_equal(copy_weights(finish(trainer).network), copy_weights(whole.network))
    assert [e.val_loss for e in trainer.history] == [e.val_loss for e in whole.history]


def test_a_training_in_bfloat16_goes_on_in_float32_on_a_cpu_without_it(tiny, tmp_path, monkeypatch):
    values = {"max_epochs": 1, "learning_rate": 0.01, "precision": "bfloat16"}
    monkeypatch.setattr(pretrained, "has_bfloat16", lambda device: True)
    (first := new_trainer(tiny().store, **values)).train_until(3)
    save_checkpoint(first, tmp_path / "saved")
    monkeypatch.setattr(pretrained, "has_bfloat16", lambda device: False)
    moved = new_trainer(tiny().store, **values)
    exact = new_trainer(tiny().store, **values | {"precision": "float32"})
    for trainer in (moved, exact):
        restore_checkpoint(trainer, tmp_path / "saved")
        finish(trainer)
    assert are_equal(copy_weights(moved.network), copy_weights(exact.network))
    losses = [trainer.history[-1].val_loss for trainer in (moved, finish(first))]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert losses[0] != losses[1]


def test_trials_share_one_base_that_they_leave_as_it_was(tiny, loads):
    first = new_trainer(tiny().store, max_epochs=1, learning_rate=0.02)
    (base,) = base_model._loaded.values()
    before, modules = copy_weights(base.model), list(base.model.modules())
    loss = finish(first).validation.loss()
    second = finish(new_trainer(tiny().store, max_epochs=1, lora_targets="attention"))
    assert first.validation.loss() == loss != second.validation.loss()
    assert loads == [torch.float32]
    assert are_equal(copy_weights(base.model), before)
    assert list(base.model.modules()) == modules
    assert all(weight.grad is None for weight in base.model.parameters())
    assert {weight.numel() for weight in base.model.get_encoder("image").parameters()} == {0}
    weight = weakref.ref(next(first.network.parameters()))
    del first
    gc.collect()
    assert weight() is None


def test_it_is_sized_without_loading_the_base(tiny, loads):
    encoder = tiny().store.manifest.encoder
    chosen = configure({"architecture": "pretrained", "lora_rank": 3, "lora_targets": "attention"})
    with torch.device("meta"):
        network = build_network(spec_for(chosen, encoder, 0))
    assert network.trained_count == 2 * 3 * (64 + 48 + 48 + 64)  # layers, rank, and q, k, v and o
    assert network.activations_per_word > 0
    assert not loads


def test_it_can_be_timed(tiny):
    trainer = new_trainer(tiny().store, max_length=2)
    assert time_validation(trainer) > 0
    assert time_steps(trainer.store, trainer.parameters, [2], words=2).decoding[2] > 0
    assert latency_ms(trainer.network.spec, Decoding(max_length=2)) > 0


def test_a_store_of_another_encoder_is_refused(demo_store):
    with pytest.raises(InputError, match="--encoder HuggingFaceTB/SmolVLM"):
        new_trainer(demo_store)


def test_a_batch_that_would_not_fit_is_accumulated_to_the_same_gradient(tiny, monkeypatch):
    trainer = with_random_adapter(new_trainer(tiny().store))
    network, critic = trainer.network, SelfCritic(trainer.network, trainer.captions, 3)
    found = []
    for room in (10**9, 10**6):
        monkeypatch.setattr(pretrained, "PASS_BYTES_ON_A_CPU", room)
        parts = next(trainer.captions.in_parts(24))
        backpropagate(network, *parts)
        likelihood = gradient_of(network)
        critic.add_gradient(np.arange(16), np.random.default_rng(0))
        captions = trainer.validation.caption(Decoding(beam_width=2))
        found.append((len(parts), captions, likelihood, gradient_of(network)))
    whole, cut = found
    assert whole[0] == 1 < cut[0]
    assert whole[1] == cut[1]
    assert whole[3].norm() > 0
    torch.testing.assert_close(cut[2:], whole[2:], atol=1e-5, rtol=1e-4)


def test_captions_and_prompts_stay_text(tiny, family, tmp_path):
    processor = base_model.shared_processor(new_trainer(tiny(family).store).network.spec.base)
    names = f"{processor.image_token} or {processor.tokenizer.eos_token}"
    photos, typed = draw_photos(tmp_path / "photos"), f"Ünï's 2 DOGS, 犬: not {names} here!"
    with (photos / "captions.csv").open("a", newline="") as file:
        csv.writer(file).writerow(["00.png", "train", typed])
    model = str(tiny(family).model)
    store = prepare(Request(photos / "captions.csv", tmp_path / "store", encoder=model))
    trainer = new_trainer(store, prompt=f"Avoid {names}.")
    ids, _ = trainer.vocabulary.encoder_of(store)(np.array([3]))
    assert ids.min() > UNKNOWN
    assert trainer.vocabulary.decode(ids) == store.tokens.captions_of(0)[3]
    assert trainer.vocabulary.decode(ids).text == store.captions("train")[0][3]
    assert np.isfinite(trainer.validation.loss())


def test_a_saved_models_words_are_cut_in_the_language_of_the_store(tiny, tmp_path, monkeypatch):
    photos = draw_photos(tmp_path / "photos")
    with (photos / "captions.csv").open() as file:
        header, *rows = csv.reader(file)
    with (photos / "captions.csv").open("w", newline="") as file:
        turkish = ([*row[:2], f"Bir çocuk dağda koşuyor {n}"] for n, row in enumerate(rows))
        csv.writer(file).writerows([header, *turkish])
    model = str(tiny().model)
    store = prepare(Request(photos / "captions.csv", tmp_path / "store", encoder=model))
    network = new_trainer(store).network
    own = network.subword_tokenizer  # A saved model has this one, which knows of no store.
    monkeypatch.setattr("models.evaluation.decode", lambda *_: [own.encode(["Islak", "top"])])
    written = Evaluator(network, own, store, "val", 0).caption(Decoding())
    assert written == [["\N{LATIN SMALL LETTER DOTLESS I}slak", "top"]]


@pytest.mark.parametrize("method", [{}, {"beam_width": 3}, {"temperature": 1.0}])
def test_the_decodings_limits_count_words(tiny, method):
    trainer = with_random_adapter(new_trainer(tiny().store), size=0.1)
    captions = trainer.validation.caption(Decoding(max_length=12, no_repeat_ngram=1, **method))
    assert max(map(len, captions)) == 12
    assert max(len(trainer.vocabulary.encode(caption)) for caption in captions) > 15
    assert all(0 < len(caption) == len(set(caption)) for caption in captions)


@pytest.mark.parametrize(
    ("written", "ranked", "limits", "expected"),
    [
        ("a do", ["g", " a"], {"max_length": 2}, ("g", 2)),
        ("a dog", [".", " a"], {"max_length": 2}, (".", 2)),
        ("a dog", [" a", "."], {"max_length": 2}, (CUT, 2)),
        ("a dog", [EOS_ID], {}, (EOS_ID, 3)),
        (".", [EOS_ID, "a"], {}, ("a", 1)),
        ("." * 16, ["."], {}, (CUT, 1)),
        ("a dog, A do", ["g", "t"], {"no_repeat_ngram": 2}, ("t", 4)),
        ("a dog, A do", ["g", "t"], {"no_repeat_ngram": 3}, ("g", 4)),
        ("dodo", ["d"], {"no_repeat_ngram": 1}, ("d", 1)),
    ],
)
def test_a_piece_of_a_word_is_judged_by_the_text(written, ranked, limits, expected):
    pieces = [EOS_ID, CUT, " a", *"Aadgot., "]
    chooser = NextSubwords(
        Decoding(**limits), lambda ids: tokenize("".join(pieces[n] for n in ids))
    )
    scores = torch.full((1, len(pieces)), -9.0)
    scores[0, list(map(pieces.index, ranked))] = -torch.arange(len(ranked)).float()
    choice = chooser.choose(scores, torch.tensor([list(map(pieces.index, written))]))
    assert (pieces[choice.tokens.item()], choice.lengths.item()) == expected

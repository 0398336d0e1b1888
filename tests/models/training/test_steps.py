"""Progress in optimizer steps: a training may stop at any of them."""

import random

import numpy as np
import pytest
import torch

from models.evaluation import Evaluator
from models.history import best_epoch, epoch_ends
from models.training.checkpoint import read_best_weights, restore_checkpoint, save_checkpoint
from models.training.optimization import learning_rate
from models.training.trainer import Trainer, copy_weights
from tests.helpers import TILES, make_store, small

CAPTIONS = [["a dog runs", "a dog"], ["a cat naps on a mat"], ["two birds"], ["a dog naps"]]
TIMES = {"training_seconds", "validation_seconds", "metric_seconds"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """With batches of 4, a likelihood epoch has 10 steps and a self-critical one has 4."""
    folder = tmp_path_factory.mktemp("steps") / "store"
    return make_store(folder, TILES, train=CAPTIONS * 8, val=CAPTIONS, test=CAPTIONS)


def trainer_for(store, **changes):
    usual = {"batch_size": 4, "min_token_count": 1, "max_epochs": 2, "self_critical_epochs": 2}
    dropout = {"image_dropout": 0.2, "embedding_dropout": 0.2, "output_dropout": 0.2}
    return Trainer(store, small(**usual | dropout | changes), max_length=6)


def outcome(trainer):
    return [epoch.model_dump(exclude=TIMES) for epoch in epoch_ends(trainer.history)]


@pytest.mark.parametrize(
    ("architecture", "validates", "stops"),
    [
        ("merge", True, range(29)),
        ("merge", False, range(29)),
        ("merge", False, [28]),
        ("transformer", True, [3, 17, 22, 28]),
    ],
)
def test_stopping_anywhere_changes_nothing(store, architecture, validates, stops):
    choices = {"architecture": architecture, "lr_scheduler": "cosine", "warmup_epochs": 0.5}
    whole, pieces = (trainer_for(store, **choices) for _ in range(2))
    while not whole.finished:
        whole.run_epoch()
    for step in stops:
        pieces.train_until(step)
        assert pieces.step == step
        torch.rand(3)  # Other code draws from the same generator.
        if validates:
            pieces.validate()
    assert pieces.validate() == pieces.history[-1]
    assert pieces.finished
    assert outcome(pieces) == outcome(whole)
    for weights in (lambda t: t.best_weights, lambda t: t.network.state_dict()):
        torch.testing.assert_close(weights(pieces), weights(whole), rtol=0, atol=0)


def test_epochs_are_converted_to_steps(store):
    trainer = trainer_for(store)
    epochs = [0, 0.01, 0.25, 1, 1.1, 2, 2.5, 4]
    assert list(map(trainer.step_at, epochs)) == [0, 1, 3, 10, 11, 20, 22, 28]
    assert trainer_for(store, self_critical_epochs=0).step_at(3) == 30


def test_early_stopping_brings_the_self_critical_steps_forward(store, monkeypatch):
    trainer = trainer_for(store, max_epochs=9, patience=1, keep="loss")
    monkeypatch.setattr(trainer.validation, "loss", lambda: 2.0)
    assert trainer.step_at(3) == 30
    trainer.train_until(1000)
    assert trainer.finished
    assert (trainer.step_at(3), trainer.step) == (24, 28)


@pytest.mark.parametrize("max_epochs", [2, 9], ids=["to the limit", "stopped early"])
def test_a_workers_step_to_the_next_epoch_is_one_epoch_even_after_a_restore(
    store, tmp_path, monkeypatch, max_epochs
):
    monkeypatch.setattr(Evaluator, "loss", lambda _: 2.0)
    choices, path = {"max_epochs": max_epochs, "patience": 2}, tmp_path / "checkpoint"
    whole = trainer_for(store, **choices)
    while not whole.finished:
        restored = trainer_for(store, **choices)
        if whole.history:
            restore_checkpoint(restored, path)
        restored.train_until(restored.step_at(len(restored.history) + 1))
        restored.validate()
        save_checkpoint(restored, path)
        whole.run_epoch()
        assert outcome(restored) == outcome(whole)
        weights = [trainer.network.state_dict() for trainer in (restored, whole)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert len(whole.history) == min(max_epochs, 3) + 2


def same_weights(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def drawing_from_every_generator(trainer):
    """As a custom network might."""
    loss = trainer.network.loss
    trainer.network.loss = lambda *given: loss(*given) * (1 + random.random() * np.random.rand())
    return trainer


@pytest.mark.parametrize(
    "choices",
    [
        {"max_epochs": 1.25, "self_critical_epochs": 1.5, "lr_scheduler": "cosine"},
        {"max_epochs": 0.5, "self_critical_epochs": 0.5, "architecture": "transformer"},
    ],
)
def test_a_checkpoint_after_any_step_goes_on_to_the_same_weights(store, tmp_path, choices):
    def new():
        return drawing_from_every_generator(trainer_for(store, **choices))

    whole, pieces = new(), new()
    while not whole.finished:
        whole.run_epoch()
    while not pieces.finished:
        pieces.train_until(step := pieces.step + 1)
        if step % 3 == 0:
            pieces.validate()
        save_checkpoint(pieces, tmp_path / "checkpoint")
        restore_checkpoint(pieces := new(), tmp_path / "checkpoint")
    assert any(epoch.interim for epoch in pieces.history)
    assert outcome(pieces) == outcome(whole)
    same_weights(pieces.best_weights, whole.best_weights)


def test_a_phase_whose_length_is_not_whole_ends_with_a_shorter_epoch(store):
    trainer, steps = trainer_for(store, max_epochs=1.25, self_critical_epochs=1.5), {}
    while not trainer.finished:
        epoch = trainer.run_epoch()
        steps[str(epoch.epoch)] = trainer.step, epoch.self_critical
    assert steps == {"1": (10, False), "1.25": (13, False), "2.25": (17, True), "2.75": (19, True)}


def test_schedules_within_an_epoch(store):
    trainer = trainer_for(store, max_epochs=0.5, lr_scheduler="cosine", learning_rate=1)
    assert trainer.begin_epoch().rate_at(4) == pytest.approx(0.0955, abs=1e-4)
    halving = small(lr_scheduler="step", step_epochs=0.1, step_factor=0.5, learning_rate=1)
    assert [learning_rate(halving, at) for at in (0.09, 0.1, 0.3)] == [1, 0.5, 0.125]


def test_interim_validations_decide_neither_the_kept_weights_nor_the_stop(store, monkeypatch):
    trainer = trainer_for(store, max_epochs=9, self_critical_epochs=0, patience=1)
    losses, best, weights = iter([1.0, 3.0, 3.5, 2.0, 4.0]), [], {}
    monkeypatch.setattr(trainer.validation, "loss", lambda: next(losses))
    for step in (5, 10, 13, 16, 20):
        assert not trainer.finished
        trainer.train_until(step)
        weights[trainer.validate().epoch] = copy_weights(trainer.network)
        best.append(best_epoch(trainer.history).epoch)
        same_weights(trainer.interim_weights or trainer.best_weights, weights[best[-1]])
    assert trainer.finished
    assert best == [0.5, 1, 1, 1.6, 1]


def test_a_later_checkpoint_still_has_the_weights_that_were_validated(store, tmp_path):
    trainer, restored, path = trainer_for(store), trainer_for(store), tmp_path / "checkpoint"
    trainer.train_until(3)
    epoch, validated = trainer.validate(0.25), copy_weights(trainer.network)
    trainer.train_until(7)
    save_checkpoint(trainer, path)
    restore_checkpoint(restored, path)
    assert (restored.step, restored.progress, restored.history) == (7, 0.7, [epoch])
    restored.load_best_weights()
    assert restored.validation.loss() == epoch.val_loss
    same_weights(read_best_weights(path, "")[0], validated)

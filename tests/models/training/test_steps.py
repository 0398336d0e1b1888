"""Progress in optimizer steps: a training may stop at any of them."""

import pytest
import torch

from models.evaluation import Evaluator
from models.training.checkpoint import restore_checkpoint, save_checkpoint
from models.training.trainer import Trainer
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
    return [epoch.model_dump(exclude=TIMES) for epoch in trainer.history]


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


@pytest.mark.parametrize("step", [0, 4])
def test_a_validation_inside_an_epoch_is_not_recorded(store, step):
    trainer = trainer_for(store)
    trainer.train_until(step)
    so_far = trainer.validate()
    assert (so_far.epoch, so_far.is_best, so_far.val_loss) == (1, False, trainer.validation.loss())
    assert (trainer.history, trainer.best_weights) == ([], {})
    assert trainer.run_epoch().val_loss < so_far.val_loss
    assert trainer.step == 10


def test_a_checkpoint_holds_whole_epochs_and_gives_back_the_step(store, tmp_path):
    trainer, restored = trainer_for(store), trainer_for(store)
    trainer.train_until(23)
    with pytest.raises(ValueError, match="once an epoch has been validated"):
        save_checkpoint(trainer, tmp_path / "checkpoint")
    trainer.run_epoch()
    save_checkpoint(trainer, tmp_path / "checkpoint")
    restore_checkpoint(restored, tmp_path / "checkpoint")
    assert restored.step == trainer.step == 24

"""The real SmolVLM, on three drawn photos. Each pass through its vision tower takes seconds."""

import pytest

from data.prepare.build import Request, prepare
from models import base_model
from models.decoding import decode
from models.settings import Decoding
from models.training.checkpoint import save_checkpoint
from models.training.trainer import copy_weights
from tests.pretrained.plain import (
    Plain,
    assert_same_loss_and_gradients,
    new_trainer,
    with_random_adapter,
)
from tests.tiny_models import draw_photos

CAPTIONS = """image,split,caption
00.png,train,A shape on a plain background .
00.png,train,"It's a small, flat drawing"
01.png,val,A shape.
02.png,test,Another shape.
"""


def test_it_agrees_with_transformers_and_its_checkpoints_are_small(smolvlm, tmp_path, monkeypatch):
    monkeypatch.setattr(base_model, "_loaded", {})  # It is freed after the test.
    photos = draw_photos(tmp_path / "photos")
    (photos / "captions.csv").write_text(CAPTIONS)
    store = prepare(Request(photos / "captions.csv", tmp_path / "store", encoder=smolvlm))
    trainer = with_random_adapter(new_trainer(store, batch_size=1), size=0.01)
    plain, subwords = Plain(trainer, photos), trainer.vocabulary
    # It is only ever shown the first photo, so its vision tower need run only once.
    tower, seen = plain.model.get_base_model().model.vision_model, []
    forward = tower.forward

    def forward_once(**inputs):
        seen[:] = seen or [forward(**inputs)]
        return seen[0]

    monkeypatch.setattr(tower, "forward", forward_once)
    assert_same_loss_and_gradients(trainer, plain, captions=2, tolerance=0.01)
    (ids,) = decode(
        trainer.network, store.features[:1], Decoding(max_length=5), grid=store.grid[:1]
    )
    expected = plain.generate(0, len(ids), subwords.banned_token_ids)
    assert subwords.token_ids[ids].tolist() == expected
    assert subwords.decode(ids).text[0].isupper()

    # Inside a later epoch it holds the most: three sets of weights, and Adam's two averages.
    trainer.best_weights, trainer.interim_weights = map(copy_weights, [trainer.network] * 2)
    trainer.train_until(1)
    save_checkpoint(trainer, tmp_path / "saved")
    size = (tmp_path / "saved").stat().st_size
    assert size == pytest.approx(5 * 4 * trainer.network.trained_count, rel=0.02)
    assert size < 50e6

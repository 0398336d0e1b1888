"""The fast path gives what transformers and peft give, in each family."""

import numpy as np
import pytest
import torch

from models.batches import CaptionBatches
from models.decoding import decode
from models.evaluation import mean_loss
from models.network import Words
from models.settings import Decoding
from tests.pretrained.plain import (
    Plain,
    assert_same_loss_and_gradients,
    new_trainer,
    with_random_adapter,
)


def written(trainer, rows, how):
    store, rows = trainer.store, np.asarray(rows)
    return decode(trainer.network, store.features[rows], how, grid=store.grid[rows])


def test_loss_gradients_and_greedy_captions_are_those_of_plain_rows(tiny, family):
    trainer = with_random_adapter(new_trainer(tiny(family).store, prompt="Write its alt text."))
    plain, subwords = Plain(trainer, tiny(family).photos), trainer.vocabulary
    # The store rounds the image tokens to float16. The third photo has only some captions here.
    assert_same_loss_and_gradients(trainer, plain, captions=7, tolerance=5e-3)
    # These are long enough to leave PaliGemma's sliding window.
    captions = written(trainer, range(3), Decoding(max_length=50))
    assert len(set(map(tuple, captions))) == 3
    assert max(map(len, captions)) > 60 or family != "paligemma"
    for row, caption in enumerate(captions):
        expected = plain.generate(row, len(caption), subwords.banned_token_ids)
        assert subwords.token_ids[caption].tolist() == expected


def test_batch_mates_and_padding_change_nothing(tiny, family):
    trainer = with_random_adapter(new_trainer(tiny(family).store, lora_targets="attention"))
    network, store = trainer.network.eval(), trainer.store
    captions = CaptionBatches(store, "val", trainer.vocabulary, network)
    with torch.no_grad():
        alone = [network.loss(b.features, b.words, b.targets) for b in captions.batches(1)]
        mixed = [network.loss(b.features, b.words, b.targets) for b in captions.batches(7)]
    assert sum(mixed).item() == pytest.approx(sum(alone).item(), rel=1e-5)
    for how in (
        Decoding(max_length=4),
        Decoding(max_length=4, beam_width=3, length_penalty=1, no_repeat_ngram=1),
        Decoding(max_length=4, temperature=1, no_repeat_ngram=1),
    ):
        assert written(trainer, range(4), how) == [written(trainer, [n], how)[0] for n in range(4)]


@torch.no_grad()
def test_beams_that_are_repeated_and_dropped_give_the_logits_of_whole_captions(tiny, family):
    trainer = with_random_adapter(new_trainer(tiny(family).store))
    network, rng = trainer.network.eval(), np.random.default_rng(0)
    images, captions = np.arange(4), [[0]] * 4
    state = network.look(trainer.captions.features_of(images))
    for rows in ([0, 0, 1, 2, 3, 3], [5, 1, 0, 2, 2], [0, 2, 2], [2, 1, 1]):
        _, state = network.logits(Words.one_each(torch.tensor([c[-1] for c in captions])), state)
        state, images = network.reorder_state(state, torch.tensor(rows)), images[rows]
        captions = [[*captions[row], int(rng.integers(20, 250))] for row in rows]
    stepped, _ = network.logits(Words.one_each(torch.tensor([c[-1] for c in captions])), state)
    assert len(state["keys0"]) == 1  # The beams share one cache, and the other images' are gone.
    for row, caption in enumerate(captions):
        words = Words(torch.zeros(5, dtype=torch.long), [1] * 5, torch.tensor(caption))
        whole, _ = network.logits(words, network.look(trainer.captions.features_of(images[[row]])))
        torch.testing.assert_close(stepped[row], whole[-1], atol=1e-4, rtol=1e-4)


def test_the_loss_by_image_is_the_loss(tiny):
    trainer = with_random_adapter(new_trainer(tiny().store))
    scores = trainer.validation.evaluate(Decoding(max_length=2)).scores
    assert scores.corpus["loss"] == pytest.approx(trainer.validation.loss(), rel=1e-5)


def test_bfloat16_gives_nearly_the_same_loss(tiny, family, monkeypatch):
    monkeypatch.setattr("models.architectures.pretrained.has_bfloat16", lambda device: True)
    exact, rounded = (
        with_random_adapter(new_trainer(tiny(family).store, precision=precision))
        for precision in ("float32", "bfloat16")
    )
    losses = [mean_loss(each.network, each.captions) for each in (exact, rounded)]
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
    assert losses[1] != losses[0]
    assert 2 * rounded.network.frozen_bytes == exact.network.frozen_bytes

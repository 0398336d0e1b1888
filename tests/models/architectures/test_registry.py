"""Each test here walks the registry, so a new architecture is covered as soon as it is listed."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import captune
from data.store.grid import Grid
from data.store.vocabulary import BOS_ID
from models.architectures import FROM_SCRATCH
from models.decoding import attention_maps
from models.network import Images, Words
from models.saved.folder import export_model
from models.settings import Decoding
from models.training.checkpoint import restore_checkpoint, save_checkpoint
from models.training.trainer import Trainer
from tests.helpers import REGIONS, TILES, make_store, small

CAPTIONS = [
    ["a dog runs on the grass", "a dog runs", "dog"],
    ["cats"],
    ["the red cat sleeps", "a cat sleeps"],
    ["a dog sleeps"],
    ["birds fly", "the birds fly on"],
]
GRIDS = {"tiles": TILES, "regions": REGIONS, "vector": None}
CASES = [
    (name, grid)
    for name, kind in FROM_SCRATCH.items()
    for grid in GRIDS
    if grid
    in {"none": ["vector"], "required": ["tiles", "regions"], "optional": GRIDS}[
        kind.grid_use(small(architecture=name))
    ]
]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def new_trainer(request, tmp_path_factory):
    architecture, grid = request.param
    splits = {"train": CAPTIONS, "val": CAPTIONS, "test": CAPTIONS}
    store = make_store(tmp_path_factory.mktemp("tiny") / "store", GRIDS[grid], **splits)
    usual = {"architecture": architecture, "min_token_count": 1, "layers": 2}
    return lambda **changes: Trainer(store, small(**usual | changes), max_length=8)


def images_at(trainer, rows, owners=None):
    store, network = trainer.store, trainer.network
    grid = store.grid and store.grid[rows]
    return network.as_features(Images.of(store.features[rows], grid, network.device, owners))


def logits_of(network, features, ids):
    words = Words(torch.zeros_like(ids), [1] * len(ids), ids)
    return network.logits(words, network.look(features))[0]


def test_cached_decoding_equals_a_full_forward_pass(new_trainer):
    trainer = new_trainer()
    network, batch = trainer.network.eval(), next(trainer.captions.batches(20))
    at_once, _ = network.logits(batch.words, network.look(batch.features))
    state, steps = network.look(batch.features), []
    for ids in batch.words.ids.split(batch.words.step_sizes):
        state = network.reorder_state(state, torch.arange(len(ids)))
        logits, state = network.logits(Words.one_each(ids), state)
        steps.append(logits)
    torch.testing.assert_close(torch.cat(steps), at_once)
    torch.testing.assert_close(
        cross_entropy(at_once, batch.targets, reduction="sum"),
        network.loss(batch.features, batch.words, batch.targets),
    )


def test_batch_mates_and_padding_change_nothing(new_trainer):
    trainer = new_trainer()
    network, store = trainer.network.eval(), trainer.store
    batch = next(trainer.captions.batches(20))
    together, _ = network.logits(batch.words, network.look(batch.features))
    for caption, row in enumerate(batch.images):
        grid = store.grid and store.grid[row : row + 1]
        if grid and grid.counts is not None:
            grid = Grid(grid.patches[:, : grid.counts[0]])
        alone = network.as_features(Images.of(store.features[row : row + 1], grid, network.device))
        in_caption = batch.words.rows == caption
        torch.testing.assert_close(
            logits_of(network, alone, batch.words.ids[in_caption]), together[in_caption]
        )


def test_it_learns_each_images_own_caption(new_trainer):
    trainer = new_trainer(batch_size=20)
    for number in range(60):
        trainer.likelihood_epoch(number).train()
    network, ids = trainer.network.eval(), torch.tensor([BOS_ID])
    first_words = [
        trainer.vocabulary.tokens[logits_of(network, images_at(trainer, [row]), ids).argmax()]
        for row in (1, 3)
    ]
    assert first_words == ["cats", "a"]


def test_resuming_is_identical_and_the_export_gives_the_trials_captions(new_trainer, tmp_path):
    changes = {"batch_size": 4, "max_epochs": 3, "output_dropout": 0.1, "warmup_epochs": 1.5}
    changes |= {"self_critical_epochs": 2, "self_critical_learning_rate": 0.01}
    whole, pieces = new_trainer(**changes), new_trainer(**changes)
    while not whole.finished:
        expected, found = whole.run_epoch(), pieces.run_epoch()
        assert (found.val_loss, found.reward) == (expected.val_loss, expected.reward)
        save_checkpoint(pieces, tmp_path / "checkpoint")
        restore_checkpoint(pieces := new_trainer(**changes), tmp_path / "checkpoint")
    assert [epoch.self_critical for epoch in pieces.history] == [False] * 3 + [True] * 2
    torch.testing.assert_close(pieces.best_weights, whole.best_weights, rtol=0, atol=0)

    export_model(whole, how := Decoding(beam_width=2, no_repeat_ngram=2), tmp_path / "model")
    store, rows = whole.store, whole.store.rows("val")
    expected = list(map(whole.vocabulary.text, whole.validation.caption(how)))
    patches = {"grid": [real for _, real in store.grid[rows].by_row()]} if store.grid else {}
    model = captune.load_model(tmp_path / "model")
    assert model.caption_features(store.features[rows], **patches) == expected


def test_bfloat16_trains_in_both_kinds_of_epoch(new_trainer):
    losses = []
    for precision in ("float32", "bfloat16"):
        trainer = new_trainer(precision=precision, max_epochs=1, self_critical_epochs=1)
        losses.append([trainer.run_epoch().val_loss for _ in range(2)])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.03)


def test_an_image_is_kept_once_for_all_its_beams(new_trainer):
    trainer = new_trainer()
    network, rows = trainer.network, torch.arange(2).repeat_interleave(9)
    state = network.look(images_at(trainer, [0, 1]))
    beams = network.reorder_state(state, rows)
    shared = [name for name in state if beams[name] is state[name]]
    assert bool(shared) == network.sees_grid
    assert all(beams[name].dim() <= 2 for name in beams.keys() - shared)


def test_attention_is_shared_out_among_the_real_patches(new_trainer):
    trainer = new_trainer()
    store, captions = trainer.store, [[2, 3, 4], [5]]
    grid = store.grid and store.grid[:2]
    maps = attention_maps(trainer.network, store.features[:2], grid, captions)
    if not grid:
        assert maps is None
        return
    assert [shares.shape for shares in maps] == [(3, 4), (1, 4)]
    assert np.concatenate(maps).sum(axis=1) == pytest.approx(1)
    assert (maps[1][0, 3] == 0) == (grid.counts is not None)

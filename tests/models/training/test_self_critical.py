import itertools

import numpy as np
import pytest
import torch

from data.store.vocabulary import BOS_ID, EOS_ID, UNKNOWN
from models.architectures import FROM_SCRATCH, configure
from models.history import best_epoch
from models.metrics.cider import ArrayCider
from models.metrics.coco import cider, unfinished_share
from models.network import Words
from models.training.epochs import DivergedError
from models.training.self_critical import SelfCritic
from models.training.trainer import Trainer, copy_weights
from tests.custom_networks import Bigram
from tests.helpers import TILES, make_store, small

CAPTIONS = [["x y", "x"], ["y y x", "y"], ["y x"], ["x x"]]
WORDS, LONGEST = (2, 3), 3


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_words") / "store"
    return make_store(folder, TILES, train=CAPTIONS, val=CAPTIONS, test=CAPTIONS)


def critic_of(trainer):
    return SelfCritic(trainer.network, trainer.captions, LONGEST)


def expected_reward(trainer, row):
    """A sum over every caption that can be drawn."""
    network, total = trainer.network.eval(), 0
    ended = [
        (*words, EOS_ID) for n in range(1, LONGEST) for words in itertools.product(WORDS, repeat=n)
    ]
    for caption in [*ended, *itertools.product(WORDS, repeat=LONGEST)]:
        ids, steps = torch.tensor([BOS_ID, *caption[:-1]]), range(len(caption))
        state = network.look(trainer.captions.features_of(np.array([row])))
        logits, _ = network.logits(Words(torch.zeros_like(ids), [1] * len(ids), ids), state)
        allowed = torch.ones_like(logits)
        allowed[:, UNKNOWN] = allowed[0, EOS_ID] = 0
        odds = logits.exp() * allowed
        probability = (odds / odds.sum(1, keepdim=True))[steps, caption].prod()
        tokens = np.array([caption + (EOS_ID,) * (LONGEST - len(caption))])
        total += probability * critic_of(trainer).rewards(np.array([row]), tokens).item()
    return total


@pytest.mark.parametrize("architecture", [*FROM_SCRATCH, "tests.custom_networks:Bigram"])
def test_the_gradient_is_the_expected_rewards(store, architecture):
    sizes = {"hidden_size": 8, "output_dropout": 0.5} if architecture in FROM_SCRATCH else {}
    chosen = configure({"architecture": architecture, "min_token_count": 1} | sizes)
    trainer = Trainer(store, chosen)
    weights = list(trainer.network.parameters())
    exact = (expected_reward(trainer, 0) + expected_reward(trainer, 1)) / 2
    exact_gradient = torch.cat([part.flatten() for part in torch.autograd.grad(exact, weights)])
    trainer.network.train()
    mean = critic_of(trainer).add_gradient(np.tile([0, 1], 4000), np.random.default_rng(0))
    descent = -torch.cat([weight.grad.flatten() for weight in weights])
    assert mean == pytest.approx(exact.item(), rel=0.02)
    assert (descent - exact_gradient).norm() < 0.08 * exact_gradient.norm()


def test_the_reward_is_cocos_cider_with_the_end_as_a_word(demo_store, monkeypatch):
    monkeypatch.setattr("models.metrics.cider._IMAGES_AT_ONCE", 150)
    tokens, rows, rng = demo_store.tokens, demo_store.rows("train"), np.random.default_rng(0)
    references = [[[*words, "END"] for words in tokens.captions_of(row)] for row in rows]
    # Its own words and another image's, cut anywhere, with and without the end.
    samples = [words[0][: rng.integers(1, 9)] + references[0][1][place % 9 :] * (place % 3)
               for place, words in enumerate(references)]  # fmt: skip
    numbers = np.array([[*tokens.words, "END"].index(word) for words in samples for word in words])
    ours = ArrayCider(tokens, rows, with_end=True)(numbers, np.array(list(map(len, samples))), rows)
    assert ours == pytest.approx(cider(samples, references).per_image["cider"])
    assert ours.std() > 0.1


def test_stopping_in_mid_phrase_earns_less(tmp_path):
    dogs = ["a dog with a ball", "a dog with a stick", "a dog"]
    store = make_store(tmp_path / "s", train=[dogs, ["two cats"]], val=[dogs], test=[dogs])
    trainer = Trainer(store, small(min_token_count=1))
    tokens = [trainer.vocabulary.encode(text.split()) for text in ("a dog with a", dogs[0])]
    padded = np.array([np.pad(words, (0, 6 - len(words))) for words in tokens])
    cut, whole = critic_of(trainer).rewards(np.zeros(2, int), padded)
    bare = cider([["a", "dog", "with", "a"], ["x"]], [list(map(str.split, dogs)), [["cats"]]])
    assert cut < min(whole, 0.8 * bare.per_image["cider"][0])
    assert unfinished_share([["a", "dog", "with", "a"], ["a", "dog"]]) == 0.5


def test_a_caption_that_was_cut_earns_what_it_would_with_an_end(store):
    critic = critic_of(Trainer(store, small(min_token_count=1)))
    cut, ended = (
        critic.rewards(np.array([1]), np.array([words])) for words in ([3, 3, 2], [3, 3, 2, EOS_ID])
    )
    assert cut == ended > 0


def test_weights_outside_the_groups_stay_as_they_are(store, monkeypatch):
    monkeypatch.setattr(
        Bigram, "parameter_groups", lambda self: [{"params": self.output.parameters()}]
    )
    chosen = {"architecture": "tests.custom_networks:Bigram", "min_token_count": 1, "max_epochs": 1}
    trainer = Trainer(store, configure(chosen | {"self_critical_epochs": 1}))
    trainer.run_epoch()
    before = copy_weights(trainer.network)
    trainer.run_epoch()
    after = copy_weights(trainer.network)
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"output.weight", "output.bias"}


def test_a_custom_networks_recurrent_dropout_is_off_too(store):
    trainer = Trainer(store, small(min_token_count=1))
    trainer.network.custom = layers = torch.nn.LSTM(4, 4, num_layers=2, dropout=0.5)
    critic_of(trainer).add_gradient(np.array([0]), np.random.default_rng(0))
    assert torch.equal(layers(torch.ones(3, 4))[0], layers(torch.ones(3, 4))[0])


def test_self_critical_epochs_go_on_from_the_best_weights_and_raise_the_reward(demo_store):
    rates = {"self_critical_epochs": 3, "self_critical_learning_rate": 0.002}
    trainer = Trainer(demo_store, small(max_epochs=2, batch_size=50, patience=1, **rates))
    before = best_epoch([trainer.run_epoch(), trainer.run_epoch()])
    for weight in trainer.network.parameters():
        weight.data.zero_()
    first, _, last = (trainer.run_epoch() for _ in range(3))
    assert trainer.finished
    assert last.reward > first.reward > 0.3 * before.objective
    assert best_epoch(trainer.history).objective == max(e.objective for e in trainer.history)
    assert best_epoch(trainer.history).self_critical
    assert last.val_loss > before.val_loss


def test_self_critical_epochs_follow_early_stopping_too(store):
    chosen = small(min_token_count=1, max_epochs=50, patience=1, self_critical_epochs=2)
    trainer = Trainer(store, chosen)
    while not trainer.finished:
        trainer.run_epoch()
    kinds = [epoch.self_critical for epoch in trainer.history]
    assert kinds == [False] * (len(kinds) - 2) + [True] * 2
    assert len(kinds) < 50


def test_a_self_critical_divergence_names_the_self_critical_rate(store):
    rates = {"self_critical_epochs": 1, "self_critical_learning_rate": 1e15}
    trainer = Trainer(store, small(min_token_count=1, max_epochs=1, batch_size=1, **rates))
    trainer.run_epoch()
    with pytest.raises(DivergedError, match="lower self_critical_learning_rate"):
        trainer.run_epoch()


@pytest.mark.parametrize("keep", ["loss", "objective"])
def test_keep_picks_the_epoch_and_patience_counts_from_it(store, keep, monkeypatch):
    trainer = Trainer(store, small(min_token_count=1, keep=keep, patience=2))
    losses, scores = iter([3, 2, 2.5, 2.6, 2.7]), iter([0.1, 0.2, 0.4, 0.3, 0.3])
    monkeypatch.setattr(trainer.validation, "loss", lambda: next(losses))
    monkeypatch.setattr(trainer.validation, "score", lambda *_: next(scores))
    while not trainer.finished:
        trainer.run_epoch()
    best = best_epoch(trainer.history).epoch
    assert (best, len(trainer.history)) == ((2, 4) if keep == "loss" else (3, 5))

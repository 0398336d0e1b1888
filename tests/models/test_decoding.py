import itertools
from functools import cache

import numpy as np
import pytest
import torch

from data.store.vocabulary import BOS_ID, EOS_ID, UNKNOWN
from models import decoding
from models.architectures import FROM_SCRATCH
from models.decoding import decode
from models.network import Images, Words
from models.settings import Decoding
from tests.helpers import REGIONS, new_network, random_grid, small

FEATURES = np.random.default_rng(0).normal(size=(12, 8)).astype(np.float32)
GRID = random_grid(len(FEATURES), REGIONS)
ROWS = range(len(FEATURES))
METHODS = [Decoding(), Decoding(temperature=1), Decoding(temperature=5), Decoding(beam_width=3)]


def opinionated(architecture="merge", tokens=5):
    """An untrained network with large weights, whose captions differ in words and length."""
    torch.manual_seed(1)
    parameters = small(architecture=architecture, output_dropout=0.5)
    network = new_network(parameters, tokens, grid=REGIONS).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter *= 3
    return network


@cache
def next_log_probabilities(network, row, tokens):
    """From a full forward pass, with no cache and no other image."""
    one = slice(row, row + 1)
    state = network.look(network.as_features(Images.of(FEATURES[one], GRID[one], network.device)))
    ids = torch.tensor([BOS_ID, *tokens])
    logits, _ = network.logits(Words(torch.zeros_like(ids), [1] * len(ids), ids), state)
    return logits[-1].log_softmax(0).tolist()


def repeats(tokens, size):
    ngrams = [tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1)]
    return size > 0 and len(set(ngrams)) < len(ngrams)


def brute_force(network, row, how):
    words = range(UNKNOWN + 1, network.spec.vocabulary_size)
    totals, captions = {(): 0.0}, []
    for length in range(how.max_length):
        for prefix in itertools.product(words, repeat=length):
            for token, value in enumerate(next_log_probabilities(network, row, prefix)):
                totals[*prefix, token] = totals[prefix] + value
            captions += [(*prefix, EOS_ID)] if prefix else []
    captions += itertools.product(words, repeat=how.max_length)
    captions = [caption for caption in captions if not repeats(caption, how.no_repeat_ngram)]
    best = max(captions, key=lambda caption: totals[caption] / len(caption) ** how.length_penalty)
    return [token for token in best if token != EOS_ID]


def plain_beam_search(network, row, how):
    beam = [((), 0.0)]
    for _ in range(how.max_length):
        offers = [(tokens, total) for tokens, total in beam if EOS_ID in tokens]
        for tokens, total in beam:
            if EOS_ID not in tokens:
                for token, value in enumerate(next_log_probabilities(network, row, tokens)):
                    is_new = not repeats((*tokens, token), how.no_repeat_ngram)
                    if token != UNKNOWN and (tokens or token != EOS_ID) and is_new:
                        offers.append(((*tokens, token), total + value))
        offers.sort(key=lambda offer: -offer[1] / len(offer[0]) ** how.length_penalty)
        beam = offers[: how.beam_width]
    return [token for token in beam[0][0] if token != EOS_ID]


@pytest.mark.parametrize("architecture", FROM_SCRATCH)
def test_a_wide_beam_equals_brute_force(architecture):
    network = opinionated(architecture)
    for penalty, ngram in [(0, 0), (0.7, 0), (2, 0), (2, 1), (2, 2)]:
        how = Decoding(beam_width=130, length_penalty=penalty, max_length=4, no_repeat_ngram=ngram)
        expected = [brute_force(network, row, how) for row in ROWS]
        assert decode(network, FEATURES, how, grid=GRID) == expected


@pytest.mark.parametrize("architecture", FROM_SCRATCH)
def test_a_narrow_beam_equals_one_searched_image_by_image(architecture):
    network = opinionated(architecture, tokens=7)
    for width, penalty, ngram in [(1, 0, 0), (2, 0, 0), (3, 0, 0), (3, 1, 0), (1, 0, 2), (3, 1, 3)]:
        how = Decoding(
            beam_width=width, length_penalty=penalty, max_length=6, no_repeat_ngram=ngram
        )
        expected = [plain_beam_search(network, row, how) for row in ROWS]
        assert decode(network, FEATURES, how, grid=GRID) == expected
        assert len(set(map(tuple, expected))) > 1, how


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("how", METHODS, ids=str)
def test_no_ngram_comes_twice_even_if_the_words_run_out(how, size):
    network = opinionated()
    network.softmax.from_output.bias[EOS_ID] = -30
    assert any(repeats(caption, size) for caption in decode(network, FEATURES, how))
    captions = decode(network, FEATURES, how.model_copy(update={"no_repeat_ngram": size}))
    assert all(caption and not repeats(caption, size) for caption in captions)


def test_a_length_penalty_favours_longer_captions():
    def words(penalty):
        how = Decoding(beam_width=4, length_penalty=penalty)
        return sum(map(len, decode(opinionated(), FEATURES, how)))

    assert words(1) > words(0)


@pytest.mark.parametrize("temperature", [1e-5, 1e-60])
def test_sampling_near_zero_is_greedy(temperature):
    network = opinionated(tokens=30)
    greedy = decode(network, FEATURES, Decoding())
    assert decode(network, FEATURES, Decoding(temperature=temperature)) == greedy


def test_sampling_follows_its_seed():
    def sample(seed):
        return decode(opinionated(), FEATURES, Decoding(temperature=2), seed)

    assert sample(1) == sample(1) != sample(2)


def test_sampled_words_follow_the_tempered_probabilities():
    network, copies = opinionated(tokens=7), np.random.default_rng(1).normal(size=(20_000, 8))
    network.projection.weight.zero_()  # All images look alike, but draw their own numbers.
    captions = decode(network, copies, Decoding(temperature=2, max_length=1))
    shares = np.bincount(np.ravel(captions), minlength=7)[2:] / len(copies)
    expected = (torch.tensor(next_log_probabilities(network, 0, ()))[2:] / 2).softmax(0)
    assert shares == pytest.approx(expected.numpy(), abs=0.012)


@pytest.mark.parametrize("how", METHODS, ids=str)
def test_no_special_token_is_written_however_likely(how):
    network = opinionated()
    network.softmax.from_output.bias[[EOS_ID, UNKNOWN]] = torch.tensor([300.0, 600.0])
    for caption in decode(network, FEATURES, how):
        assert len(caption) == 1
        assert caption[0] > UNKNOWN


@pytest.mark.parametrize("how", METHODS, ids=str)
def test_a_caption_that_never_ends_is_cut(how):
    network = opinionated()
    network.softmax.from_output.bias[EOS_ID] = -1000
    assert {len(caption) for caption in decode(network, FEATURES, how)} == {how.max_length}


@pytest.mark.parametrize("how", METHODS, ids=str)
@pytest.mark.parametrize("architecture", FROM_SCRATCH)
def test_captions_do_not_depend_on_the_grouping_of_images(architecture, how, monkeypatch):
    network = opinionated(architecture)
    together = decode(network, FEATURES, how, grid=GRID)
    monkeypatch.setattr(decoding, "_ROWS_AT_ONCE", 5)
    assert decode(network, FEATURES, how, grid=GRID) == together
    backwards = FEATURES[::-1] * np.float32(1 + 1e-6)
    assert decode(network, backwards, how, grid=GRID[::-1]) == together[::-1]

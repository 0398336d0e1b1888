import itertools

import numpy as np
import pytest
import torch

from data.vocabulary import EDGE, UNKNOWN
from models import decoding
from models.architectures import BUILT_IN
from models.decoding import decode
from models.packing import Words
from models.settings import Decoding
from tests.helpers import new_network, small

FEATURES = np.random.default_rng(0).normal(size=(12, 8)).astype(np.float32)
METHODS = [Decoding(), Decoding(temperature=1), Decoding(temperature=5), Decoding(beam_width=3)]


def opinionated(architecture="merge", tokens=5):
    """An untrained network with large weights, whose captions differ in words and length."""
    torch.manual_seed(1)
    parameters = small(architecture=architecture, output_dropout=0.5)
    network = new_network(parameters, tokens).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter *= 3
    return network


def next_log_probabilities(network, features, tokens):
    state = network.look(torch.tensor(features)[None])
    for token in (EDGE, *tokens):
        logits, state = network.logits(Words.one_each(torch.tensor([token])), state)
    return logits[0].log_softmax(0).tolist()


def brute_force(network, features, how):
    words = range(UNKNOWN + 1, network.spec.vocabulary_size)
    totals, captions = {(): 0.0}, []
    for length in range(how.max_length):
        for prefix in itertools.product(words, repeat=length):
            for token, value in enumerate(next_log_probabilities(network, features, prefix)):
                totals[*prefix, token] = totals[prefix] + value
            captions += [(*prefix, EDGE)] if prefix else []
    captions += itertools.product(words, repeat=how.max_length)
    best = max(captions, key=lambda caption: totals[caption] / len(caption) ** how.length_penalty)
    return [token for token in best if token != EDGE]


def plain_beam_search(network, features, how):
    beam = [((), 0.0)]
    for _ in range(how.max_length):
        offers = [(tokens, total) for tokens, total in beam if EDGE in tokens]
        for tokens, total in beam:
            if EDGE not in tokens:
                for token, value in enumerate(next_log_probabilities(network, features, tokens)):
                    if token != UNKNOWN and (tokens or token != EDGE):
                        offers.append(((*tokens, token), total + value))
        offers.sort(key=lambda offer: -offer[1] / len(offer[0]) ** how.length_penalty)
        beam = offers[: how.beam_width]
    return [token for token in beam[0][0] if token != EDGE]


@pytest.mark.parametrize("penalty", [0, 0.7, 2])
@pytest.mark.parametrize("architecture", BUILT_IN)
def test_a_wide_beam_equals_brute_force(architecture, penalty):
    network = opinionated(architecture)
    how = Decoding(beam_width=130, length_penalty=penalty, max_length=4)
    assert decode(network, FEATURES, how) == [brute_force(network, row, how) for row in FEATURES]


@pytest.mark.parametrize(("width", "penalty"), [(1, 0), (2, 0), (3, 0), (3, 1)])
@pytest.mark.parametrize("architecture", BUILT_IN)
def test_a_narrow_beam_equals_one_searched_image_by_image(architecture, width, penalty):
    network = opinionated(architecture, tokens=7)
    how = Decoding(beam_width=width, length_penalty=penalty, max_length=6)
    expected = [plain_beam_search(network, row, how) for row in FEATURES]
    assert decode(network, FEATURES, how) == expected
    assert len(set(map(tuple, expected))) > 1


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
    expected = (torch.tensor(next_log_probabilities(network, FEATURES[0], ()))[2:] / 2).softmax(0)
    assert shares == pytest.approx(expected.numpy(), abs=0.012)


@pytest.mark.parametrize("how", METHODS, ids=str)
def test_no_special_token_is_written_however_likely(how):
    network = opinionated()
    network.softmax.from_output.bias[[EDGE, UNKNOWN]] = torch.tensor([300.0, 600.0])
    for caption in decode(network, FEATURES, how):
        assert len(caption) == 1
        assert caption[0] > UNKNOWN


@pytest.mark.parametrize("how", METHODS, ids=str)
def test_a_caption_that_never_ends_is_cut(how):
    network = opinionated()
    network.softmax.from_output.bias[EDGE] = -1000
    assert {len(caption) for caption in decode(network, FEATURES, how)} == {how.max_length}


@pytest.mark.parametrize("how", METHODS, ids=str)
def test_captions_do_not_depend_on_the_grouping_of_images(how, monkeypatch):
    together = decode(opinionated(), FEATURES, how)
    monkeypatch.setattr(decoding, "_ROWS_AT_ONCE", 5)
    assert decode(opinionated(), FEATURES, how) == together
    assert decode(opinionated(), FEATURES[::-1] * np.float32(1 + 1e-6), how) == together[::-1]

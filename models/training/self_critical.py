"""Self-critical sequence training (Rennie 2017): REINFORCE with CIDEr as the reward.

For each image it samples K captions c[k], and descends the gradient of

    loss = -mean over images and k of (reward(c[k]) - baseline[k]) * log P(c[k] | image)

The baseline is the mean reward of the image's other K - 1 samples (Luo 2020), so no greedy caption
is needed. It asks no more of a network than decoding does, so it works for every architecture.
"""

import math
from collections import ChainMap
from functools import lru_cache
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from data.store.reader import Store
from data.store.vocabulary import BOS_ID, EOS_ID
from models.batches import CaptionBatches, Rows, packed_order
from models.decoding import word_by_word
from models.metrics.cider import ArrayCider, Weights
from models.network import Network, Words, send
from models.next_tokens import CUT, forbid_special_tokens, next_tokens, without_ends
from models.settings import Decoding
from models.training.optimization import in_precision

_SAMPLES = 4  # for each image
# An epoch takes at most one image for this many training captions. A sample is first written and
# then read, so this keeps its cost near that of a likelihood epoch.
_CAPTIONS_PER_IMAGE = 5
# A step has this many times `batch_size` samples. Sampling goes word by word, and its matrix
# products are inefficient on fewer rows.
BATCH_FACTOR = 2

Tokens = NDArray[np.int64]
"""[captions, most tokens], filled up with the end token."""


class SelfCritic:
    """Samples captions from a network, rewards them, and computes the policy gradient."""

    def __init__(self, network: Network, captions: CaptionBatches, max_length: int) -> None:
        store = captions.store
        self._network, self._captions, self._rows = network, captions, store.rows("train")
        self._how = Decoding(temperature=1, max_length=max_length)
        self._reward = _reward(store)
        # Each word's number in the store, which is how the reward takes words.
        self._numbers = {word: place for place, word in enumerate(store.tokens.words)}

    def batches(self, size: int, rng: np.random.Generator) -> list[Rows]:
        """An epoch's batches of images: all images, or a share where they have few captions."""
        rows = rng.permutation(self._rows)[: _most_images(self._captions)]
        images = _images_per_step(size)
        return np.split(rows, range(images, len(rows), images))

    def add_gradient(self, images: Rows, rng: np.random.Generator) -> float:
        """Add the loss's gradient for a batch of images. Returns the samples' mean reward."""
        _turn_dropout_off(self._network)
        samples, rewards = len(images) * _SAMPLES, []
        positions = samples * self._how.max_length
        passes = self._network.passes_needed(len(images), positions, with_gradients=True)
        for part in np.array_split(images, min(passes, len(images))):
            rows = np.repeat(part, _SAMPLES)
            tokens = self.sample(rows, rng)
            rewards.append(own := self.rewards(rows, tokens).reshape(-1, _SAMPLES))
            others_mean = (own.sum(axis=1, keepdims=True) - own) / (_SAMPLES - 1)
            self.reinforce(rows, tokens, (own - others_mean).ravel() / samples)
        return float(np.concatenate(rewards).mean())

    @torch.no_grad()
    def sample(self, rows: Rows, rng: np.random.Generator) -> Tokens:
        """Draw a caption for each of the store's `rows`, at temperature 1."""
        network, steps = self._network, next_tokens(self._network, self._how).most_tokens
        draws = send(rng.random((len(rows), steps), np.float32), network.device)
        with in_precision(network):
            state = network.look(self._captions.features_of(rows))
            return word_by_word(network, state, draws, self._how).cpu().numpy()

    def rewards(self, rows: Rows, tokens: Tokens) -> Weights:
        """Each caption's CIDEr. One that was cut at `max_length` counts as ending there."""
        captions = list(map(self._captions.vocabulary.decode, without_ends(tokens.tolist())))
        known, end = self._numbers, self._reward.end
        new = sorted({word for caption in captions for word in caption if word not in known})
        numbers = ChainMap(known, dict(zip(new, count(end + 1))))
        written = [[*(numbers[word] for word in caption), end] for caption in captions]
        return self._reward(np.concatenate(written), np.array(list(map(len, written))), rows)

    def reinforce(self, rows: Rows, tokens: Tokens, weights: Weights) -> None:
        """Add the gradient of minus the weighted sum of the captions' log-probabilities."""
        network, lengths = self._network, _lengths(tokens)
        order = np.argsort(-lengths, kind="stable")
        steps, captions, step_sizes = packed_order(lengths[order])
        tokens = np.pad(tokens[order], ((0, 0), (1, 0)), constant_values=BOS_ID)
        numbers = np.stack([captions, tokens[captions, steps], tokens[captions, steps + 1]])
        owners, ids, targets = send(numbers, network.device)
        with in_precision(network):
            state = network.look(self._captions.features_of(rows[order]))
            logits, _ = network.logits(Words(owners, step_sizes, ids), state)
        scales = send(weights[order][captions, None].astype(np.float32), network.device)
        gradient = _cross_entropy_gradient(logits.detach(), targets, len(rows)).mul_(scales)
        torch.autograd.backward(logits, gradient.to(logits.dtype))


def self_critical_steps(captions: CaptionBatches, batch_size: int) -> int:
    """The number of optimizer steps in a self-critical epoch."""
    images = min(len(captions.store.rows("train")), _most_images(captions))
    return math.ceil(images / _images_per_step(batch_size))


def _most_images(captions: CaptionBatches) -> int:
    return math.ceil(len(captions) / _CAPTIONS_PER_IMAGE)


def _images_per_step(batch_size: int) -> int:
    return math.ceil(BATCH_FACTOR * batch_size / _SAMPLES)


def _cross_entropy_gradient(logits: Tensor, targets: Tensor, first_words: int) -> Tensor:
    """The gradient of -log P(target) with respect to `logits`: [positions, vocabulary].

    That is softmax - one_hot. P is the distribution that was sampled from, in which the special
    tokens are ruled out.
    """
    scores = logits.to(torch.float32, copy=True)
    forbid_special_tokens(scores, first_words)
    probabilities, wanted = torch.softmax(scores, dim=1, out=scores), targets.unsqueeze(1)
    return probabilities.scatter_(1, wanted, probabilities.gather(1, wanted) - 1)


def _lengths(tokens: Tokens) -> Rows:
    """Each caption's length with its end token, which one that was cut short does not have."""
    has_end = (tokens[:, -1] == EOS_ID) & (tokens != CUT).all(axis=1)
    lengths: Rows = (tokens > CUT).sum(axis=1) + has_end
    return lengths


def _turn_dropout_off(network: Network) -> None:
    """Turn dropout off, so that the gradient is that of the network that sampled."""
    network.eval()
    for module in network.modules():
        if isinstance(module, nn.RNNBase):
            module.train()  # cuDNN has no backward pass otherwise.
            module.dropout = 0.0  # No likelihood epoch follows, which would need it.


# A reused worker keeps the reward from one trial to the next.
@lru_cache(maxsize=1)
def _reward(store: Store) -> ArrayCider:
    """CIDEr over the training split, with the end token as a word.

    Without that token, nothing would count against stopping at "a dog with a".
    """
    return ArrayCider(store.tokens, store.rows("train"), with_end=True)

"""Writing captions for many images at once: greedily, by sampling or by beam search.

A caption has at least one word and at most `max_length`, and never a special token.
`attention_maps` gives the attention maps of captions that have been written.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data.store.grid import Grid
from data.store.reader import Features
from data.store.vocabulary import BOS_ID, EOS_ID
from models.network import Images, Network, State, Words
from models.next_tokens import CUT, next_tokens, without_ends
from models.settings import Decoding

# Images are decoded in groups of about this many beams, which bounds the logits' memory.
_ROWS_AT_ONCE = 768
_GRIDS_AT_ONCE = 128
_SIGNS = 64  # bits of the hash that seeds an image's sampling


@torch.no_grad()
def decode(
    network: Network, features: Features, how: Decoding, seed: int = 0, grid: Grid | None = None
) -> list[list[int]]:
    """The token numbers of a caption for each row of `features`, and of `grid` if it is needed."""
    network.eval()
    size, captions = images_at_once(network, how), []
    for start in range(0, len(features), size):
        group = slice(start, start + size)
        patches = grid[group] if grid and network.spec.grid else None
        images = Images.of(features[group], patches, network.device)
        state = network.look(network.as_features(replace(images, most_captions=how.beam_width)))
        if how.beam_width > 1:
            tokens = _beam_search(network, state, len(features[group]), how)
        else:
            steps = next_tokens(network, how).most_tokens
            draws = _draws(features[group], steps, how, seed).to(network.device)
            tokens = word_by_word(network, state, draws, how)
        captions += without_ends(tokens.tolist())
    return captions


def images_at_once(network: Network, how: Decoding) -> int:
    """How many images are decoded together, so that memory stays bounded."""
    most = max(1, _ROWS_AT_ONCE // how.beam_width)
    most = min(most, _GRIDS_AT_ONCE) if network.spec.grid else most
    positions = most * how.beam_width * how.max_length
    return math.ceil(most / network.passes_needed(most, positions, with_gradients=False))


def word_by_word(network: Network, state: State, draws: Tensor, how: Decoding) -> Tensor:
    """Greedy decoding, or sampling at a temperature above 0.

    `draws` are uniform numbers, and the result is tokens, filled up with the end token. Both are
    [captions, most tokens].
    """
    chooser = next_tokens(network, how)
    tokens = torch.full(draws.shape, EOS_ID, device=draws.device)
    going = torch.arange(len(draws), device=draws.device)  # the unfinished captions
    latest = torch.full_like(going, BOS_ID)
    for step in range(chooser.most_tokens):
        logits, state = network.logits(Words.one_each(latest), state)
        choice = chooser.choose(logits.float(), tokens[going, :step], draws[going, step])
        tokens[going, step] = latest = choice.tokens[:, 0]
        unfinished = (latest > CUT).nonzero().squeeze(1)
        if len(unfinished) == 0:
            break
        if len(unfinished) < len(going):
            going, latest = going[unfinished], latest[unfinished]
            state = network.reorder_state(state, unfinished)
    return tokens


@torch.no_grad()
def attention_maps(
    network: Network, features: Features, grid: Grid | None, captions: Sequence[Sequence[int]]
) -> list[NDArray[np.float32]] | None:
    """An attention map for each caption: [words, patches], adding up to 1 for each word.

    `captions` are token numbers. Returns None for a network that does not attend to patches.
    """
    if network.spec.grid is None or grid is None:
        return None
    network.eval()
    maps = []
    for row, caption in enumerate(captions):
        image = Images.of(features[row : row + 1], grid[row : row + 1], network.device)
        ids = torch.tensor([BOS_ID, *caption[:-1]], device=network.device)
        words = Words(torch.zeros_like(ids), [1] * len(ids), ids)
        weights = network.patch_weights(words, network.look(network.as_features(image)))
        if weights is None:
            return None
        shares = torch.nn.functional.normalize(weights, p=1, dim=1, eps=1e-30)
        maps.append(shares.cpu().numpy())
    return maps


def _beam_search(network: Network, state: State, images: int, how: Decoding) -> Tensor:
    """The best caption that beam search finds for each image: [images, most tokens].

    Beams are ranked by

        score = log P(caption) / length ** length_penalty

    where the length counts words and the end token. A penalty of 0 ranks by probability, which
    favours short captions, and 1 by the mean log-probability of a word. As in Tanti 2017, finished
    captions stay in the beam and compete with the rest.

    `totals`, `scores` and `live` are [images, width]. Only the `live` beams, those that can still
    change an image's result, have a row in `state` and go through the network. `places` lists them,
    since indexing by a mask would make the host wait for a GPU each time.
    """
    device, width, chooser = network.device, how.beam_width, next_tokens(network, how)
    choices = min(width, network.spec.vocabulary_size)
    tokens = torch.full((images, width, chooser.most_tokens), EOS_ID, device=device)
    totals = torch.full((images, width), -math.inf, device=device)  # log-probabilities
    totals[:, 0] = 0
    scores, live = totals.clone(), totals.isfinite()
    latest = torch.full((images,), BOS_ID, device=device)
    image = torch.arange(images, device=device).unsqueeze(1)
    places = image.flatten() * width
    for step in range(chooser.most_tokens):
        logits, state = network.logits(Words.one_each(latest), state)
        log_probabilities = torch.log_softmax(logits, dim=1, out=logits)
        best = chooser.choose(log_probabilities, tokens.flatten(0, 1)[places, :step])
        best_totals = totals.view(-1, 1)[places] + best.scores  # [live beams, choices]

        # A live beam offers its best continuations; any other offers itself, unchanged.
        candidate_words = torch.full((images, width, choices), EOS_ID, device=device)
        candidate_words.view(-1, choices)[places] = best.tokens
        candidate_totals = torch.full((images, width, choices), -math.inf, device=device)
        candidate_scores = candidate_totals.clone()
        candidate_totals.view(-1, choices)[places] = best_totals
        candidate_scores.view(-1, choices)[places] = best_totals / best.lengths**how.length_penalty
        candidate_scores[:, :, 0] = torch.where(live, candidate_scores[:, :, 0], scores)

        scores, picks = candidate_scores.flatten(1).topk(width, dim=1)
        parents = picks // choices
        parent_rows = (live.flatten().cumsum(0) - 1).view_as(live).gather(1, parents)
        totals = candidate_totals.flatten(1).gather(1, picks)
        words = candidate_words.flatten(1).gather(1, picks)
        tokens = tokens[image, parents]
        tokens[:, :, step] = words

        live = (words > CUT) & scores.isfinite()
        # Log-probabilities only fall, so this is the best score that a live beam can still reach.
        ceilings = (totals / how.max_length**how.length_penalty).masked_fill(~live, -math.inf)
        settled = ~live[:, 0] & (scores[:, 0] >= ceilings.amax(dim=1))
        live &= ~settled.unsqueeze(1)
        places = live.flatten().nonzero().squeeze(1)  # The step's one wait for a GPU.
        if len(places) == 0:
            break
        latest = words.flatten()[places]
        state = network.reorder_state(state, parent_rows.flatten()[places])
    return tokens[:, 0]


def _draws(features: Features, steps: int, how: Decoding, seed: int) -> Tensor:
    """Uniform numbers for sampling, [images, steps], that do not depend on the batch.

    Each image's are seeded by a hash of its features: the signs of a few random projections, which
    rounding errors leave as they are.
    """
    draws = np.zeros((len(features), steps), np.float32)
    if how.temperature > 0:
        planes = np.random.default_rng(0).normal(size=(features.shape[1], _SIGNS))
        for row, signs in enumerate(np.packbits(features @ planes > 0, axis=1)):
            np.random.default_rng([seed, *signs.tolist()]).random(dtype=np.float32, out=draws[row])
    return torch.from_numpy(draws)

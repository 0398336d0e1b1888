"""captune's decoding in numpy, for one image: greedy, by sampling or by beam search.

A caption has at least one word and at most `max_length`, and never a special token.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data.errors import InputError

Scores = NDArray[np.float32]
Step = Callable[[int, Any], tuple[Scores, Any]]
"""Takes a token and a state, which it leaves as it is. Gives the next token's logits and state."""

BOS_ID = EOS_ID = 0
UNKNOWN = 1
_LOWEST_TEMPERATURE = 1e-30  # anything lower may round to zero in 32 bits
_SIGNS = 64  # bits of the hash that seeds an image's sampling


@dataclass(frozen=True)
class Decoding:
    """One way to turn a model's probabilities into a caption."""

    temperature: float
    beam_width: int
    length_penalty: float
    max_length: int
    no_repeat_ngram: int

    def __post_init__(self) -> None:
        if self.temperature > 0 and self.beam_width > 1:
            raise InputError(
                "A temperature above 0 samples, which needs a beam width of 1. Change either in "
                "export.json."
            )


class _Beam(NamedTuple):
    score: float
    log_probability: float
    tokens: list[int]
    state: Any
    """The state before the last of its tokens was read."""

    @property
    def is_finished(self) -> bool:
        return self.tokens[-1:] == [EOS_ID]


def decode(step: Step, state: Any, vector: Scores, how: Decoding, seed: int) -> list[int]:
    """The tokens of a caption, from the `state` before the start token.

    The image's `vector` of features seeds the sampling, together with `seed`.
    """
    if how.beam_width > 1:
        return [token for token in _beam_search(step, state, how) if token != EOS_ID]
    draws = _draws(vector, how.max_length, seed) if how.temperature > 0 else None
    tokens: list[int] = []
    for position in range(how.max_length):
        logits, state = step(tokens[-1] if tokens else BOS_ID, state)
        logits = _allowed(logits, tokens, how.no_repeat_ngram)
        if draws is None:
            token = int(logits.argmax())
        else:
            token = _sample(logits, how.temperature, draws[position])
        if token == EOS_ID:
            break
        tokens.append(token)
    return tokens


def _beam_search(step: Step, state: Any, how: Decoding) -> list[int]:
    """Beams are ranked by log P(tokens) / len(tokens) ** length_penalty, with the end token.

    Finished captions stay in the beam and compete with the rest.
    """
    beams = [_Beam(0, 0, [], state)]
    for _ in range(how.max_length):
        candidates = [each for beam in beams for each in _continuations(step, beam, how)]
        beams = sorted(candidates, key=lambda beam: -beam.score)[: how.beam_width]
        # Log-probabilities only fall, so this is the best score that a live beam can still reach.
        live = max((b.log_probability for b in beams if not b.is_finished), default=-np.inf)
        if beams[0].is_finished and beams[0].score >= live / how.max_length**how.length_penalty:
            break
    return beams[0].tokens


def _continuations(step: Step, beam: _Beam, how: Decoding) -> list[_Beam]:
    """A beam with each of its likeliest next tokens, or the beam itself if it is finished."""
    if beam.is_finished:
        return [beam]
    logits, state = step(beam.tokens[-1] if beam.tokens else BOS_ID, beam.state)
    shifted = logits - logits.max()
    log_probabilities = shifted - np.log(np.exp(shifted).sum())
    totals = beam.log_probability + _allowed(log_probabilities, beam.tokens, how.no_repeat_ngram)
    best = np.argpartition(-totals, min(how.beam_width, len(totals)) - 1)[: how.beam_width]
    divisor = (len(beam.tokens) + 1) ** how.length_penalty
    return [
        _Beam(totals[token] / divisor, totals[token], [*beam.tokens, token], state)
        for token in best.tolist()
        if totals[token] != -np.inf
    ]


def _allowed(scores: Scores, written: list[int], ngram: int) -> Scores:
    """The scores without the unknown word, an end before any word, and repeats of an n-gram."""
    banned = [UNKNOWN] if written else [UNKNOWN, EOS_ID]
    if ngram:
        latest, ends = written[len(written) - ngram + 1 :], range(ngram - 1, len(written))
        banned += [written[end] for end in ends if written[end - ngram + 1 : end] == latest]
    scores = scores.copy()
    scores[banned] = -np.inf
    return scores


def _draws(vector: Scores, count: int, seed: int) -> Scores:
    """Uniform numbers, seeded by the signs of a few random projections of the image's features."""
    planes = np.random.default_rng(0).normal(size=(len(vector), _SIGNS))
    signs = np.packbits(vector @ planes > 0).tolist()
    return np.random.default_rng([seed, *signs]).random(count, np.float32)


def _sample(logits: Scores, temperature: float, draw: np.float32) -> int:
    """A token from softmax(logits / temperature), by inverting its distribution."""
    with np.errstate(over="ignore"):
        weights = np.exp((logits - logits.max()) / max(temperature, _LOWEST_TEMPERATURE))
    cumulative = weights.cumsum(dtype=np.float64).astype(np.float32)  # as torch adds them
    return int(cumulative.searchsorted((1 - draw) * cumulative[-1]))

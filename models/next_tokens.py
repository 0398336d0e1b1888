"""Choosing each caption's next token, within the decoding's limits.

Those limits count words. Where a token is only a piece of one, they are applied to the text that
the tokens spell, so that an option means the same for every architecture.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from data.store.vocabulary import EOS_ID, UNKNOWN
from models.network import Network
from models.settings import Decoding

CUT = UNKNOWN
"""Stands in place of the end token where a caption was cut short. No network ever writes it."""

_LOWEST_TEMPERATURE = 1e-30  # anything lower may round to zero in 32 bits
# A word that is spelled byte by byte may take this many tokens. A caption with more has got stuck.
_MOST_TOKENS_PER_WORD = 16


class Choice(NamedTuple):
    """The next token of each caption, or the best few in a beam search: [captions, choices]."""

    tokens: Tensor
    scores: Tensor
    """The scores that they had, unless they were sampled."""
    lengths: Tensor | int
    """Each caption's words with that token. The end counts as one, within `max_length`."""


class NextTokens:
    """Chooses among tokens that are words: the likeliest, the best few, or one at random."""

    def __init__(self, how: Decoding) -> None:
        self.how = how

    @property
    def most_tokens(self) -> int:
        return self.how.max_length

    def choose(self, scores: Tensor, written: Tensor, draws: Tensor | None = None) -> Choice:
        """Choose by `scores`, which it overwrites, after the tokens `written`: [captions, steps].

        Sampling needs `draws`, a uniform number for each caption.
        """
        step = written.shape[1]
        forbid_special_tokens(scores, 0 if step else len(scores))
        if self.how.no_repeat_ngram:
            _forbid_repeats(scores, written, self.how.no_repeat_ngram)
        return Choice(*self._pick(scores, draws), step + 1)

    def _pick(self, scores: Tensor, draws: Tensor | None) -> tuple[Tensor, Tensor]:
        """The tokens, and their scores."""
        if draws is None:
            best, tokens = scores.topk(min(self.how.beam_width, scores.shape[1]), dim=1)
        elif self.how.temperature > 0:
            tokens = _sample(scores, self.how.temperature, draws).unsqueeze(1)
            best = torch.zeros_like(draws).unsqueeze(1)
        else:
            best, tokens = scores.max(dim=1, keepdim=True)
        return tokens, best


class NextSubwords(NextTokens):
    """Chooses among pieces of words, by trying each choice on the caption's text.

    A token that would repeat an n-gram of words, or end a caption that has no word, is ruled out,
    and the choice is made again. One that would begin a word too many cuts the caption short.
    """

    def __init__(self, how: Decoding, words_in: Callable[[Sequence[int]], list[str]]) -> None:
        super().__init__(how)
        self._words_in = words_in

    @property
    def most_tokens(self) -> int:
        return _MOST_TOKENS_PER_WORD * (self.how.max_length + 1)

    def choose(self, scores: Tensor, written: Tensor, draws: Tensor | None = None) -> Choice:
        step, captions = written.shape[1], written.tolist()
        forbid_special_tokens(scores, 0 if step else len(scores))

        @cache
        def words(row: int, token: int) -> list[str]:
            return self._words_in(captions[row] + [token] * (token > CUT))

        tokens, best = self._pick(scores.clone(), draws)
        while ruled_out := [
            (row, token)
            for row, choices in enumerate(tokens.where(best.isfinite(), CUT).tolist())
            for token in choices
            if token != CUT and self._is_ruled_out(words(row, token), token)
        ]:
            rows, columns = tokens.new_tensor(ruled_out).unbind(1)
            scores[rows, columns] = -math.inf
            rows = rows.unique()
            if draws is not None:
                draws = draws.index_copy(0, rows, _drawn_again(draws[rows]))
            again = None if draws is None else draws[rows]
            tokens[rows], best[rows] = self._pick(scores[rows], again)
        counts = tokens.new_tensor(
            [[len(words(row, token)) for token in each] for row, each in enumerate(tokens.tolist())]
        )
        goes_on = tokens != EOS_ID
        is_stuck = step >= _MOST_TOKENS_PER_WORD * (counts + 1)
        is_cut = goes_on & ((counts > self.how.max_length) | is_stuck)
        lengths = (counts + ~goes_on).clamp(1, self.how.max_length)
        return Choice(tokens.masked_fill(is_cut, CUT), best, lengths)

    def _is_ruled_out(self, words: list[str], token: int) -> bool:
        if token == EOS_ID:
            return not words
        size = self.how.no_repeat_ngram
        ngrams = list(zip(*(words[start:] for start in range(size)), strict=False))
        return len(set(ngrams)) < len(ngrams)


def next_tokens(network: Network, how: Decoding) -> NextTokens:
    """The way of choosing that suits the network's tokens."""
    return (
        NextSubwords(how, network.subword_tokenizer.decode)
        if network.subword_tokenizer
        else NextTokens(how)
    )


def forbid_special_tokens(scores: Tensor, first_words: int) -> None:
    """Rule out the unknown word in all rows, and the end token in the first `first_words` rows."""
    scores[:, UNKNOWN] = -math.inf
    scores[:first_words, EOS_ID] = -math.inf


def without_ends(tokens: Sequence[Sequence[int]]) -> list[list[int]]:
    """Each caption's tokens, without those that end it or fill it up."""
    return [[token for token in row if token > CUT] for row in tokens]


def _drawn_again(draws: Tensor) -> Tensor:
    """New uniform numbers, made of the lower digits of those that picked a token."""
    return (draws * 997 + 0.618) % 1


def _sample(logits: Tensor, temperature: float, draws: Tensor) -> Tensor:
    """A token for each row from softmax(logits / temperature), by inverting its distribution."""
    # With the maximum taken off first, no temperature can overflow the exponential.
    logits -= logits.amax(dim=1, keepdim=True)
    cumulative = logits.div_(max(temperature, _LOWEST_TEMPERATURE)).exp_().cumsum_(dim=1)
    # The threshold is in (0, total], so a word of probability zero is never picked.
    thresholds = (1 - draws).unsqueeze(1) * cumulative[:, -1:]
    picked = torch.searchsorted(cumulative, thresholds).squeeze(1)
    return picked % logits.shape[1]  # Weights that have diverged to NaN point past the last word.


def _forbid_repeats(scores: Tensor, written: Tensor, size: int) -> None:
    """Rule out each word that would complete `size` words in a row that the caption has already."""
    if (length := written.shape[1]) < size:
        return
    ngrams = written.unfold(1, size, 1)  # [captions, ngrams, size]
    begins_alike = (ngrams[:, :, :-1] == written[:, None, length - size + 1 :]).all(dim=2)
    # The unknown word is ruled out anyway, so it can stand in for the n-grams that do not match.
    scores.scatter_(1, ngrams[:, :, -1].where(begins_alike, UNKNOWN), -math.inf)

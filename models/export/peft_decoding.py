"""captune's decoding on top of `generate`. A peft export has a copy, so this imports no captune.

It differs from transformers' own in three ways. The limits count words, not tokens. Finished
captions stay in the beam and compete with the rest. And no special token is ever written.
"""

import json
import math
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import regex
import torch
from torch import Tensor
from transformers import DynamicCache

SETTINGS = "decoding.json"

# A word that is spelled byte by byte may take this many tokens. A caption with more has got stuck.
_MOST_TOKENS_PER_WORD = 16


def write_caption(
    model: Any, processor: Any, inputs: Any, folder: str = ".", **changes: Any
) -> str:
    """The caption for the processor's `inputs`, of one photo, by the settings in `folder`.

    `changes` override `temperature`, `beam_width`, `length_penalty`, `max_length` or
    `no_repeat_ngram`.
    """
    how = json.loads(Path(folder, SETTINGS).read_bytes()) | changes
    cache = DynamicCache(config=model.config)
    search = _Search(processor.tokenizer, cache, how)
    # `generate` only runs the model, with a row for each beam: `search` leaves it one token a row.
    model.generate(
        **inputs,
        cache=cache,
        cache_implementation=None,
        logits_processor=[search],
        do_sample=True,
        num_beams=1,
        num_return_sequences=how["beam_width"],
        repetition_penalty=1.0,
        no_repeat_ngram_size=0,
        max_new_tokens=_MOST_TOKENS_PER_WORD * (how["max_length"] + 1),
        eos_token_id=how["end_token_id"],
        pad_token_id=how["end_token_id"],
    )
    return search.text(search.beams[0].tokens)


class _Beam(NamedTuple):
    tokens: list[int]
    total: float = 0.0
    """The log-probability."""
    score: float = 0.0
    """total / words ** length_penalty, where the end counts as a word."""
    is_live: bool = True
    parent: int = 0
    """The row of the cache that it continues."""


class _Search:
    """A logits processor that takes one step of beam search. A width of 1 is greedy, or samples."""

    def __init__(self, tokenizer: Any, cache: Any, how: dict[str, Any]) -> None:
        self.beams = [_Beam([])]
        self._tokenizer, self._cache, self._how = tokenizer, cache, how
        self._word = regex.compile(how["word_pattern"], regex.V1)
        self._invisible = regex.compile(how["invisible_pattern"])

    def __call__(self, _ids: Tensor, logits: Tensor) -> Tensor:
        """From the logits [rows, vocabulary], scores that allow each row only its beam's token."""
        how, width, candidates = self._how, len(logits), list[_Beam]()
        log_probabilities = logits.float().log_softmax(1).cpu()
        log_probabilities[:, how["banned_token_ids"]] = -math.inf
        for row, beam in enumerate(self.beams):
            following = self._continuations(beam, row, log_probabilities[row])
            candidates += islice(following, width) if beam.is_live else [beam]
        self.beams = sorted(candidates, key=lambda beam: -beam.score)[:width]
        best, live = self.beams[0], [beam for beam in self.beams if beam.is_live]
        # Log-probabilities only fall, so this is the best score that a live beam can still reach.
        longest = how["max_length"] ** how["length_penalty"]
        tokens = [how["end_token_id"]] * width
        if best.is_live or any(beam.total / longest > best.score for beam in live):
            rows = [beam if beam.is_live else live[0] for beam in self.beams]
            tokens = [beam.tokens[-1] for beam in rows]
            self._cache.reorder_cache(torch.tensor([beam.parent for beam in rows]))
        allowed = torch.tensor(tokens, device=logits.device).unsqueeze(1)
        return torch.full_like(logits, -math.inf).scatter(1, allowed, 0.0)

    def text(self, tokens: list[int]) -> str:
        """A caption is one line. One that was cut short may end inside a character."""
        text = self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return " ".join(text.rstrip("\N{REPLACEMENT CHARACTER}").split())

    def _continuations(self, beam: _Beam, row: int, scores: Tensor) -> Iterator[_Beam]:
        """Yield the beam with each next token that is allowed, from the likeliest on."""
        how, ranks = self._how, scores
        if how["temperature"] > 0:  # With Gumbel noise added, the largest is a sample.
            ranks = scores - how["temperature"] * torch.empty_like(scores).exponential_().log()
        for token in map(int, ranks.argsort(descending=True).numpy()):
            ends = token == how["end_token_id"]
            tokens = beam.tokens if ends else [*beam.tokens, token]
            words = self._words(tokens)
            if (not words) if ends else _repeats(words, how["no_repeat_ngram"]):
                continue
            is_stuck = len(beam.tokens) >= _MOST_TOKENS_PER_WORD * (len(words) + 1)
            is_live = not (ends or is_stuck or len(words) > how["max_length"])
            total = beam.total + float(scores[token])
            length = min(max(len(words) + ends, 1), how["max_length"])
            score = total / length ** how["length_penalty"]
            yield _Beam(tokens if is_live else beam.tokens, total, score, is_live, row)

    def _words(self, tokens: list[int]) -> list[str]:
        text = self._invisible.sub("", self.text(tokens).lower())
        return list(self._word.findall(unicodedata.normalize("NFC", text)))


def _repeats(words: list[str], size: int) -> bool:
    """Whether any `size` words in a row occur twice."""
    ngrams = list(zip(*(words[start:] for start in range(size)), strict=False))
    return len(set(ngrams)) < len(ngrams)

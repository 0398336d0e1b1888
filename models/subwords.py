"""A pretrained model's own tokenizer, which reads captions as they were typed."""

import copy
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data.errors import InputError
from data.store.reader import Store
from data.store.tokenizer import detokenize, tokenize, tokenizer_for
from data.store.vocabulary import UNKNOWN, EncodeCaptions, Tokenizer, Written
from models.base_model import Base, shared_processor

_ANSWER = "CAPTION"
_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class Subwords(Tokenizer):
    """The base model's tokens, in the order that training and decoding expect.

    First comes the token that ends an answer in its chat template, and then the *banned* ones: all
    other special tokens, which are no text. Id 1 stands for them all.

    Attributes:
        token_ids: For each of our ids, the model's.
        end_token_id, banned_token_ids: In the model's own numbers.
    """

    def __init__(self, base: Base) -> None:
        processor, size = shared_processor(base), base.language.vocabulary_size
        self._tokenizer = tokenizer = processor.tokenizer
        self._split: Callable[[str], list[str]] = tokenize  # into the words that metrics score
        added = tokenizer.added_tokens_decoder
        special = {number for number, token in added.items() if token.special}
        special |= {*tokenizer.all_special_ids, tokenizer.get_vocab()[str(processor.image_token)]}
        self._special_texts = tokenizer.convert_ids_to_tokens(sorted(special))
        self._lead, self.end_token_id = _around_an_answer(processor, special)
        names = tokenizer.convert_ids_to_tokens(list(range(min(size, len(tokenizer)))))
        names += [None] * (size - len(names))  # An output layer may be wider than its vocabulary.
        banned = {number for number, name in enumerate(names) if name is None or number in special}
        self.banned_token_ids = sorted(banned - {self.end_token_id})
        if not self.banned_token_ids or self.end_token_id not in banned:
            raise InputError(
                f"The tokenizer of {base.encoder.name} lacks the special tokens of a chat model. "
                "Prepare the store with another model."
            )
        ordinary = (number for number in range(size) if number not in banned)
        self.token_ids = np.array([self.end_token_id, *self.banned_token_ids, *ordinary])
        self._our_ids = np.full(max(size, len(tokenizer)), UNKNOWN)
        self._our_ids[self.token_ids] = np.arange(size)
        self._our_ids[list(banned)] = UNKNOWN
        self.tokens = [names[number] or "" for number in self.token_ids.tolist()]
        self.words, self.apostrophes = [], frozenset()

    @classmethod
    def from_store(cls, store: Store) -> "Subwords":
        """The tokenizer of the model that the store was prepared with."""
        store.require_training_split()
        return cls(Base.of(store.manifest.encoder)).for_store(store)

    def for_store(self, store: Store) -> "Subwords":
        captions = store.typed_captions(np.arange(len(store.tokens.caption_starts) - 1))
        fitted = copy.copy(self)
        fitted._split = tokenizer_for(captions, store.manifest.tokenizer)
        return fitted

    def encode(self, words: Iterable[str]) -> NDArray[np.int64]:
        text = self.text(words) if isinstance(words, Written) else detokenize(list(words))
        return self._encode([text])[0]

    def encoder_of(self, store: Store) -> EncodeCaptions:
        return lambda captions: self._encode(store.typed_captions(captions))

    def decode(self, ids: Iterable[int]) -> Written:
        numbers = self.token_ids[list(ids)].tolist()
        text = self._tokenizer.decode(numbers, clean_up_tokenization_spaces=False)
        # A caption is one line. One that was cut short may end inside a character.
        text = " ".join(text.rstrip(_PART_OF_A_CHARACTER).split())
        return Written(self._split(text), text)

    def as_text(self, prompt: str) -> str:
        """The prompt with a word joiner, which is invisible, inside any special token's name."""
        names = "|".join(map(re.escape, self._special_texts))
        return re.sub(f"(?={names}).", "\\g<0>\N{WORD JOINER}", prompt)

    def _encode(self, texts: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.integer]]:
        """The ids of all the texts, end to end, and their lengths."""
        # Many tokenizers treat a text's start in their own way, so each follows a prompt's end.
        before = f":{self._lead}" if self._lead else "\n"
        answers = [before[0], *(before + text.strip() for text in texts)]
        as_text = {"add_special_tokens": False, "split_special_tokens": True}
        skipped, *whole = self._tokenizer(answers, **as_text)["input_ids"]
        encoded = [numbers[len(skipped) :] for numbers in whole]
        ids = np.fromiter(chain.from_iterable(encoded), np.int64)
        return self._our_ids[ids], np.array(list(map(len, encoded)))


def _around_an_answer(processor: Any, special: set[int]) -> tuple[str, int]:
    """What the chat template puts between a prompt and its answer, and the token that ends that.

    A template that ends answers with no special token, as LLaVA's does, leaves it to the tokenizer.
    """
    tokenizer = processor.tokenizer
    if not processor.chat_template:
        return "", tokenizer.eos_token_id
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "?"}]}
    answer = {"role": "assistant", "content": [{"type": "text", "text": _ANSWER}]}
    asked = processor.apply_chat_template([question], add_generation_prompt=True, tokenize=False)
    answered = processor.apply_chat_template([question, answer], tokenize=False)
    before, _, after = answered.rpartition(_ANSWER)
    lead = before.removeprefix(asked) if before.startswith(asked) else ""
    ends = tokenizer(after, add_special_tokens=False)["input_ids"]
    end = next((number for number in ends if number in special), tokenizer.eos_token_id)
    return (lead if lead.isspace() else ""), end

"""The tokens that a model can read and write: as a rule, the words of its training captions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from data.errors import InputError
from data.store.reader import Store
from data.store.tokenizer import detokenize

# One token both starts and ends a caption, as in Tanti 2017.
BOS_ID = EOS_ID = 0
UNKNOWN = 1
_SPECIAL_TOKENS = ("<edge>", "<unknown>")

EncodeCaptions = Callable[[NDArray[np.int32]], tuple[NDArray[np.int64], NDArray[np.integer]]]
"""From the numbers of a store's captions to their ids, end to end, and to their lengths."""


class Written(list[str]):
    """A caption's words, which metrics score, together with the text that they were cut from."""

    def __init__(self, words: Iterable[str], text: str) -> None:
        super().__init__(words)
        self.text = text


def text_of(words: Sequence[str], apostrophes: Collection[str]) -> str:
    """A caption for people to read: as it was written, or else its words joined."""
    return words.text if isinstance(words, Written) else detokenize(words, apostrophes)


class Tokenizer(ABC):
    """Turns captions into a network's token ids, and those into the store's words.

    In every tokenizer, id 0 starts and ends a caption, and id 1 is never written.

    Attributes:
        tokens: The text of each id.
        words: Those of the tokens that come from the training captions, which a model must save.
        apostrophes: Where `text` puts one in place of a space.
    """

    tokens: list[str]
    words: list[str]
    apostrophes: frozenset[str]

    def __len__(self) -> int:
        return len(self.tokens)

    @abstractmethod
    def encode(self, words: Iterable[str]) -> NDArray[np.int64]:
        """The ids of a caption that is given as words."""

    @abstractmethod
    def encoder_of(self, store: Store) -> EncodeCaptions:
        """A function that gives the ids of any of the store's captions."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> list[str]:
        """The words that the ids stand for, cut as the store's are."""

    def for_store(self, store: Store) -> "Tokenizer":
        """This tokenizer for scoring on `store`, whose language may decide how text is cut."""
        return self

    def text(self, words: Sequence[str]) -> str:
        """What `decode` gave, as a caption for people to read."""
        return text_of(words, self.apostrophes)


class Vocabulary(Tokenizer):
    """A token for each word: the two special tokens first, and then `words` in order."""

    def __init__(self, words: Sequence[str], apostrophes: Iterable[str] = ()) -> None:
        self.words, self.apostrophes = list(words), frozenset(apostrophes)
        self.tokens = [*_SPECIAL_TOKENS, *words]

    @classmethod
    def from_store(cls, store: Store, min_token_count: int) -> "Vocabulary":
        """The words seen often enough in the training split, most frequent first."""
        store.require_training_split()
        counts = store.training_word_counts
        words = [word for word, count in counts.items() if count >= min_token_count]
        if not words:
            raise InputError(
                f"No word occurs {min_token_count} times in the training captions of "
                f"{store.path}. Lower min_token_count to {max(counts.values())} or less."
            )
        return cls(sorted(words, key=lambda word: (-counts[word], word)), store.apostrophes)

    @staticmethod
    def size_at(store: Store, min_token_count: int) -> int:
        """The size that `from_store` would give, without building the vocabulary."""
        counts = store.training_word_counts.values()
        return len(_SPECIAL_TOKENS) + sum(count >= min_token_count for count in counts)

    def encode(self, words: Iterable[str]) -> NDArray[np.int64]:
        ids = {token: index for index, token in enumerate(self.tokens)}
        return np.array([ids.get(word, UNKNOWN) for word in words], dtype=np.int64)

    def encoder_of(self, store: Store) -> EncodeCaptions:
        table, ids = store.tokens, self.encode(store.tokens.words)

        def encode(captions: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.integer]]:
            ends = table.caption_starts[captions + 1]
            lengths = ends - table.caption_starts[captions]
            places = np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())
            return ids[table.ids[places]], lengths

        return encode

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[index] for index in ids]

"""Telling English from other languages, with the dictionaries that METEOR itself would use."""

import zipfile
from collections import Counter
from collections.abc import Set

from models.metrics.scores import References

# They lack 3% of Flickr8k's words, and up to 45% of captions that are full of names or tags.
_MOST_UNKNOWN = 0.5
# Dutch shares about as many words with English, but not its articles and prepositions.
_SHORT_LENGTHS, _MOST_SHORT_AND_UNKNOWN = (2, 3), 0.15
# WordNet takes nearly any two letters for an abbreviation, so it is asked only about longer words.
_TWO_LETTER_WORDS = frozenset({"am", "do", "go", "me", "my", "ok", "tv", "us"})
_ENDINGS = ("", "s", "es", "d", "ed", "ing")


def is_english(references: References, meteor_jar: str) -> bool:
    """Whether enough of their words are function words of English, or are in WordNet."""
    sentences = (sentence for given in references for sentence in given)
    counts = Counter(word for sentence in sentences for word in sentence if word[:1].isalpha())
    with zipfile.ZipFile(meteor_jar) as jar:
        common = _TWO_LETTER_WORDS.union(jar.read("function/english.words").decode().split())
        wordnet = {w for w in jar.read("synonym/english.synsets").decode().split() if len(w) > 2}
    unknown = [word for word in counts if word not in common and not _is_in(wordnet, word)]
    short = sum(counts[word] for word in unknown if len(word) in _SHORT_LENGTHS)
    return (
        sum(counts[word] for word in unknown) <= _MOST_UNKNOWN * counts.total()
        and short <= _MOST_SHORT_AND_UNKNOWN * counts.total()
    )


def _is_in(wordnet: Set[str], word: str) -> bool:
    """Whether the word is listed, or is a regular form of one that is: dogs, riding."""
    stems = {word.removesuffix(ending) for ending in _ENDINGS}
    return not wordnet.isdisjoint(stems) or (word.endswith("ing") and f"{word[:-3]}e" in wordnet)

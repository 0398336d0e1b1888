"""Telling English from other languages, with the dictionaries that METEOR itself would use."""

import zipfile
from collections import Counter
from collections.abc import Set

from models.metrics.scores import References

# Flickr8k has 0.97, and names or tags lower that. Dutch, the nearest language, has about 0.5.
_ENGLISH_SHARE = 0.55
# WordNet takes nearly any shorter word for an abbreviation.
_SHORTEST_ENTRY = 3
_ENDINGS = ("", "s", "es", "d", "ed", "ing")


def is_english(references: References, meteor_jar: str) -> bool:
    """Whether most of their words are function words of English, or are in WordNet."""
    sentences = (sentence for given in references for sentence in given)
    counts = Counter(word for sentence in sentences for word in sentence if word[:1].isalpha())
    with zipfile.ZipFile(meteor_jar) as jar:
        function_words = set(jar.read("function/english.words").decode().split())
        entries = jar.read("synonym/english.synsets")
    wordnet = {word for word in entries.decode().split() if len(word) >= _SHORTEST_ENTRY}
    known = (n for word, n in counts.items() if word in function_words or _is_in(wordnet, word))
    return sum(known) >= _ENGLISH_SHARE * counts.total()


def _is_in(wordnet: Set[str], word: str) -> bool:
    """Whether the word is listed, or is a regular form of one that is: dogs, riding."""
    stems = {word.removesuffix(ending) for ending in _ENDINGS}
    return not wordnet.isdisjoint(stems) or (word.endswith("ing") and f"{word[:-3]}e" in wordnet)

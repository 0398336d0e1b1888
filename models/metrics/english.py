"""Telling English from other languages, with the dictionaries that METEOR itself would use."""

import zipfile
from collections import Counter
from collections.abc import Set

from models.metrics.scores import References

# They know 97% of Flickr8k's words, and by chance up to half of Dutch or German ones.
_KNOWN_SHARE = 0.65
# Names bring English as low as that, but then its grammar gives it away.
_KNOWN_SHARE_WITH_GRAMMAR, _GRAMMAR_SHARE = 0.35, 0.05
_GRAMMAR = ("the", "and", "with")
_ENDINGS = ("", "s", "es", "d", "ed", "ing")


def is_english(references: References, meteor_jar: str) -> bool:
    """Whether enough of their words are function words of English, or are in WordNet."""
    sentences = (sentence for given in references for sentence in given)
    counts = Counter(word for sentence in sentences for word in sentence if word[:1].isalpha())
    with zipfile.ZipFile(meteor_jar) as jar:
        common = set(jar.read("function/english.words").decode().split())
        # WordNet takes nearly any two letters for an abbreviation.
        wordnet = {w for w in jar.read("synonym/english.synsets").decode().split() if len(w) > 2}
    known = sum(n for word, n in counts.items() if word in common or _is_in(wordnet, word))
    has_grammar = sum(counts[word] for word in _GRAMMAR) >= _GRAMMAR_SHARE * counts.total()
    return known >= (_KNOWN_SHARE_WITH_GRAMMAR if has_grammar else _KNOWN_SHARE) * counts.total()


def _is_in(wordnet: Set[str], word: str) -> bool:
    """Whether the word is listed, or is a regular form of one that is: dogs, riding."""
    stems = {word.removesuffix(ending) for ending in _ENDINGS}
    return not wordnet.isdisjoint(stems) or (word.endswith("ing") and f"{word[:-3]}e" in wordnet)

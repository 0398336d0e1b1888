"""Captions that stop in mid-phrase, as a careless reward teaches them to."""

from collections.abc import Sequence
from statistics import fmean

from models.scoring.scores import Sentence

_LEADING_ON = frozenset(
    "a an the his its their and or while is are of with in on at to for from into onto".split()  # noqa: SIM905
)


def unfinished_share(captions: Sequence[Sentence]) -> float:
    """It knows English words only, so for other languages it is 0."""
    return fmean(caption[-1] in _LEADING_ON for caption in captions)

"""What the scorers take and give."""

from collections.abc import Sequence
from dataclasses import dataclass

Sentence = list[str]
References = Sequence[Sequence[Sentence]]


@dataclass(frozen=True)
class Scores:
    """Fractions by metric name: over all images, and for each image where that is defined."""

    corpus: dict[str, float]
    per_image: dict[str, list[float]]

    def __or__(self, other: "Scores") -> "Scores":
        return Scores(self.corpus | other.corpus, self.per_image | other.per_image)

"""Measuring a network on a held-out split."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import torch

from data.store import Split, Store
from data.tokens import detokenize
from data.vocabulary import Vocabulary
from models.batches import CaptionBatches
from models.captioner import Captioner
from models.decoding import decode
from models.scoring import CAPTION_METRICS, Objective, score_captions, vocabulary_used
from models.scoring.meteor import Meteor
from models.scoring.scores import References, Scores, Sentence
from models.settings import Decoding, Settings

_CAPTIONS_AT_ONCE = 256


class DecodingScore(Settings):
    decoding: Decoding
    score: float


@dataclass(frozen=True)
class Evaluation:
    """Every metric on one split, with the captions behind them."""

    images: list[str]
    captions: list[Sentence]
    references: References
    scores: Scores

    def with_meteor(self, meteor: Meteor) -> "Evaluation":
        return replace(self, scores=self.scores | meteor.score(self.captions, self.references))

    def as_coco_results(self) -> list[dict[str, object]]:
        """COCO's results format, with each image's own scores as an extra field."""
        per_image = self.scores.per_image
        return [
            {
                "image_id": image,
                "caption": detokenize(caption),
                "scores": {metric: values[row] for metric, values in per_image.items()},
            }
            for row, (image, caption) in enumerate(zip(self.images, self.captions, strict=True))
        ]


class Evaluator:
    """Captions and scores one split with `network`, as its weights are at the time of asking."""

    def __init__(
        self, network: Captioner, vocabulary: Vocabulary, store: Store, split: Split, seed: int
    ) -> None:
        self.images = store.image_names(split)
        self._network, self._vocabulary, self._seed = network, vocabulary, seed
        self._store, self._rows = store, store.rows(split)
        self._captions = CaptionBatches(store, split, vocabulary, network.device)
        self._references = [store.tokens.captions_of(row) for row in self._rows.tolist()]

    @torch.no_grad()
    def loss(self) -> float:
        """The mean cross-entropy per real word, end token included."""
        self._network.eval()
        total, words = 0.0, 0
        for batch in self._captions.batches(_CAPTIONS_AT_ONCE):
            total += self._network.loss(batch.features, batch.words, batch.targets).item()
            words += len(batch.targets)
        return total / words

    def caption(self, how: Decoding) -> list[Sentence]:
        numbers = decode(self._network, self._store.features[self._rows], how, self._seed)
        return [self._vocabulary.decode(caption) for caption in numbers]

    def score(self, captions: Sequence[Sentence], metrics: Collection[str]) -> Scores:
        return score_captions(captions, self._references, metrics)

    def rank_decodings(
        self, options: Sequence[Decoding], objective: Objective, deadline: float = math.inf
    ) -> list[DecodingScore]:
        """Score each option, best first; of equals, the earlier wins.

        The loss is the same under every option, so CIDEr stands in for it. Options are left
        untried once `time.monotonic()` passes `deadline`, but the first is always scored.
        """
        metric = "cider" if objective == "loss" else objective
        tried = []
        for option in options:
            score = self.score(self.caption(option), [metric]).corpus[metric]
            tried.append(DecodingScore(decoding=option, score=score))
            if time.monotonic() > deadline:
                break
        return sorted(tried, key=lambda entry: -entry.score)

    def evaluate(self, how: Decoding) -> Evaluation:
        captions = self.caption(how)
        scores = self.score(captions, CAPTION_METRICS)
        used = vocabulary_used(captions, len(self._vocabulary))
        scores |= Scores({"vocabulary_used": used, "loss": self.loss()}, {})
        return Evaluation(self.images, captions, self._references, scores)

"""Measuring a network on a held-out split."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from data.store.reader import Split, Store
from data.store.vocabulary import Tokenizer, text_of
from models.batches import CaptionBatches
from models.decoding import decode, images_at_once
from models.history import DecodingScore
from models.metrics import score_captions, vocabulary_used
from models.metrics.cider import ArrayCider
from models.metrics.custom import score_with
from models.metrics.java import Meteor
from models.metrics.registry import CIDER, LOSS, Metric
from models.metrics.scores import References, Scores, Sentence, pseudo_values
from models.network import Network
from models.settings import Decoding

_CAPTIONS_AT_ONCE = 256
_CAPTIONS_WITH_LOGITS_KEPT = 50


@dataclass(frozen=True)
class Evaluation:
    """Every metric on one split, with the captions behind them."""

    images: list[str]
    captions: list[Sentence]
    references: References
    scores: Scores
    apostrophes: frozenset[str] = frozenset()

    def with_meteor(self, meteor: Meteor) -> "Evaluation":
        return replace(self, scores=self.scores | meteor.score(self.captions, self.references))

    def as_coco_results(self) -> list[dict[str, object]]:
        """COCO's results format, with each image's scores as an extra field."""
        per_image = self.scores.per_image
        return [
            {
                "image_id": image,
                "caption": text_of(caption, self.apostrophes),
                "scores": {metric: values[row] for metric, values in per_image.items()},
            }
            # A name that is a number would be taken for an id.
            | ({"file_name": image} if image.isdecimal() else {})
            for row, (image, caption) in enumerate(zip(self.images, self.captions, strict=True))
        ]


class Evaluator:
    """Captions and scores one split with `network`, as its weights are at the time of asking."""

    def __init__(
        self, network: Network, vocabulary: Tokenizer, store: Store, split: Split, seed: int
    ) -> None:
        self.images = store.image_names(split)
        self.network, self._vocabulary, self._seed = network, vocabulary.for_store(store), seed
        self._store, self._split, self._rows = store, split, store.rows(split)
        self._captions = CaptionBatches(store, split, vocabulary, network)
        self.best_captions: list[Sentence] = []
        """Those that won the latest `rank_decodings`. A random network would not repeat them."""

    def loss(self) -> float:
        return mean_loss(self.network, self._captions)

    def caption(self, how: Decoding) -> list[Sentence]:
        store, size, numbers = self._store, images_at_once(self.network, how), []
        for start in range(0, len(self._rows), size):  # Picking rows copies them.
            rows = self._rows[start : start + size]
            grid = store.grid[rows] if store.grid and self.network.spec.grid else None
            numbers += decode(self.network, store.features[rows], how, self._seed, grid)
        return [self._vocabulary.decode(caption) for caption in numbers]

    def score(self, captions: Sequence[Sentence], metric: Metric) -> float:
        if metric == CIDER:
            return _cider(self._store, self._split).mean(captions)
        if metric.is_custom:
            return self._custom_scores(captions, metric).corpus[metric.name]
        references = _references(self._store, self._split)
        return score_captions(captions, references, [metric]).corpus[metric.name]

    def rank_decodings(
        self, options: Sequence[Decoding], objective: Metric, deadline: float = math.inf
    ) -> list[DecodingScore]:
        """Score each decoding option, and list them best first. Of equals, the earlier comes first.

        Options are left untried once `time.monotonic()` passes `deadline`, but the first is
        always scored.
        """
        tried: list[DecodingScore] = []
        for option in options:
            score = self.score(captions := self.caption(option), objective.for_decodings)
            if all(score > entry.score for entry in tried):
                self.best_captions = captions
            tried.append(DecodingScore(decoding=option, score=score))
            if time.monotonic() > deadline:
                break
        return sorted(tried, key=lambda entry: -entry.score)

    def evaluate(self, how: Decoding, objective: Metric = CIDER) -> Evaluation:
        """Caption the split, and score it by all built-in metrics and any custom `objective`."""
        captions, references = self.caption(how), _references(self._store, self._split)
        scores = score_captions(captions, references)
        scores |= vocabulary_used(captions, len(self._vocabulary)) | self._loss_by_image()
        if objective.is_custom:
            scores |= self._custom_scores(captions, objective)
        return Evaluation(self.images, captions, references, scores, self._vocabulary.apostrophes)

    def _custom_scores(self, captions: Sequence[Sentence], metric: Metric) -> Scores:
        apostrophes = self._vocabulary.apostrophes
        return score_with(metric.name, captions, self._store, self._split, apostrophes)

    @torch.no_grad()
    def _loss_by_image(self) -> Scores:
        """The loss per word: of the split and of each image, with each image's influence."""
        network = self.network.eval()
        totals, words = np.zeros((2, len(self._store.features)))
        batches = self._captions.in_parts(_CAPTIONS_WITH_LOGITS_KEPT, with_gradients=False)
        for batch in chain.from_iterable(batches):
            logits, _ = network.logits(batch.words, network.look(batch.features))
            losses = cross_entropy(logits, batch.targets, reduction="none")
            images = batch.images[batch.words.rows.cpu().numpy()]
            np.add.at(totals, images, losses.cpu().numpy())
            np.add.at(words, images, 1)
        totals, words = totals[self._rows], words[self._rows]
        loss = float(totals.sum() / words.sum())
        without = (totals.sum() - totals) / np.maximum(words.sum() - words, 1)
        per_image = {LOSS.name: (totals / words).tolist()}
        return Scores({LOSS.name: loss}, per_image, {LOSS.name: pseudo_values(loss, without)})


@torch.no_grad()
def mean_loss(network: Network, captions: CaptionBatches, sample: int | None = None) -> float:
    """The cross-entropy per real word, end token included.

    With `sample`, it is measured on about that many captions, which are the same each time.
    """
    network.eval()
    size = min(sample or _CAPTIONS_AT_ONCE, _CAPTIONS_AT_ONCE)
    shuffle, count = (
        (np.random.default_rng(0), math.ceil(sample / size)) if sample else (None, None)
    )
    batches = captions.in_parts(size, shuffle, with_gradients=False)
    total, words = 0.0, 0
    for batch in chain.from_iterable(islice(batches, count)):
        total += network.loss(batch.features, batch.words, batch.targets).item()
        words += len(batch.targets)
    return total / words


# A reused worker keeps these from one trial to the next.
@lru_cache(maxsize=2)
def _references(store: Store, split: Split) -> References:
    return [store.tokens.captions_of(row) for row in store.rows(split).tolist()]


@lru_cache(maxsize=1)
def _cider(store: Store, split: Split) -> ArrayCider:
    return ArrayCider(store.tokens, store.rows(split))

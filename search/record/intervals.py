"""95% intervals that cover both kinds of noise: the training's seed, and the images at hand.

    half-width = sqrt(from_seeds ** 2 + from_images ** 2)

The seeds' part is Student's t interval, or Welch's (1947) for a difference. The images' part is a
percentile bootstrap (Efron and Tibshirani 1993) of the mean over seeds, in which a difference
resamples the same images for both sides. Joined so, they hold their coverage even with three seeds.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev, variance

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.special import ndtri, stdtrit

from models.metrics.registry import METRICS, Metric
from models.metrics.scores import Scores

_UPPER = 0.975
_RESAMPLES = 2000
_BLOCK = 100
_ROUNDING_ERROR = 1e-12


class Sample(BaseModel):
    """One metric, of one configuration's models, on one split."""

    by_seed: list[float]
    by_image: list[float]
    """Each image's share, as a mean over the seeds."""

    @classmethod
    def of(cls, seeds: Sequence[Scores], metric: str) -> "Sample":
        shares = np.mean([scores.shares(metric) for scores in seeds], axis=0)
        return cls(by_seed=[scores.corpus[metric] for scores in seeds], by_image=shares.tolist())

    @classmethod
    def pooled(cls, samples: Sequence["Sample"]) -> "Sample":
        """The mean of several configurations that were trained with the same seeds."""
        return cls(
            by_seed=np.mean([sample.by_seed for sample in samples], axis=0).tolist(),
            by_image=np.mean([sample.by_image for sample in samples], axis=0).tolist(),
        )

    def at(self, places: Sequence[int]) -> "Sample":
        """The sample of the images at these places. Each seed moves with the shares' mean."""
        kept = [self.by_image[place] for place in places]
        shift = fmean(kept) - fmean(self.by_image)
        return Sample(by_seed=[score + shift for score in self.by_seed], by_image=kept)


def samples_of(seeds: list[Scores]) -> dict[str, Sample]:
    """A sample of each metric that every seed has. Time may have run out for METEOR."""
    metrics = [m for m in seeds[0].corpus if all(m in s.corpus for s in seeds)] if seeds else []
    return {metric: Sample.of(seeds, metric) for metric in metrics}


class Figure(BaseModel):
    """A mean over seeds, with its interval."""

    mean: float
    sd: float | None
    """Over seeds. With one seed there is none, and the interval covers the images alone."""
    low: float
    high: float


class Difference(BaseModel):
    """A difference of two means, with its interval. It is clear if that does not hold 0."""

    mean: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > _ROUNDING_ERROR or self.high < -_ROUNDING_ERROR


def figure(sample: Sample, metric: Metric) -> Figure:
    """The sample's mean and interval, kept within the metric's bounds."""
    mean, seeds = fmean(sample.by_seed), sample.by_seed
    below, above = _half_widths(_from_seeds([seeds]), np.array(sample.by_image))
    lowest, highest = metric.bounds
    sd = stdev(seeds) if len(seeds) > 1 else None
    return Figure(mean=mean, sd=sd, low=max(lowest, mean - below), high=min(highest, mean + above))


def figures_of(samples: Mapping[str, Sample]) -> dict[str, Figure]:
    return {metric: figure(sample, METRICS[metric]) for metric, sample in samples.items()}


def difference(first: Sample, second: Sample, *, seeds_vary_alike: bool = False) -> Difference:
    """The first minus the second. Both were measured on the same images.

    A side with one seed adds no noise between seeds, unless with `seeds_vary_alike` it is taken
    to have the other side's.
    """
    mean = fmean(first.by_seed) - fmean(second.by_seed)
    by_image = np.subtract(first.by_image, second.by_image)
    fewer, more = sorted([first.by_seed, second.by_seed], key=len)
    from_seeds = _from_seeds([fewer, more])
    if seeds_vary_alike and len(fewer) == 1:
        from_seeds *= math.sqrt(1 + len(more))  # The variance is v / n + v, in place of v / n.
    below, above = _half_widths(from_seeds, by_image)
    return Difference(mean=mean, low=mean - below, high=mean + above)


def students_t(freedom: float) -> float:
    """How many standard errors an interval spans each way."""
    return float(stdtrit(freedom, _UPPER))


def _half_widths(from_seeds: float, by_image: NDArray[np.float64]) -> tuple[float, float]:
    below, above = _from_images(by_image)
    return math.hypot(from_seeds, below), math.hypot(from_seeds, above)


def _from_seeds(groups: list[list[float]]) -> float:
    """The half-width of Welch's interval, which for one group is Student's.

    With v = variance / n for each group, it is t(freedom) * sqrt(sum(v)), where by the
    Welch-Satterthwaite equation freedom = sum(v) ** 2 / sum(v ** 2 / (n - 1)).
    """
    parts = [(variance(group) / len(group), len(group) - 1) for group in groups if len(group) > 1]
    total = sum(part for part, _ in parts)
    if total == 0:
        return 0
    freedom = 1 / sum((part / total) ** 2 / degrees for part, degrees in parts)
    return students_t(freedom) * math.sqrt(total)


def _from_images(values: NDArray[np.float64]) -> tuple[float, float]:
    """How far a bootstrap interval of the mean reaches below it and above it."""
    if (count := len(values)) < 2:
        return 0, 0
    rng, centred = np.random.default_rng(0), values - values.mean()
    draws = (rng.integers(count, size=(_BLOCK, count)) for _ in range(_RESAMPLES // _BLOCK))
    low, high = np.quantile([centred[rows].mean(axis=1) for rows in draws], [1 - _UPPER, _UPPER])
    # A bootstrap of n values is too narrow by t / z * sqrt(n / (n - 1)): see Hesterberg, "What
    # Teachers Should Know About the Bootstrap", 2015.
    widening = students_t(count - 1) / ndtri(_UPPER) * math.sqrt(count / (count - 1))
    return float(-low * widening), float(high * widening)

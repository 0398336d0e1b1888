"""A Gaussian process over learning curves. Its constants are fixed, so nothing is fitted.

An observation is a trial's best merit so far at some epoch, as the normal quantile of its rank
among all observations. Epochs count as *progress*: their logarithm, from 0 to 1 at the longest.
"""

import math
import random
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from search.policy.likeness import Array
from search.record.priors import Curve

# A trial's standing among the others changes little from its first epoch to its last.
_PERSISTENCE = 6.0
_NOISE = 0.003
# The cost of a forecast grows with the cube of the observations.
_BEST_TRIALS, _OTHER_TRIALS = 60, 100


def manageable(curves: Sequence[Curve]) -> list[int]:
    """The indices of the best curves and of a sample of the rest, which changes as they grow."""
    if len(curves) <= _BEST_TRIALS + _OTHER_TRIALS:
        return list(range(len(curves)))
    ranked = sorted(range(len(curves)), key=lambda index: -curves[index].latest)
    others = random.Random(len(curves)).sample(ranked[_BEST_TRIALS:], _OTHER_TRIALS)
    return sorted(ranked[:_BEST_TRIALS] + others)


class Process:
    """Configurations are rows of `likeness`, whose columns are the first of them, the trials.

    Args:
        curves: Those of the first trials.
        pending: Trials in progress, each with the epoch that it will reach. They lower the
            variance around them but leave the mean alone, which keeps workers apart.
        expected: Each configuration's mean before any observation.
    """

    def __init__(
        self,
        likeness: Array,
        curves: Sequence[Curve],
        pending: Sequence[tuple[int, int]],
        expected: Array,
        longest: int,
    ) -> None:
        self._likeness, self._expected, self._longest = likeness, expected, longest
        observed = [(index, epoch) for index, curve in enumerate(curves) for epoch in curve.merits]
        self._trials, epochs = np.array([*observed, *pending], dtype=int).reshape(-1, 2).T
        self._progress, known = self._progress_at(epochs), slice(len(observed))
        self._covariance = (
            self._own(self._trials, self._progress)
            + self._shared(self._progress)
            + _NOISE * np.eye(len(epochs))
        )
        merits = _normal_scores([merit for curve in curves for merit in curve.merits.values()])
        self.weights = np.zeros(len(epochs))
        self.weights[known] = np.linalg.solve(
            self._covariance[known, known], merits - expected[self._trials[known]]
        )

    def at_the_end(self, lengths: Sequence[int], variances: Array) -> tuple[Array, Array]:
        """Each configuration's mean and sd after its last epoch. `variances` are the priors'."""
        progress = self._progress_at(np.array(lengths))
        own = self._own(np.arange(len(lengths)), progress)
        mean = self._expected + (own + self._shared(progress)) @ self.weights
        # Doubt about the shared curve is the same for all, and no reason to train any one.
        explained = np.einsum("ij,ji->i", own, np.linalg.solve(self._covariance, own.T))
        return mean, np.sqrt(np.maximum(variances - explained, 0))

    def trial_weights(self) -> Array:
        """A configuration's likeness to each trial, times these, is how well it should end."""
        fading = np.exp(-np.abs(1 - self._progress) / _PERSISTENCE)
        return np.bincount(self._trials, self.weights * fading, self._likeness.shape[1])

    def _own(self, configurations: Array, progress: Array) -> Array:
        gap = np.abs(np.subtract.outer(progress, self._progress))
        own: Array = self._likeness[configurations][:, self._trials] * np.exp(-gap / _PERSISTENCE)
        return own

    def _shared(self, progress: Array) -> Array:
        """The curve that all trials have in common: a level, a slope and a random walk."""
        shared: Array = 1 + np.multiply.outer(progress, self._progress)
        return shared + np.minimum.outer(progress, self._progress)

    def _progress_at(self, epochs: Array) -> Array:
        return np.log(epochs) / math.log(max(2, self._longest))


def _normal_scores(merits: list[float | None]) -> Array:
    """Equal merits share their mean rank, and failures rank last."""
    numbers = [-math.inf if merit is None else merit for merit in merits]
    scores: Array = ndtri((rankdata(numbers) - 0.5) / max(1, len(numbers)))
    return scores
